"""One number for a text or a pair."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import require
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.example_spec import TEXT_OR_PAIR
from keras_bert_zoo.inference.predictions import Features, Mistake, Outputs, Prediction, column
from keras_bert_zoo.layers import heads, parts
from keras_bert_zoo.metrics import ranking, scorers
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.settings import RegressorSettings
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text import bm25
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.windows import Windows
from keras_bert_zoo.training.losses import IDENTITY, SIGMOID, ItemLoss, Items


class RegressionEvaluator(Evaluator):
    """Correlations; for a reranker also the ranking metrics."""

    settings: RegressorSettings

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("pearson", "spearman")

    def score(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        gold = np.array(examples.y, float).ravel()
        predicted = np.fromiter(column(predictions, "score"), float)
        correlations = scorers.correlations(gold, predicted, examples.groups())
        return correlations | ranking.reranking(*self.queries_and_gains(examples), predicted)

    def baselines(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        queries, gains = self.queries_and_gains(examples)
        if not ranking.rankable(queries, gains):
            return {}
        lexical = bm25.of_pairs(queries, examples.x["text_pair"])
        return {"baseline": {"method": "BM25"} | ranking.reranking(queries, gains, lexical)}

    def chance_scores(self, examples: arrays.ExampleColumns) -> dict[str, float]:
        return dict.fromkeys(self.metric_names, 0.0)

    def relevance(self, y: Sequence[Any]) -> list[float]:
        return np.array(y, float).ravel().tolist()

    def decision(self, prediction: Prediction) -> float:
        return prediction["score"]

    def agreement(
        self, predictions: Sequence[Prediction], others: Sequence[Prediction]
    ) -> dict[str, float]:
        gaps = np.abs(np.subtract([*column(predictions, "score")], [*column(others, "score")]))
        return {"mean difference": float(gaps.mean()), "largest difference": float(gaps.max())}

    def mistake(self, x: Mapping[str, Any], y: Any, prediction: Prediction) -> Mistake | None:
        return Mistake(y, prediction["score"], abs(prediction["score"] - y))


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TextRegressor(Task[np.ndarray]):
    """Gives a number to a text or a pair of texts, as a reranker does.

    Args:
        tokenizer: A `Tokenizer`. `from_pretrained` makes it and the encoder from a model's name.
        encoder: An `Encoder`, which gets a new head.
        **settings: `score_activation`, `max_seq_length`, `long_text` and `pooling`, as the flags
            of those names.

    Inputs:
        x: Texts; or pairs, as `{"text": ..., "text_pair": ...}`.
        y: A number for each example. The loss is the squared error, or the binary log loss under a
            sigmoid.

    Returns:
        From `predict`, an array with one number for each example.

    >>> model = zoo.TextRegressor.from_pretrained("bert-tiny")
    >>> history = model.fit({"text": ["A cat"], "text_pair": ["A kitten"]}, [4.5], verbose=0)
    """

    settings: RegressorSettings
    task_name = "regression"
    example_spec = TEXT_OR_PAIR
    has_pooler = True
    has_plain_rows = True
    link = IDENTITY
    evaluator_class = RegressionEvaluator

    @classmethod
    def settings_for(cls, examples: Sequence[Example], adds: bool = False) -> dict[str, Any]:
        is_relevance = all(e.group is not None and e.y in (0, 1) for e in examples)
        return {"score_activation": "sigmoid"} if is_relevance else {}

    def make_head(self) -> heads.Head:
        return heads.SentenceHead(self.encoder.config, 1, self.settings.pooling)

    def encode_labels(self, rows: arrays.ExampleColumns, strict: bool) -> tf.Tensor:
        values = arrays.numbers(rows.y or [])
        require(
            not (strict and self._gives_chances) or 0 <= values.min() <= values.max() <= 1,
            "this model's score is a sigmoid, so y must be from 0 to 1. For other values, set "
            "score_activation=identity.",
        )
        return tf.constant(values)

    def encode_symbolic_labels(self, y: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(y, tf.float32), [-1, 1])

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        return {"score": self._activated(logits)[:, 0]}

    def items(self, batch: Batch, targets: tf.Tensor, logits: tf.Tensor) -> Items:
        return Items(targets, logits if self._gives_chances else self._activated(logits))

    def soft_targets(self, windows: Windows, logits: tf.Tensor) -> tf.Tensor:
        return self._activated(logits)

    def item_loss(self, class_weight: Mapping[Any, float] | None = None) -> ItemLoss:
        loss = super().item_loss(class_weight)
        return loss._replace(link=SIGMOID) if self._gives_chances else loss

    @property
    def _gives_chances(self) -> bool:
        return self.settings.score_activation == "sigmoid"

    def call(self, batch: Any, training: bool | None = None) -> tf.Tensor:
        return self._activated(super().call(batch, training))

    def _activated(self, logits: tf.Tensor) -> tf.Tensor:
        return parts.ACTIVATIONS[self.settings.score_activation](logits)

    def format_predictions(self, rows: Sequence[Prediction]) -> np.ndarray:
        return np.array([row["score"] for row in rows], np.float32)
