"""Scores a model or an export on sets of examples, for metrics.json."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.errors import located, require
from keras_bert_zoo.files import atomic
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.inference.scoring import ScoringInference
from keras_bert_zoo.metrics import ranking
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.prediction.runtimes.keras_model import KerasRuntime
from keras_bert_zoo.readers.examples import Example, ids_of, unzip
from keras_bert_zoo.readers.sets import DataSource, reader_for
from keras_bert_zoo.runs import search_sets
from keras_bert_zoo.runs.folder import METRICS
from keras_bert_zoo.specs.tasks import RERANKING
from keras_bert_zoo.specs.versions import FORMAT_VERSION


class Evaluation(NamedTuple):
    metrics: dict[str, Any]  # metrics.json
    predictions: Sequence[Prediction]  # of the first set
    reports: dict[str, Any]

    @classmethod
    def of(
        cls,
        scores: Mapping[str, Any],
        predictions: Sequence[Prediction] = (),
        reports: Mapping[str, Any] = {},
    ) -> "Evaluation":
        return cls({"format_version": FORMAT_VERSION, **scores}, predictions, dict(reports))

    def write(self, folder: Path) -> None:
        for name, content in ({METRICS: _labels_last(self.metrics)} | self.reports).items():
            atomic.write_json(folder / name, content)


def _labels_last(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Plain scores first, and the table of labels, which can run to pages, at the end."""
    names = sorted(scores, key=lambda name: (name == "per_label", isinstance(scores[name], dict)))
    return {
        name: _labels_last(scores[name]) if name in ("baseline", "before") else scores[name]
        for name in names
    }


Result = tuple[dict[str, Any], Sequence[Prediction]]  # one set's scores and predictions


def can_be_scored(examples: Sequence[Example]) -> bool:
    """Whether predictions alone can score them, as they must for an export."""
    return examples[0].y is not None or "text_pair" in examples[0].x


def eval_sets(
    predictor: Predictor, source: DataSource, task_flag: str | None, **columns: Any
) -> dict[str, Sequence[Example]]:
    """Reads the sets that a command's flags name. `columns` change the way they are read."""
    task = RERANKING if task_flag == RERANKING else predictor.task_name
    mapping = dataclasses.replace(predictor.columns(source.data, task), **columns)
    sets = source.eval_sets(reader_for(task), mapping)
    return {name: search_sets.as_scored(task, rows) for name, rows in sets.items()}


def score_predictions(
    evaluator: Evaluator, examples: Sequence[Example], predictions: Sequence[Prediction]
) -> dict[str, Any]:
    """There is no loss among these scores, since a signature gives no logits."""
    columns = ExampleColumns.of(*unzip(examples))
    evaluator.check_eval_labels(columns.y or [])
    return {"examples": len(examples)} | evaluator.score(columns, predictions)


def score_examples(
    inference: ScoringInference, examples: Sequence[Example], batch_size: int, verbose: bool = False
) -> Result:
    return inference.evaluate(*unzip(examples), batch_size=batch_size, verbose=verbose)


def score_set(predictor: Predictor, examples: Sequence[Example], batch_size: int) -> Result:
    if isinstance(predictor.runtime, KerasRuntime):
        require(
            predictor.runtime.precision == "float32" or can_be_scored(examples),
            f"{predictor.task_name} is scored in float32 only. `export --eval_file` compares a "
            "lower precision with it.",
        )
        return score_examples(predictor.runtime.inference, examples, batch_size, verbose=True)
    require(
        can_be_scored(examples),
        f"a {predictor.task_name} export has no labels to be scored against. `export --eval_file` "
        "compares one with its model.",
    )
    predictions = predictor.predictions_to_score(examples, batch_size)
    return score_predictions(predictor.evaluator, examples, predictions), predictions


def score_sets(
    predictor: Predictor,
    sets: Mapping[str, Sequence[Example]],
    batch_size: int,
    known: Mapping[str, Result] | None = None,
) -> Evaluation:
    """The first set's scores, with the others' under `splits`. `known` results are not repeated."""
    results = {}
    for name, examples in sets.items():
        with located(name):
            results[name] = (known or {}).get(name) or score_set(predictor, examples, batch_size)
    if not results:
        return Evaluation.of({})
    (first, (scores, predictions)), *others = results.items()
    splits = {"splits": {name: result[0] for name, result in others}} if others else {}
    evaluator, baselines = predictor.evaluator, {}
    if any(name in scores for name in ranking.NAMES):
        baselines = evaluator.baselines(ExampleColumns(*unzip(sets[first])), predictions)
    reports = evaluator.reports(ids_of(sets[first]), predictions)
    return Evaluation.of(scores | baselines | splits, predictions, reports)
