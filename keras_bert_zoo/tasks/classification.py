"""One label for a text or a pair."""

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
    column,
    matrix,
    top_labels,
)
from keras_bert_zoo.layers import heads
from keras_bert_zoo.metrics import ranking, scorers
from keras_bert_zoo.metrics.confidence import Verdicts
from keras_bert_zoo.readers import sentences
from keras_bert_zoo.readers.examples import Example, stated_labels
from keras_bert_zoo.specs.labels import labels_in
from keras_bert_zoo.tasks.inputs import TEXT_OR_PAIR
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text.windows import Windows
from keras_bert_zoo.training import soft_labels


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TextClassifier(Task):
    """`predict` gives probabilities, [examples, labels], in the order of `labels`.

    >>> model = zoo.TextClassifier.from_pretrained("bert-tiny", labels=["ham", "spam"])
    >>> history = model.fit(["See you at noon", "Win a prize now"], ["ham", "spam"], verbose=0)
    >>> model.predict(["Claim your prize"]).shape
    (1, 2)
    """

    task_name = "text-classification"
    reader = sentences.read_labelled
    takes = TEXT_OR_PAIR
    has_pooler = True
    item_accuracy = "accuracy"
    report_names = ("confusion.png", "reliability.png")

    @property
    def metric_names(self) -> tuple[str, ...]:
        binary = () if self.settings.positive_index() is None else ("precision", "recall", "f1")
        return ("accuracy", *binary, "macro_f1", "matthews", "calibration_error")

    @classmethod
    def settings_for(cls, examples: Sequence[Example], adds: bool = False) -> dict[str, Any]:
        labels = labels_in(example.y for example in examples)
        require(
            len(labels) > 1 or adds,
            f'{examples[0].where}: every row has the label "{labels[0]}", and a classifier needs '
            "at least two classes. Check --label_column.",
        )
        return {"labels": stated_labels(examples, labels) or labels}

    def make_head(self) -> heads.Head:
        return few_shot.make_head(self)

    def answers(self, rows: arrays.Rows, strict: bool) -> tf.Tensor:
        if soft_labels.are_given(rows.y, self.label_index, is_exclusive=True):
            return tf.constant(soft_labels.matrix(rows.y or [], self.label_index, True))
        return tf.constant(self.label_index.find_all(rows.y or [], strict), tf.int32)

    def each_label(self, y: Sequence[Any]) -> Iterable[Any]:
        return soft_labels.hardened(y, self.label_index, is_exclusive=True)

    def symbolic_answers(self, y: tf.Tensor) -> tf.Tensor:
        if soft_labels.are_in_dataset(y, self.label_index):
            return tf.cast(y, tf.float32)
        return arrays.label_indices(self.label_index, tf.reshape(y, [-1]))

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        names, probabilities = self.label_index.names, tf.nn.softmax(logits)
        return {
            "label": tf.gather(names, tf.argmax(logits, axis=1)),
            "score": tf.reduce_max(probabilities, axis=1),
            "probabilities": probabilities,
        } | top_labels(names, probabilities, self.settings.top_k)

    def collect(self, rows: Sequence[Answer]) -> np.ndarray:
        return matrix(rows, "probabilities", len(self.labels))

    def score(self, examples: arrays.Rows, rows: Sequence[Answer]) -> dict[str, Any]:
        gold = self.label_index.find_all(self.each_label(examples.y or []), strict=False)
        predicted = self.label_index.find_all(column(rows, "label"), strict=True)
        positive = self.settings.positive_index()
        groups = examples.groups()
        scores = scorers.classification(gold, predicted, self.labels, positive, groups)
        verdicts = self.verdicts(examples, rows)
        scores["calibration_error"] = verdicts.calibration_error()
        scores["unattended"] = verdicts.unattended(groups)
        if count := self.settings.top_k:
            tops = (map(self.label_index.find, row["top_labels"]) for row in rows)
            are_in = [index in top for index, top in zip(gold, tops, strict=True)]
            scores[f"top_{count}_accuracy"] = float(np.mean(are_in))
        chances = np.fromiter((row["probabilities"][positive or 0] for row in rows), float)
        return scores | ranking.reranking(*self.search(examples), chances)

    def chance_scores(self, examples: arrays.Rows) -> dict[str, float]:
        """Of always giving the commonest label."""
        commonest = max(self.count_labels(examples.y or []).values(), default=0)
        return {"accuracy": commonest / examples.size, "matthews": 0.0}

    def verdicts(self, examples: arrays.Rows, rows: Sequence[Answer]) -> Verdicts:
        scores = np.fromiter((row["probabilities"].max() for row in rows), float)
        return Verdicts(scores, np.array([a == b for a, b in self.each_label_pair(examples, rows)]))

    def relevance(self, y: Sequence[Any]) -> list[float]:
        if (positive := self.settings.positive_index()) is None:
            return []
        return [float(self.label_index.find(label) == positive) for label in self.each_label(y)]

    def mistake(self, x: Mapping[str, Any], y: Any, row: Answer) -> Mistake | None:
        is_right = self.label_index.name_of(y) == row["label"]
        return None if is_right else Mistake(y, row["label"], float(row["probabilities"].max()))

    def each_label_pair(
        self, examples: arrays.Rows, rows: Sequence[Answer]
    ) -> Iterable[tuple[str, str]]:
        right = map(self.label_index.name_of, self.each_label(examples.y or []))
        return zip(right, column(rows, "label"), strict=True)
