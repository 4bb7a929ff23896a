"""Any number of labels for a text or a pair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.data import arrays, sentences
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.data.labels import UNKNOWN, labels_in
from keras_bert_zoo.errors import require
from keras_bert_zoo.layers import heads
from keras_bert_zoo.metrics import sentences as scorers
from keras_bert_zoo.tasks.base import Features, Items, Mistake, Outputs, Row, Windows
from keras_bert_zoo.tasks.labelled import LabelledTask, LabelSettings
from keras_bert_zoo.tasks.sentence import SentenceSettings, SentenceTask


@dataclass(frozen=True)
class MultiLabelSettings(SentenceSettings, LabelSettings):
    threshold: float = 0.5  # the least probability of a label that is given

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.threshold < 1, f"threshold must be between 0 and 1, not {self.threshold}.")


@keras.saving.register_keras_serializable("keras_bert_zoo")
class MultiLabelClassifier(SentenceTask, LabelledTask):
    """`predict` gives each label's own probability, [examples, labels].

    >>> model = zoo.MultiLabelClassifier.from_pretrained("bert-tiny", labels=["price", "service"])
    >>> history = model.fit(["Cheap and kind", "Rainy"], [["price", "service"], []], verbose=0)
    """

    task_name = "multi-label-classification"
    settings_class = MultiLabelSettings
    reader = sentences.read_multi_labelled
    metric_names = ("f1", "macro_f1", "precision", "recall", "accuracy")

    @classmethod
    def settings_for(cls, examples: Sequence[Example]) -> dict[str, Any]:
        found = labels_in(label for example in examples for label in example.y)
        stated = dict.fromkeys(arrays.flatten({e.labels: None for e in examples}))
        labels = list(stated) if set(map(str, found)) <= set(map(str, stated)) else found
        require(
            stated or found != [0, 1] or any(len(example.y) != 1 for example in examples),
            f"{examples[0].where}: every row has the one label 0 or 1. With a column for each "
            "label, name them all at once, as in --label_column=a,b,c.",
        )
        require(
            len(labels) > 1, f"{examples[0].where}: the rows have fewer than two labels in all."
        )
        return {"labels": labels}

    def make_head(self) -> heads.Head:
        return self.sentence_head(len(self.labels))

    def answers(self, rows: arrays.Rows, strict: bool) -> tf.Tensor:
        lists = rows.y or []
        require(
            all(isinstance(row, list) for row in lists), "y must hold a list of labels per row."
        )
        require(
            all(len(set(row)) == len(row) or set(row) - {0, 1} for row in lists),
            "y must hold lists of label values, not rows of zeros and ones.",
        )
        return tf.constant(self._present(lists, strict), tf.float32)

    def _present(self, lists: Sequence[Sequence[Any]], strict: bool) -> np.ndarray:
        present = np.zeros((len(lists), len(self.labels)), bool)
        for row, labels in zip(present, lists, strict=True):
            row[[i for i in self.label_index.find_all(labels, strict) if i != UNKNOWN]] = True
        return present

    def symbolic_answers(self, y: Any) -> tf.Tensor:
        lists = arrays.as_ragged(y)
        indices = lists.with_values(self.label_index.look_up(lists.values)).to_tensor(UNKNOWN)
        return tf.minimum(tf.reduce_sum(tf.one_hot(indices, len(self.labels)), axis=1), 1.0)

    def balanced_weights(self, y: Sequence[Any]) -> dict[Any, float]:
        """Each label is a question of its own, so its presence is weighed against its absence."""
        return {label: max(len(y) - n, 1) / n for label, n in self.count_labels(y).items()}

    def item_losses(self, items: Items) -> tf.Tensor:
        return tf.nn.sigmoid_cross_entropy_with_logits(items.targets, items.logits)

    def activate(self, logits: tf.Tensor) -> tf.Tensor:
        return keras.activations.sigmoid(logits)

    def combine(self, logits: Sequence[tf.Tensor]) -> tf.Tensor:
        each = tf.stack(logits)
        yes, no = (tf.reduce_logsumexp(tf.math.log_sigmoid(side), axis=0) for side in (each, -each))
        return yes - no

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        probabilities = tf.sigmoid(logits)
        ranked, order = tf.math.top_k(probabilities, len(self.labels))
        given = ranked >= self.settings.threshold
        return {
            "labels": tf.where(given, tf.gather(self.label_names(), order), ""),
            "label_count": tf.math.count_nonzero(given, axis=1, dtype=tf.int32),
            "probabilities": probabilities,
        }

    @classmethod
    def rows(cls, outputs: Outputs) -> list[Row]:
        given = [row[:n] for row, n in zip(outputs["labels"], outputs["label_count"], strict=True)]
        columns = outputs | {"labels": given}
        return arrays.transpose(
            {n: v if n == "probabilities" else arrays.to_python(v) for n, v in columns.items()}
        )

    def collect(self, rows: Sequence[Row]) -> np.ndarray:
        probabilities = [row["probabilities"] for row in rows]
        return np.array(probabilities, np.float32).reshape(-1, len(self.labels))

    def score(self, examples: arrays.Rows, rows: Sequence[Row]) -> dict[str, Any]:
        lists = examples.y or []
        unknown = {str(v) for v in arrays.flatten(lists) if self.label_index.find(v) == UNKNOWN}
        names = [*self.labels, *sorted(unknown)]
        missed = [[name in map(str, row) for name in sorted(unknown)] for row in lists]
        extra = np.array(missed, bool).reshape(len(lists), len(unknown))
        gold = np.hstack([self._present(lists, strict=False), extra])
        given = self._present([row["labels"] for row in rows], strict=True)
        return scorers.multi_label(gold, np.hstack([given, np.zeros_like(extra)]), names)

    def mistake(self, x: Mapping[str, Any], y: Any, row: Row) -> Mistake | None:
        wrong = set(map(self.label_name, y)) ^ set(row["labels"])
        chances = dict(zip(map(str, self.labels), row["probabilities"].tolist(), strict=True))
        sure = (chances[n] if n in row["labels"] else 1 - chances.get(n, 0) for n in wrong)
        return Mistake(y, row["labels"], max(sure)) if wrong else None
