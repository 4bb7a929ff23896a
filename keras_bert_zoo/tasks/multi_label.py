"""Any number of labels for a text or a pair."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays, as_tensors
from keras_bert_zoo.errors import require
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.example_spec import TEXT_OR_PAIR
from keras_bert_zoo.inference.predictions import (
    Features,
    Mistake,
    Outputs,
    Prediction,
    column,
    matrix,
)
from keras_bert_zoo.layers import heads
from keras_bert_zoo.metrics import scorers
from keras_bert_zoo.readers.examples import Example, stated_labels
from keras_bert_zoo.specs.labels import UNKNOWN, labels_in
from keras_bert_zoo.specs.settings import MultiLabelSettings
from keras_bert_zoo.tasks.classification import top_labels
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text.windows import Windows
from keras_bert_zoo.training import soft_labels
from keras_bert_zoo.training.losses import SIGMOID

_SCORED_AT_ONCE = 1024


class MultiLabelEvaluator(Evaluator):
    """F1 over all labels, and the share of rows whose labels are all right."""

    settings: MultiLabelSettings

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("f1", "macro_f1", "precision", "recall", "accuracy")

    def each_label(self, y: Sequence[Any]) -> Iterable[Any]:
        return super().each_label(soft_labels.hardened(y, self.label_index, is_exclusive=False))

    def indicators(self, lists: Sequence[Sequence[Any]], strict: bool) -> np.ndarray:
        present = np.zeros((len(lists), len(self.labels)), bool)
        for row, labels in zip(present, lists, strict=True):
            row[[i for i in self.label_index.find_all(labels, strict) if i != UNKNOWN]] = True
        return present

    def score(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        lists = soft_labels.hardened(examples.y, self.label_index, is_exclusive=False)
        named = {str(value) for row in lists for value in row}
        unknown = sorted(name for name in named if self.label_index.find(name) == UNKNOWN)
        names, predicted = [*self.labels, *unknown], column(predictions, "labels")

        def sides(part: slice) -> tuple[np.ndarray, np.ndarray]:
            missed = [[name in map(str, row) for name in unknown] for row in lists[part]]
            extra = np.array(missed, bool).reshape(len(missed), len(unknown))
            gold, predicted_matrix = (
                self.indicators(lists[part], False),
                self.indicators(predicted[part], True),
            )
            return np.hstack([gold, extra]), np.hstack([predicted_matrix, np.zeros_like(extra)])

        parts = (slice(n, n + _SCORED_AT_ONCE) for n in range(0, len(predictions), _SCORED_AT_ONCE))
        predicted_labels = set(itertools.chain.from_iterable(predicted))
        return scorers.multi_label(map(sides, parts), names, examples.groups()) | {
            "never_predicted": [
                name for name in self.label_index.names if name not in predicted_labels
            ]
        }

    def chance_scores(self, examples: arrays.ExampleColumns) -> dict[str, float]:
        """Returns the scores of always predicting the few commonest labels."""
        counts = np.sort([*self.count_labels(examples.y or []).values()])[::-1]
        predicted_counts = examples.size * np.arange(1, len(counts) + 1)
        return {
            "f1": float(np.max(2 * counts.cumsum() / (predicted_counts + counts.sum()), initial=0))
        }

    def decision(self, prediction: Prediction) -> list[str]:
        return sorted(prediction["labels"])

    def mistake(self, x: Mapping[str, Any], y: Any, prediction: Prediction) -> Mistake | None:
        wrong = set(map(self.label_index.name_of, y)) ^ set(prediction["labels"])
        chances = dict(
            zip(map(str, self.labels), prediction["probabilities"].tolist(), strict=True)
        )
        sure = (chances[n] if n in prediction["labels"] else 1 - chances.get(n, 0) for n in wrong)
        return Mistake(y, prediction["labels"], max(sure)) if wrong else None


@keras.saving.register_keras_serializable("keras_bert_zoo")
class MultiLabelClassifier(Task[np.ndarray]):
    """Gives any number of labels to a text or a pair of texts.

    Args:
        tokenizer: A `Tokenizer`. `from_pretrained` makes it and the encoder from a model's name.
        encoder: An `Encoder`, which gets a new head.
        **settings: `labels`, which is needed; `threshold`, `max_seq_length`, `long_text`,
            `pooling`, `few_shot` and `top_k`, as the flags of those names.

    Inputs:
        x: Texts; or pairs, as `{"text": ..., "text_pair": ...}`.
        y: A list of labels for each example.

    Returns:
        From `predict`, each label's probability as an array of [examples, labels], in the order
        of `labels`.

    >>> model = zoo.MultiLabelClassifier.from_pretrained("bert-tiny", labels=["price", "service"])
    >>> history = model.fit(["Cheap and kind", "Rainy"], [["price", "service"], []], verbose=0)
    """

    settings: MultiLabelSettings
    task_name = "multi-label-classification"
    example_spec = TEXT_OR_PAIR
    has_pooler = True
    has_plain_rows = True
    link = SIGMOID
    evaluator_class = MultiLabelEvaluator

    @classmethod
    def settings_for(cls, examples: Sequence[Example], adds: bool = False) -> dict[str, Any]:
        present = labels_in(label for example in examples for label in example.y)
        stated = stated_labels(examples, present)
        labels = stated or present
        require(
            stated or adds or present != [0, 1] or any(len(example.y) != 1 for example in examples),
            f"{examples[0].where}: every row has the one label 0 or 1. With a column for each "
            "label, name them all at once, as in --label_column=a,b,c.",
        )
        require(
            labels[1:] or adds, f"{examples[0].where}: the rows have fewer than two labels in all."
        )
        return {"labels": labels}

    def make_head(self) -> heads.Head:
        return heads.SentenceHead(self.encoder.config, len(self.labels), self.settings.pooling)

    def encode_labels(self, rows: arrays.ExampleColumns, strict: bool) -> tf.Tensor:
        lists = rows.y or []
        if soft_labels.are_given(lists, self.label_index, is_exclusive=False):
            return tf.constant(soft_labels.matrix(lists, self.label_index, False))
        require(
            all(isinstance(row, list) for row in lists), "y must hold a list of labels per row."
        )
        require(
            all(len(set(row)) == len(row) or set(row) - {0, 1} for row in lists),
            "y must hold lists of label values, not rows of zeros and ones.",
        )
        return tf.constant(MultiLabelEvaluator(self.settings).indicators(lists, strict), tf.float32)

    def encode_symbolic_labels(self, y: Any) -> tf.Tensor:
        if soft_labels.are_in_dataset(y, self.label_index):
            return tf.cast(y, tf.float32)
        lists = as_tensors.as_ragged(y)
        indices = lists.with_values(as_tensors.label_indices(self.label_index, lists.values))
        indices = indices.to_tensor(UNKNOWN)
        return tf.minimum(tf.reduce_sum(tf.one_hot(indices, len(self.labels)), axis=1), 1.0)

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        probabilities = tf.sigmoid(logits)
        passes = probabilities >= self.settings.label_thresholds
        ranked, order = tf.math.top_k(tf.where(passes, probabilities, -1.0), len(self.labels))
        is_predicted = ranked >= 0
        return {
            "labels": tf.gather(
                ["", *self.label_index.names], tf.where(is_predicted, order + 1, 0)
            ),
            "label_count": tf.math.count_nonzero(is_predicted, axis=1, dtype=tf.int32),
            "probabilities": probabilities,
        } | top_labels(self.label_index.names, probabilities, self.settings.top_k)

    def format_predictions(self, rows: Sequence[Prediction]) -> np.ndarray:
        return matrix(rows, "probabilities", len(self.labels))
