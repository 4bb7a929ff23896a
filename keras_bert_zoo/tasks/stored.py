"""A task from a checkpoint and back, and as a `.keras` file."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import keras

from keras_bert_zoo.checkpoints import huggingface, sources
from keras_bert_zoo.checkpoints.checkpoint import Checkpoint, Weight
from keras_bert_zoo.settings import FORMAT_VERSION, EncoderConfig, Vocabulary
from keras_bert_zoo.tasks import adaptation, weights
from keras_bert_zoo.tasks.backbone import Encoder, Tokenizer, without_version
from keras_bert_zoo.tasks.base import TaskDefinition


class StoredTask(TaskDefinition):
    @property
    def named_weights(self) -> dict[str, keras.Variable]:
        return weights.by_name(self.encoder, "encoder") | weights.by_name(self.head, "head")

    @classmethod
    def from_pretrained(
        cls, source: sources.Source, revision: str | None = None, **overrides: Any
    ) -> Self:
        """Loads a short name, a Hugging Face id or a folder.

        `overrides` are the task's settings, fields of `EncoderConfig`, or `do_lower_case`. The
        checkpoint's head is kept if it was made for this task and these labels.
        """
        return cls.from_checkpoint(sources.read_checkpoint(source, revision), **overrides)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, **overrides: Any) -> Self:
        checkpoint = adaptation.adapt(checkpoint, cls.task_name, cls.settings_class, overrides)
        pooler = cls.needs_pooler(checkpoint)
        encoder = Encoder(checkpoint.config, pooler, initialize=False, name="encoder")
        tokenizer = Tokenizer(cls.adapt_vocabulary(checkpoint.vocabulary))
        model = cls(tokenizer, encoder, initialize=False, **checkpoint.settings)
        weights.fill(model.named_weights, checkpoint)
        return model

    @classmethod
    def needs_pooler(cls, checkpoint: Checkpoint) -> bool:
        return cls.has_pooler

    def to_checkpoint(self) -> Checkpoint:
        held = {
            name: Weight(functools.partial(keras.ops.convert_to_numpy, variable), (name,))
            for name, variable in self.named_weights.items()
        }
        settings = dataclasses.asdict(self.settings)
        vocabulary = self.tokenizer.vocabulary
        return Checkpoint(
            self.name, self.encoder.config, vocabulary, held, self.task_name, settings
        )

    def save_pretrained(self, folder: sources.Source) -> None:
        """Writes a model folder, which `zoo.load` and transformers both open."""
        huggingface.write(self.to_checkpoint(), Path(folder).expanduser())

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "trainable": self.trainable,
            "encoder_trainable": self.encoder.trainable,
            "encoder": dataclasses.asdict(self.encoder.config),
            "pooler": self.encoder.pooler is not None,
            "vocabulary": self.tokenizer.vocabulary.to_json(),
            "settings": dataclasses.asdict(self.settings),
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        config = without_version(config)
        encoder = Encoder(EncoderConfig(**config["encoder"]), config["pooler"], name="encoder")
        tokenizer = Tokenizer(Vocabulary.from_json(config["vocabulary"]))
        model = cls(tokenizer, encoder, name=config["name"], **config["settings"])
        model.trainable, encoder.trainable = config["trainable"], config["encoder_trainable"]
        return model
