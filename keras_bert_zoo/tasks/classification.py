"""One label for a text or a pair."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import require
from keras_bert_zoo.inference.answers import Answer, Features, Mistake, Outputs, matrix
from keras_bert_zoo.layers import heads
from keras_bert_zoo.metrics import ranking, scorers
from keras_bert_zoo.readers import sentences
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.labels import labels_in
from keras_bert_zoo.tasks import few_shot
from keras_bert_zoo.tasks.inputs import TEXT_OR_PAIR
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text.windows import Windows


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
    report_names = ("confusion.png",)

    @property
    def metric_names(self) -> tuple[str, ...]:
        binary = () if self.settings.positive_index() is None else ("precision", "recall", "f1")
        return ("accuracy", *binary, "macro_f1", "matthews")

    @classmethod
    def settings_for(cls, examples: Sequence[Example]) -> dict[str, Any]:
        labels = labels_in(example.y for example in examples)
        require(
            len(labels) > 1,
            f'{examples[0].where}: every row has the label "{labels[0]}", and a classifier needs '
            "at least two classes. Check --label_column.",
        )
        return {"labels": labels}

    def make_head(self) -> heads.Head:
        return few_shot.make_head(self)

    def answers(self, rows: arrays.Rows, strict: bool) -> tf.Tensor:
        return tf.constant(self.label_index.find_all(rows.y or [], strict), tf.int32)

    def symbolic_answers(self, y: tf.Tensor) -> tf.Tensor:
        return arrays.label_indices(self.label_index, tf.reshape(y, [-1]))

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        label = tf.gather(self.label_index.names, tf.argmax(logits, axis=1))
        return {"label": label, "probabilities": tf.nn.softmax(logits)}

    def collect(self, rows: Sequence[Answer]) -> np.ndarray:
        return matrix(rows, "probabilities", len(self.labels))

    def score(self, examples: arrays.Rows, rows: Sequence[Answer]) -> dict[str, Any]:
        gold = self.label_index.find_all(examples.y or [], strict=False)
        predicted = self.label_index.find_all([row["label"] for row in rows], strict=True)
        positive = self.settings.positive_index()
        scores = scorers.classification(gold, predicted, self.labels, positive)
        chances = [row["probabilities"][positive or 0] for row in rows]
        return scores | ranking.reranking(*self.search(examples), chances)

    def relevance(self, y: Sequence[Any]) -> list[float]:
        if (positive := self.settings.positive_index()) is None:
            return []
        return [float(index == positive) for index in self.label_index.find_all(y, strict=False)]

    def mistake(self, x: Mapping[str, Any], y: Any, row: Answer) -> Mistake | None:
        is_right = self.label_index.name_of(y) == row["label"]
        return None if is_right else Mistake(y, row["label"], float(row["probabilities"].max()))

    def label_pairs(self, examples: arrays.Rows, rows: Sequence[Answer]) -> list[tuple[str, str]]:
        right = map(self.label_index.name_of, examples.y or [])
        return list(zip(right, (row["label"] for row in rows), strict=True))
