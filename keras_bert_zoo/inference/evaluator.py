"""Scores a task's predictions against the labels. It needs the task's settings, and no weights."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.inference.predictions import BatchPredictor, Mistake, Prediction
from keras_bert_zoo.metrics import ranking
from keras_bert_zoo.metrics.confidence import CalibrationData
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.data import ColumnMapping
from keras_bert_zoo.specs.labels import Label, LabelIndex, index_of
from keras_bert_zoo.specs.settings import Labelled, Settings


class Evaluator:
    """Scores a model, an export and the baseline alike. Each task's module has a subclass."""

    report_names: ClassVar[tuple[str, ...]] = ()  # the files that a run writes for this task alone

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    # The labels.

    @property
    def labels(self) -> list[Label]:
        return list(self.settings.labels)

    @property
    def label_index(self) -> LabelIndex:
        return index_of(self.settings.labels)

    def each_label(self, y: Sequence[Any]) -> Iterable[Any]:
        """Every label that `y` names, as often as it does."""
        return (label for row in y for label in (row if isinstance(row, list) else [row]))

    def count_labels(self, y: Sequence[Any]) -> dict[Any, int]:
        """Counts how often `y` has each of the model's labels, if the task has any."""
        is_labelled = isinstance(self.settings, Labelled)
        return self.label_index.counts(self.each_label(y)) if is_labelled else {}

    def check_eval_labels(self, y: Sequence[Any]) -> None:
        """Reports the labels that the model can never predict."""
        if isinstance(self.settings, Labelled):
            self.label_index.report_unknown(self.each_label(y))

    # The scores.

    @property
    def metric_names(self) -> tuple[str, ...]:
        """The task's official metric comes first."""
        return ()

    def metrics_for(self, examples: ExampleColumns) -> Sequence[str]:
        """The metrics that these examples give. A reranker goes by those of ranking."""
        is_ranked = ranking.rankable(*self.queries_and_gains(examples))
        return (*(ranking.NAMES if is_ranked else ()), *self.metric_names)

    def score(self, examples: ExampleColumns, predictions: Sequence[Prediction]) -> dict[str, Any]:
        """The metrics beside the loss and the items' accuracy, which need the logits."""
        return {}

    def baselines(
        self, examples: ExampleColumns, predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        """Returns further keys for metrics.json, with the scores of what needs no training."""
        return {}

    def chance_scores(self, examples: ExampleColumns) -> dict[str, float]:
        """Returns the scores of guessing without reading the inputs."""
        return {}

    def relevance(self, y: Sequence[Any]) -> list[float]:
        """Returns each pair's gain in a ranking, or nothing if the task cannot be a reranker."""
        return []

    def queries_and_gains(self, examples: ExampleColumns) -> tuple[Sequence[str], list[float]]:
        """Returns each row's query and relevance, or nothing."""
        gains = self.relevance(examples.y or []) if "text_pair" in examples.x else []
        return examples.x["text"] if gains else [], gains

    @staticmethod
    def score_file(
        examples: Sequence[Example],
        file: InputFile,
        gold: InputFile | None,
        columns: ColumnMapping,
    ) -> dict[str, Any]:
        """Scores another system's predictions in `file`. `gold` is where the examples came from."""
        raise InputError("this task has no predictions file to score. Give --model.")

    # What a report shows beside the scores.

    def mistake(self, x: Mapping[str, Any], y: Any, prediction: Prediction) -> Mistake | None:
        """Describes a wrong prediction, or returns None for a right one."""
        raise InputError("this task has no labels, so it has no mistakes to list.")

    def each_label_pair(
        self, examples: ExampleColumns, predictions: Sequence[Prediction]
    ) -> Iterable[tuple[str, str]]:
        """The true and the predicted label of each item, for a confusion matrix."""
        return []

    def calibration_data(
        self, examples: ExampleColumns, predictions: Sequence[Prediction]
    ) -> CalibrationData | None:
        """Returns the data for a reliability diagram."""
        return None

    def reports(self, ids: Sequence[str], predictions: Sequence[Prediction]) -> dict[str, Any]:
        """The JSON files that a benchmark's own scorer expects, by their names."""
        return {}

    # One model beside another, or beside its export.

    def predict_with(self, export: BatchPredictor, x: dict[str, list[Any]]) -> list[Prediction]:
        """The predictions that `score` needs, from something that offers only a signature."""
        return export(x)

    def decision(self, prediction: Prediction) -> Any:
        """The part of a prediction that is chosen, without the scores behind it."""
        raise NotImplementedError

    def decisions(
        self, examples: ExampleColumns, predictions: Sequence[Prediction]
    ) -> Iterable[Any]:
        """Returns what two models are compared by, row for row."""
        return map(self.decision, predictions)

    def agreement(
        self, predictions: Sequence[Prediction], others: Sequence[Prediction]
    ) -> dict[str, float]:
        """Measures how alike two models predict for the same examples."""
        pairs = zip(predictions, others, strict=True)
        are_equal = [self.decision(first) == self.decision(second) for first, second in pairs]
        return {"equal answers": float(np.mean(are_equal))}
