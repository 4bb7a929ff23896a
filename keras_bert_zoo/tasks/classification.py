"""One label for a text or a pair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.data import arrays, sentences
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.data.labels import Label, labels_in
from keras_bert_zoo.errors import require
from keras_bert_zoo.layers import heads
from keras_bert_zoo.metrics import sentences as scorers
from keras_bert_zoo.tasks.base import Features, Mistake, Outputs, Row, Windows
from keras_bert_zoo.tasks.labelled import LabelledTask, LabelSettings, index_of
from keras_bert_zoo.tasks.sentence import SentenceSettings, SentenceTask


@dataclass(frozen=True)
class ClassifierSettings(SentenceSettings, LabelSettings):
    positive_label: Label | None = None  # whose F1 is reported; of two labels, the last

    def __post_init__(self) -> None:
        super().__post_init__()
        self.positive_index()

    def positive_index(self) -> int | None:
        if self.positive_label is None:
            return 1 if len(self.labels) == 2 else None
        return index_of(self.labels).find_all([self.positive_label], strict=True)[0]


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TextClassifier(SentenceTask, LabelledTask):
    """`predict` gives probabilities, [examples, labels], in the order of `labels`.

    >>> model = zoo.TextClassifier.from_pretrained("bert-tiny", labels=["ham", "spam"])
    >>> history = model.fit(["See you at noon", "Win a prize now"], ["ham", "spam"], verbose=0)
    >>> model.predict(["Claim your prize"]).shape
    (1, 2)
    """

    task_name = "text-classification"
    settings_class = ClassifierSettings
    reader = sentences.read_labelled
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
        return self.sentence_head(len(self.labels))

    def answers(self, rows: arrays.Rows, strict: bool) -> tf.Tensor:
        return tf.constant(self.label_index.find_all(rows.y or [], strict), tf.int32)

    def symbolic_answers(self, y: tf.Tensor) -> tf.Tensor:
        return self.label_index.look_up(tf.reshape(y, [-1]))

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        label = tf.gather(self.label_names(), tf.argmax(logits, axis=1))
        return {"label": label, "probabilities": tf.nn.softmax(logits)}

    @classmethod
    def rows(cls, outputs: Outputs) -> list[Row]:
        """As Python's floats, the probabilities of many labels would take eight times the room."""
        return arrays.transpose(
            {n: v if n == "probabilities" else arrays.to_python(v) for n, v in outputs.items()}
        )

    def collect(self, rows: Sequence[Row]) -> np.ndarray:
        probabilities = [row["probabilities"] for row in rows]
        return np.array(probabilities, np.float32).reshape(-1, len(self.labels))

    def score(self, examples: arrays.Rows, rows: Sequence[Row]) -> dict[str, Any]:
        gold = self.label_index.find_all(examples.y or [], strict=False)
        predicted = self.label_index.find_all([row["label"] for row in rows], strict=True)
        return scorers.classification(gold, predicted, self.labels, self.settings.positive_index())

    def mistake(self, x: Mapping[str, Any], y: Any, row: Row) -> Mistake | None:
        is_right = self.label_name(y) == row["label"]
        return None if is_right else Mistake(y, row["label"], float(row["probabilities"].max()))

    def label_pairs(self, examples: arrays.Rows, rows: Sequence[Row]) -> list[tuple[str, str]]:
        right = map(self.label_name, examples.y or [])
        return list(zip(right, (row["label"] for row in rows), strict=True))
