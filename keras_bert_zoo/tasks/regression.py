"""One number for a text or a pair."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.inference.answers import Answer, Features, Mistake, Outputs
from keras_bert_zoo.layers import heads, parts
from keras_bert_zoo.metrics import scorers
from keras_bert_zoo.readers import sentences
from keras_bert_zoo.tasks.inputs import TEXT_OR_PAIR
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.windows import Windows
from keras_bert_zoo.training.losses import IDENTITY, Items


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TextRegressor(Task):
    """Trained on the squared error. `predict` gives one value per example.

    >>> model = zoo.TextRegressor.from_pretrained("bert-tiny")
    >>> history = model.fit({"text": ["A cat"], "text_pair": ["A kitten"]}, [4.5], verbose=0)
    """

    task_name = "regression"
    reader = sentences.read_scored
    takes = TEXT_OR_PAIR
    has_pooler = True
    link = IDENTITY
    metric_names = ("pearson", "spearman")

    def make_head(self) -> heads.Head:
        return heads.SentenceHead(self.encoder.config, 1)

    def answers(self, rows: arrays.Rows, strict: bool) -> tf.Tensor:
        try:
            values = np.array(rows.y, np.float32).reshape(rows.size, 1)
        except (ValueError, TypeError) as error:
            raise InputError(f"y must hold one number per example: {error}.") from None
        require(np.isfinite(values).all(), "y holds a missing or infinite value.")
        return tf.constant(values)

    def symbolic_answers(self, y: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(y, tf.float32), [-1, 1])

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        return {"score": self._activated(logits)[:, 0]}

    def items(self, batch: Batch, targets: tf.Tensor, logits: tf.Tensor) -> Items:
        return Items(targets, self._activated(logits))

    def call(self, batch: Any, training: bool | None = None) -> tf.Tensor:
        return self._activated(super().call(batch, training))

    def _activated(self, logits: tf.Tensor) -> tf.Tensor:
        return parts.ACTIVATIONS[self.settings.score_activation](logits)

    def collect(self, rows: Sequence[Answer]) -> np.ndarray:
        return np.array([row["score"] for row in rows], np.float32)

    def score(self, examples: arrays.Rows, rows: Sequence[Answer]) -> dict[str, Any]:
        gold = np.array(examples.y, float).ravel().tolist()
        return scorers.correlations(gold, [row["score"] for row in rows])

    def agreement(self, rows: Sequence[Answer], others: Sequence[Answer]) -> dict[str, float]:
        gaps = np.abs(self.collect(rows) - self.collect(others))
        return {"mean difference": float(gaps.mean()), "largest difference": float(gaps.max())}

    def mistake(self, x: Mapping[str, Any], y: Any, row: Answer) -> Mistake | None:
        return Mistake(y, row["score"], abs(row["score"] - y))
