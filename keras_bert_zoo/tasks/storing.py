"""A task from a checkpoint and back, and as the config of a `.keras` file."""

import functools
from collections.abc import Mapping
from typing import Any

import keras

from keras_bert_zoo.finetuning import few_shot
from keras_bert_zoo.formats.checkpoint import Checkpoint, Weight
from keras_bert_zoo.formats.relabelling import Inheritance
from keras_bert_zoo.layers import weights
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.specs import versions
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.text.tokenizer import Tokenizer


def from_checkpoint(
    cls: Any, checkpoint: Checkpoint, pooler: bool = False, lora_rank: int | None = None
) -> Any:
    """The checkpoint has been adapted to the task. `pooler` keeps one that it does not need."""
    pooler = pooler or cls.needs_pooler(checkpoint.config, checkpoint.settings)
    encoder = Encoder(checkpoint.config, pooler, initialize=False, name="encoder")
    model = cls(Tokenizer(checkpoint.vocabulary), encoder, initialize=False, **checkpoint.settings)
    variables = model.named_weights
    missing = {name for name in variables if name[:5] == "head/"} - checkpoint.weights.keys()
    if missing and few_shot.is_on(model) and all(map(few_shot.as_text, model.labels)):
        weights.fill({n: own for n, own in variables.items() if n not in missing}, checkpoint)
        few_shot.solve_head(model, few_shot.NO_ROWS)
    else:
        weights.fill(variables, checkpoint)
    if lora_rank is not None:
        encoder.enable_lora(lora_rank)
    return model


def to_checkpoint(self: Any) -> Checkpoint:
    held = {
        name: Weight(functools.partial(keras.ops.convert_to_numpy, variable), (name,))
        for name, variable in self.named_weights.items()
        if "/adapter/" not in name
    }
    for path, layer in weights.adapted(self.parts()).items():
        held[f"{path}/kernel"] = held[f"{path}/kernel"]._replace(read=layer.merged_kernel)
    config, settings = self.encoder.config, versions.stored(self.settings)
    vocabulary = self.tokenizer.vocabulary
    return Checkpoint(self.name, config, vocabulary, held, self.task_name, settings)


def to_config(self: Any) -> dict[str, Any]:
    return {
        "format_version": versions.FORMAT_VERSION,
        "name": self.name,
        "dtype": self.dtype_policy.name,
        "trainable": self.trainable,
        "encoder_trainable": self.encoder.trainable,
        "trainable_parts": weights.trainable_exceptions(self.parts(), within=self),
        "encoder": versions.stored(self.encoder.config),
        "pooler": self.encoder.pooler is not None,
        "vocabulary": self.tokenizer.vocabulary.to_json(),
        "settings": versions.stored(self.settings),
        **weights.adapters_config(self.parts()),
    } | (
        {"inherited": self.inherited._asdict()}
        if self.inherited.added or self.inherited.is_guarded
        else {}
    )


def from_config(cls: Any, config: Mapping[str, Any]) -> Any:
    config = versions.without_version(config)
    shape, dtype = EncoderConfig(**config["encoder"]), config.get("dtype")
    encoder = Encoder(shape, config["pooler"], name="encoder", dtype=dtype)
    tokenizer = Tokenizer(Vocabulary.from_json(config["vocabulary"]))
    model = cls(tokenizer, encoder, name=config["name"], **config["settings"])
    weights.add_adapters(model.parts(), config.get("adapters", {}))
    model.trainable, encoder.trainable = config["trainable"], config["encoder_trainable"]
    model.inherited = Inheritance(**config.get("inherited", {}))
    weights.set_trainable(model.parts(), config.get("trainable_parts", {}))
    return model
