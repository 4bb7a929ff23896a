"""One number for a text or a pair."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.data import arrays, sentences
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.layers import heads
from keras_bert_zoo.metrics import sentences as scorers
from keras_bert_zoo.tasks.base import Features, Items, Mistake, Outputs, Row, Windows
from keras_bert_zoo.tasks.sentence import SentenceSettings, SentenceTask


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TextRegressor(SentenceTask):
    """Trained on the squared error. `predict` gives one value per example.

    >>> model = zoo.TextRegressor.from_pretrained("bert-tiny")
    >>> history = model.fit({"text": ["A cat"], "text_pair": ["A kitten"]}, [4.5], verbose=0)
    """

    task_name = "regression"
    settings_class = SentenceSettings
    reader = sentences.read_scored
    metric_names = ("pearson", "spearman")

    def make_head(self) -> heads.Head:
        return self.sentence_head(1)

    def answers(self, rows: arrays.Rows, strict: bool) -> tf.Tensor:
        try:
            values = np.array(rows.y, np.float32).reshape(rows.size, 1)
        except (ValueError, TypeError) as error:
            raise InputError(f"y must hold one number per example: {error}.") from None
        require(np.isfinite(values).all(), "y holds a missing or infinite value.")
        return tf.constant(values)

    def symbolic_answers(self, y: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(y, tf.float32), [-1, 1])

    def item_losses(self, items: Items) -> tf.Tensor:
        return tf.square(items.logits - items.targets)

    def activate(self, logits: tf.Tensor) -> tf.Tensor:
        return logits

    def combine(self, logits: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.add_n(logits) / len(logits)

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        return {"score": logits[:, 0]}

    def collect(self, rows: Sequence[Row]) -> np.ndarray:
        return np.array([row["score"] for row in rows], np.float32)

    def score(self, examples: arrays.Rows, rows: Sequence[Row]) -> dict[str, Any]:
        gold = np.array(examples.y, float).ravel().tolist()
        return scorers.correlations(gold, [row["score"] for row in rows])

    def mistake(self, x: Mapping[str, Any], y: Any, row: Row) -> Mistake | None:
        return Mistake(y, row["score"], abs(row["score"] - y))
