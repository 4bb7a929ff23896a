"""Any number of labels for a text or a pair."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import require
from keras_bert_zoo.finetuning import few_shot
from keras_bert_zoo.inference.answers import (
    Answer,
    Features,
    Mistake,
    Outputs,
    by_example,
    column,
    matrix,
    top_labels,
)
from keras_bert_zoo.layers import heads
from keras_bert_zoo.metrics import scorers
from keras_bert_zoo.readers import sentences
from keras_bert_zoo.readers.examples import Example, stated_labels
from keras_bert_zoo.specs.labels import UNKNOWN, labels_in
from keras_bert_zoo.tasks.inputs import TEXT_OR_PAIR
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text.windows import Windows
from keras_bert_zoo.training import soft_labels
from keras_bert_zoo.training.losses import SIGMOID

_SCORED_AT_ONCE = 1024


@keras.saving.register_keras_serializable("keras_bert_zoo")
class MultiLabelClassifier(Task):
    """`predict` gives each label's own probability, [examples, labels].

    >>> model = zoo.MultiLabelClassifier.from_pretrained("bert-tiny", labels=["price", "service"])
    >>> history = model.fit(["Cheap and kind", "Rainy"], [["price", "service"], []], verbose=0)
    """

    task_name = "multi-label-classification"
    reader = sentences.read_multi_labelled
    takes = TEXT_OR_PAIR
    has_pooler = True
    link = SIGMOID
    metric_names = ("f1", "macro_f1", "precision", "recall", "accuracy")

    @classmethod
    def settings_for(cls, examples: Sequence[Example], adds: bool = False) -> dict[str, Any]:
        found = labels_in(label for example in examples for label in example.y)
        stated = stated_labels(examples, found)
        labels = stated or found
        require(
            stated or adds or found != [0, 1] or any(len(example.y) != 1 for example in examples),
            f"{examples[0].where}: every row has the one label 0 or 1. With a column for each "
            "label, name them all at once, as in --label_column=a,b,c.",
        )
        require(
            labels[1:] or adds, f"{examples[0].where}: the rows have fewer than two labels in all."
        )
        return {"labels": labels}

    def make_head(self) -> heads.Head:
        return few_shot.make_head(self)

    def answers(self, rows: arrays.Rows, strict: bool) -> tf.Tensor:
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
        return tf.constant(self._present(lists, strict), tf.float32)

    def each_label(self, y: Sequence[Any]) -> Iterable[Any]:
        return super().each_label(soft_labels.hardened(y, self.label_index, is_exclusive=False))

    def _present(self, lists: Sequence[Sequence[Any]], strict: bool) -> np.ndarray:
        present = np.zeros((len(lists), len(self.labels)), bool)
        for row, labels in zip(present, lists, strict=True):
            row[[i for i in self.label_index.find_all(labels, strict) if i != UNKNOWN]] = True
        return present

    def symbolic_answers(self, y: Any) -> tf.Tensor:
        if soft_labels.are_in_dataset(y, self.label_index):
            return tf.cast(y, tf.float32)
        lists = arrays.as_ragged(y)
        indices = lists.with_values(arrays.label_indices(self.label_index, lists.values))
        indices = indices.to_tensor(UNKNOWN)
        return tf.minimum(tf.reduce_sum(tf.one_hot(indices, len(self.labels)), axis=1), 1.0)

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        probabilities = tf.sigmoid(logits)
        ranked, order = tf.math.top_k(probabilities, len(self.labels))
        given = ranked >= self.settings.threshold
        return {
            "labels": tf.where(given, tf.gather(self.label_index.names, order), ""),
            "label_count": tf.math.count_nonzero(given, axis=1, dtype=tf.int32),
            "probabilities": probabilities,
        } | top_labels(self.label_index.names, probabilities, self.settings.top_k)

    @classmethod
    def rows(cls, outputs: Outputs) -> list[Answer]:
        given = [row[:n] for row, n in zip(outputs["labels"], outputs["label_count"], strict=True)]
        return by_example(outputs | {"labels": given})

    def collect(self, rows: Sequence[Answer]) -> np.ndarray:
        return matrix(rows, "probabilities", len(self.labels))

    def score(self, examples: arrays.Rows, rows: Sequence[Answer]) -> dict[str, Any]:
        lists = soft_labels.hardened(examples.y, self.label_index, is_exclusive=False)
        named = {str(value) for row in lists for value in row}
        unknown = sorted(name for name in named if self.label_index.find(name) == UNKNOWN)
        names, answered = [*self.labels, *unknown], column(rows, "labels")

        def sides(part: slice) -> tuple[np.ndarray, np.ndarray]:
            missed = [[name in map(str, row) for name in unknown] for row in lists[part]]
            extra = np.array(missed, bool).reshape(len(missed), len(unknown))
            gold, given = self._present(lists[part], False), self._present(answered[part], True)
            return np.hstack([gold, extra]), np.hstack([given, np.zeros_like(extra)])

        parts = (slice(n, n + _SCORED_AT_ONCE) for n in range(0, len(rows), _SCORED_AT_ONCE))
        return scorers.multi_label(map(sides, parts), names, examples.groups())

    def chance_scores(self, examples: arrays.Rows) -> dict[str, float]:
        """Of always giving the few commonest labels."""
        counts = np.sort([*self.count_labels(examples.y or []).values()])[::-1]
        given = examples.size * np.arange(1, len(counts) + 1)
        return {"f1": float(np.max(2 * counts.cumsum() / (given + counts.sum()), initial=0))}

    def decision(self, row: Answer) -> set[str]:
        return set(row["labels"])

    def mistake(self, x: Mapping[str, Any], y: Any, row: Answer) -> Mistake | None:
        wrong = set(map(self.label_index.name_of, y)) ^ set(row["labels"])
        chances = dict(zip(map(str, self.labels), row["probabilities"].tolist(), strict=True))
        sure = (chances[n] if n in row["labels"] else 1 - chances.get(n, 0) for n in wrong)
        return Mistake(y, row["labels"], max(sure)) if wrong else None
