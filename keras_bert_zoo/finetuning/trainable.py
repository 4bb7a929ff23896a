"""What fine-tuning uses of a model, beyond what predicting does."""

from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, Self

import keras
import tensorflow as tf

from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.formats.relabelling import LabelHistory
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.inference.scoring import ScoredModel
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.training import Recipe
from keras_bert_zoo.text.windows import Windows


class TrainableModel(ScoredModel, Protocol):
    trains_on_examples: ClassVar[bool]
    usual_epochs: ClassVar[int]
    settings_class: ClassVar[Any]

    recipe: Recipe | None
    label_history: LabelHistory
    given_settings: frozenset[str]
    has_new_head: bool
    compute_dtype: str
    trainable_weights: list[keras.Variable]

    @classmethod
    def settings_for(cls, examples: Sequence[Example], adds: bool = False) -> dict[str, Any]: ...
    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, **overrides: Any) -> Self: ...
    def teacher_from(self, checkpoint: Checkpoint) -> "TrainableModel": ...
    def parts(self) -> dict[str, keras.layers.Layer]: ...
    def configure(self, **changes: Any) -> None: ...
    def derive_settings(self, **changes: Any) -> None: ...
    def set_pooling(self, pooling: str) -> None: ...
    def input_names(self, dataset: tf.data.Dataset) -> list[str]: ...
    def feed(self, x: Any, y: Any, sample_weight: Any, order: feeds.Order) -> feeds.Feed: ...
    def soft_targets(self, windows: Windows, logits: tf.Tensor) -> tf.Tensor: ...
    def tune_threshold(
        self, examples: ExampleColumns, predictions: Sequence[Prediction]
    ) -> bool: ...
