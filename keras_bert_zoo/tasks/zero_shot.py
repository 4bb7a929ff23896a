"""Classifies with no training: an NLI model is asked whether the text entails each label."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import as_tensors
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.formats import adaptation, zero_shot
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.inference import entailment
from keras_bert_zoo.inference.example_spec import ExampleSpec, Specs, string_specs
from keras_bert_zoo.inference.predictions import Features
from keras_bert_zoo.layers import heads
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.specs.entailment import Entailment, label_logits
from keras_bert_zoo.specs.labels import Label
from keras_bert_zoo.specs.overrides import ZeroShot
from keras_bert_zoo.specs.settings import SentenceSettings, Settings
from keras_bert_zoo.tasks.classification import TextClassifier
from keras_bert_zoo.tasks.multi_label import MultiLabelClassifier
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.tokenizer import Tokenizer
from keras_bert_zoo.text.windows import Runs, Windows, in_slots

# A subclass of `Task` would get its own `decode`, which would hide the classifier's.
if TYPE_CHECKING:
    _Mixin = Task[np.ndarray]
else:
    _Mixin = object


class _SingleTexts(ExampleSpec):
    def names_in(self, x: Mapping[str, Any]) -> list[str]:
        require("text_pair" not in x, "zero-shot labels are for single texts. Give --text_column.")
        return super().names_in(x)

    def signatures(self, settings: Settings) -> dict[str, Specs]:
        return dict.fromkeys(("serving_default", "text"), string_specs("text"))

    def least_windows(self, features: Features, settings: Settings) -> tf.Tensor:
        return tf.size(features["text"]) * len(settings.labels)


class _ByEntailment(_Mixin):
    """A classifier's logits from an NLI head. A batch is [examples, labels, width]."""

    example_spec: ClassVar[ExampleSpec] = _SingleTexts({"text": 1})
    fewest_labels = 1

    def __init__(
        self,
        tokenizer: Tokenizer,
        encoder: Encoder,
        *,
        nli_labels: Sequence[Label],
        hypothesis_template: str = ZeroShot.hypothesis_template,
        **settings: Any,
    ) -> None:
        # Past Keras's tracking, which would turn it into a list, and is not set up yet.
        object.__setattr__(self, "_entailment", Entailment(tuple(nli_labels), hypothesis_template))
        super().__init__(tokenizer, encoder, **settings)

    @property
    def entailment(self) -> Entailment:
        return vars(self)["_entailment"]

    @property
    def windows_per_example(self) -> int:
        return len(self.labels)

    def make_head(self) -> heads.Head:
        return heads.SentenceHead(self.encoder.config, len(self.entailment.nli_labels))

    def check_settings(self, settings: SentenceSettings) -> None:
        require(
            not (settings.pairs or settings.pooling != "cls" or settings.long_text != "cut"),
            "a zero-shot classifier reads the start of one text. Leave out pairs, few_shot, "
            "pooling and long_text.",
        )
        hypotheses = self.entailment.hypotheses(settings.labels)
        longest = int(max(self.tokenizer.tokenize(hypotheses).row_lengths()))
        require(
            longest
            < settings.max_seq_length - self.tokenizer.vocabulary.template.special_count(True),
            f"a label's hypothesis has {longest} tokens, which leaves no room for the text. "
            "Shorten it, or raise max_seq_length.",
        )

    def windows(self, features: Features) -> Windows:
        texts, count = features["text"], len(self.labels)
        hypotheses = self.tokenizer.splitter(
            as_tensors.strings(self.entailment.hypotheses(self.labels))
        )
        pairs = tf.range(tf.size(texts) * count)
        flat = entailment.windows(
            self,
            Runs.whole(self.tokenizer.splitter(texts)).select(pairs // count),
            Runs.whole(hypotheses).select(pairs % count),
        )
        return in_slots(flat, tf.range(tf.size(texts) + 1) * count, tf.constant(count))

    def logits(self, batch: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        return self._by_label(Batch.of(batch).flat(), None)

    def sliced_logits(self, batch: Batch, slice_tokens: int) -> tf.Tensor:
        return self._by_label(batch.flat(), slice_tokens)

    def window_logits(self, windows: Windows, slice_tokens: int) -> tf.Tensor:
        return self._by_label(windows.task_data, slice_tokens)

    def _by_label(self, pairs: Batch, slice_tokens: int | None) -> tf.Tensor:
        entailed, contradicted = entailment.logits(self, pairs, slice_tokens)
        logits = label_logits(entailed, contradicted, self.link.is_exclusive)
        return tf.reshape(logits, [-1, len(self.labels)])

    def fit(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError(
            "a zero-shot classifier is not trained. Give it to another's fit as the teacher, or "
            "train a new head on its encoder with zoo.TextClassifier.from_pretrained."
        )

    train_on_batch = fit

    # Loading and storing.

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, **overrides: Any) -> Any:
        checkpoint, overrides = zero_shot.of(checkpoint, overrides)
        is_exclusive = checkpoint.task == ZeroShotClassifier.task_name
        kind: Any = ZeroShotClassifier if is_exclusive else MultiLabelZeroShotClassifier
        require(
            not overrides.keys() & {"lora_rank", "keep_labels", "rename_labels"},
            "a zero-shot classifier is not trained, so leave out the settings for that.",
        )
        # With its own labels, or `adapt` would take it for the NLI model.
        plain = dataclasses.replace(checkpoint, entailment=None)
        adapted = adaptation.adapt(plain, kind.task_name, kind.settings_class, overrides)
        return kind._from_adapted(dataclasses.replace(adapted, entailment=checkpoint.entailment))

    @classmethod
    def _from_adapted(cls, checkpoint: Checkpoint, *arguments: Any, **options: Any) -> Any:
        assert checkpoint.entailment
        settings = {**checkpoint.settings, **checkpoint.entailment._asdict()}
        return super()._from_adapted(dataclasses.replace(checkpoint, settings=settings))

    def to_checkpoint(self) -> Checkpoint:
        return dataclasses.replace(super().to_checkpoint(), entailment=self.entailment)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        return config | {"settings": config["settings"] | self.entailment._asdict()}


@keras.saving.register_keras_serializable("keras_bert_zoo")
class ZeroShotClassifier(_ByEntailment, TextClassifier):
    """Gives a text one of your labels, with an NLI model and no training.

    `from_pretrained` also takes `multi_label=True`, and then gives a model that answers as a
    `MultiLabelClassifier` does. So does a single label.

    Args:
        tokenizer: A `Tokenizer`. `from_pretrained` makes it and the encoder from a model's name.
        encoder: An `Encoder`.
        nli_labels: The NLI model's own labels. `from_pretrained` reads them.
        hypothesis_template: The sentence that the model is asked about, with `{}` for a label.
        **settings: `labels`, which is needed; `max_seq_length` and `top_k`.

    Returns:
        From `predict`, the probabilities as an array of [examples, labels], in the order of
        `labels`.

    >>> model = zoo.load("nli-deberta-v3-xsmall", labels=["billing", "delivery"])
    >>> model.predict(["My parcel never came."], verbose=0).argmax(axis=1).tolist()
    [1]
    """


@keras.saving.register_keras_serializable("keras_bert_zoo")
class MultiLabelZeroShotClassifier(_ByEntailment, MultiLabelClassifier):
    """What `ZeroShotClassifier.from_pretrained` gives for `multi_label=True`."""
