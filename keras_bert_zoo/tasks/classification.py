"""One label for a text or a pair."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays, as_tensors
from keras_bert_zoo.errors import require
from keras_bert_zoo.inference import long_texts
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
from keras_bert_zoo.layers.micro_batches import in_slices
from keras_bert_zoo.metrics import ranking, scorers
from keras_bert_zoo.metrics.confidence import CalibrationData
from keras_bert_zoo.readers.examples import Example, stated_labels
from keras_bert_zoo.specs.entailment import Entailment, is_nli
from keras_bert_zoo.specs.labels import labels_in
from keras_bert_zoo.specs.overrides import ZeroShot
from keras_bert_zoo.specs.settings import ClassifierSettings
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.windows import Windows
from keras_bert_zoo.training import soft_labels


class ClassificationEvaluator(Evaluator):
    """Accuracy, F1 and calibration; for a reranker also the ranking metrics."""

    settings: ClassifierSettings

    report_names = ("confusion.png", "reliability.png")

    @property
    def metric_names(self) -> tuple[str, ...]:
        binary = () if self.settings.positive_index() is None else ("precision", "recall", "f1")
        return ("accuracy", *binary, "macro_f1", "matthews", "calibration_error")

    def each_label(self, y: Sequence[Any]) -> Iterable[Any]:
        return soft_labels.hardened(y, self.label_index, is_exclusive=True)

    def score(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        gold = self.label_index.find_all(self.each_label(examples.y or []), strict=False)
        predicted = self.label_index.find_all(column(predictions, "label"), strict=True)
        positive = self.settings.positive_index()
        groups = examples.groups()
        scores = scorers.classification(gold, predicted, self.labels, positive, groups)
        calibration_data = self.calibration_data(examples, predictions)
        scores["calibration_error"] = calibration_data.calibration_error()
        scores["unattended"] = calibration_data.unattended(groups)
        if count := self.settings.top_k:
            tops = (map(self.label_index.find, row["top_labels"]) for row in predictions)
            are_in = [index in top for index, top in zip(gold, tops, strict=True)]
            scores[f"top_{count}_accuracy"] = float(np.mean(are_in))
        chances = np.fromiter((row["probabilities"][positive or 0] for row in predictions), float)
        return scores | ranking.reranking(*self.queries_and_gains(examples), chances)

    def chance_scores(self, examples: arrays.ExampleColumns) -> dict[str, float]:
        """Returns the scores of always predicting the commonest label."""
        commonest = max(self.count_labels(examples.y or []).values(), default=0)
        return {"accuracy": commonest / examples.size, "matthews": 0.0}

    def calibration_data(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> CalibrationData:
        scores = np.fromiter((row["probabilities"].max() for row in predictions), float)
        return CalibrationData(
            scores, np.array([a == b for a, b in self.each_label_pair(examples, predictions)])
        )

    def relevance(self, y: Sequence[Any]) -> list[float]:
        if (positive := self.settings.positive_index()) is None:
            return []
        return [float(self.label_index.find(label) == positive) for label in self.each_label(y)]

    def decision(self, prediction: Prediction) -> str:
        return prediction["label"]

    def mistake(self, x: Mapping[str, Any], y: Any, prediction: Prediction) -> Mistake | None:
        is_right = self.label_index.name_of(y) == prediction["label"]
        return (
            None
            if is_right
            else Mistake(y, prediction["label"], float(prediction["probabilities"].max()))
        )

    def each_label_pair(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> Iterable[tuple[str, str]]:
        right = map(self.label_index.name_of, self.each_label(examples.y or []))
        return zip(right, column(predictions, "label"), strict=True)


def top_labels(names: Sequence[str], probabilities: tf.Tensor, count: int | None) -> Outputs:
    if not count:
        return {}
    scores, order = tf.math.top_k(probabilities, count)
    return {"top_labels": tf.gather(names, order), "top_scores": scores}


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TextClassifier(Task[np.ndarray]):
    """Gives one label to a text or a pair of texts.

    Args:
        tokenizer: A `Tokenizer`. `from_pretrained` makes it and the encoder from a model's name.
        encoder: An `Encoder`, which gets a new head.
        **settings: `labels`, which is needed; `max_seq_length`, `long_text`, `pooling`,
            `few_shot`, `positive_label` and `top_k`, as the flags of those names.

    Inputs:
        x: Texts; or pairs, as `{"text": ..., "text_pair": ...}`.
        y: A label for each example, or a probability for each label.

    Returns:
        From `predict`, the probabilities as an array of [examples, labels], in the order of
        `labels`.

    >>> model = zoo.TextClassifier.from_pretrained("bert-tiny", labels=["ham", "spam"])
    >>> history = model.fit(["See you at noon", "Win a prize now"], ["ham", "spam"], verbose=0)
    >>> model.predict(["Claim your prize"]).shape
    (1, 2)
    """

    settings: ClassifierSettings
    task_name = "text-classification"
    example_spec = TEXT_OR_PAIR
    has_pooler = True
    has_plain_rows = True
    item_accuracy = "accuracy"
    evaluator_class = ClassificationEvaluator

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
        return heads.SentenceHead(self.encoder.config, len(self.labels), self.settings.pooling)

    @property
    def entailment(self) -> Entailment | None:
        settings = self.settings
        if settings.pairs and is_nli(settings.labels) and settings.pooling == "cls":
            return Entailment(settings.labels, ZeroShot.hypothesis_template)
        return None

    def logits_and_outputs(self, windows: Windows, slice_tokens: int) -> tuple[Any, Outputs]:
        if not self.off_topic:
            return super().logits_and_outputs(windows, slice_tokens)

        def of_slice(part: Batch) -> list[tf.Tensor]:
            vectors = tf.cast(self.head.vectors(part, self.encoder, None), tf.float32)
            return [vectors, tf.cast(self.head.logits(vectors), tf.float32)]

        real = windows.task_data if self.windows_per_example else windows.batch
        vectors, logits = in_slices(of_slice, real, slice_tokens, (tf.float32, tf.float32))
        if self.windows_per_example:
            owners = tf.where(windows.batch.lengths > 0)[:, 0]
            vectors = tf.math.unsorted_segment_mean(vectors, owners, tf.size(windows.truncated))
        pooled = long_texts.pooled(self, lambda _: logits, windows.batch, real)
        return pooled, {"off_topic": self.off_topic(vectors)}

    def encode_labels(self, rows: arrays.ExampleColumns, strict: bool) -> tf.Tensor:
        if soft_labels.are_given(rows.y, self.label_index, is_exclusive=True):
            return tf.constant(soft_labels.matrix(rows.y or [], self.label_index, True))
        return tf.constant(self.label_index.find_all(rows.y or [], strict), tf.int32)

    def encode_symbolic_labels(self, y: tf.Tensor) -> tf.Tensor:
        if soft_labels.are_in_dataset(y, self.label_index):
            return tf.cast(y, tf.float32)
        return as_tensors.label_indices(self.label_index, tf.reshape(y, [-1]))

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        names, probabilities = self.label_index.names, tf.nn.softmax(logits)
        return {
            "label": tf.gather(names, tf.argmax(logits, axis=1)),
            "score": tf.reduce_max(probabilities, axis=1),
            "probabilities": probabilities,
        } | top_labels(names, probabilities, self.settings.top_k)

    def format_predictions(self, rows: Sequence[Prediction]) -> np.ndarray:
        return matrix(rows, "probabilities", len(self.labels))
