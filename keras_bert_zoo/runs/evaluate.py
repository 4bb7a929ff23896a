"""`bert-zoo evaluate`: scores a model, an ensemble, or a file of predictions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo.data import examples
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.errors import located, require
from keras_bert_zoo.files import atomic
from keras_bert_zoo.runs import inputs
from keras_bert_zoo.runs.folder import MANIFEST, METRICS
from keras_bert_zoo.runs.options import DataOptions, ModelOptions
from keras_bert_zoo.settings import FORMAT_VERSION
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.base import Row
from keras_bert_zoo.tasks.ensemble import Ensemble
from keras_bert_zoo.tasks.inference import Inference


class Evaluation(NamedTuple):
    metrics: dict[str, Any]  # metrics.json
    rows: list[Row]  # of the first set
    reports: dict[str, Any]

    def write(self, folder: Path) -> None:
        with atomic.staged_files(folder) as scratch:
            for name, content in ({METRICS: self.metrics} | self.reports).items():
                atomic.write_json(scratch / name, content)


def load_models(options: ModelOptions, data: DataOptions) -> Inference:
    require(options.sources, "give --model.")
    task = inputs.task_name(options.task, data)
    members = [
        loading.load_trained(source, task, options.revision, **options.overrides)
        for source in options.sources
    ]
    return Ensemble(members).inference


def ids_of(found: Sequence[Example]) -> list[str]:
    """The examples' own ids if each has a distinct one, and otherwise their numbers from 0."""
    ids = [example.id for example in found if example.id]
    return ids if len(set(ids)) == len(found) else [str(index) for index in range(len(found))]


def score_sets(
    inference: Inference, sets: Mapping[str, list[Example]], batch_size: int
) -> Evaluation:
    task, results = inference.lead, {}
    for name, found in sets.items():
        x, y = examples.unzip(found)
        with located(name):
            results[name] = inference.evaluate(
                x, y if task.needs_answers else None, batch_size=batch_size, verbose=True
            )
    (first, (scores, rows)), *others = results.items()
    metrics = {"format_version": FORMAT_VERSION} | scores
    if others:
        metrics["splits"] = {name: result[0] for name, result in others}
    return Evaluation(metrics, rows, task.reports(ids_of(sets[first]), rows))


def evaluate(
    model: ModelOptions,
    data: DataOptions,
    output_dir: Path | None = None,
    predictions_file: Path | None = None,
    batch_size: int = 64,
) -> dict[str, Any]:
    require(data.eval_file or data.dataset, "give --eval_file or --dataset.")
    if output_dir:
        require(
            not (output_dir / MANIFEST).exists(),
            f"{output_dir}: is a run folder, whose {METRICS} would be lost. Choose another.",
        )
        atomic.make_folder(output_dir)
    if predictions_file:
        name = inputs.task_name(model.task, data)
        require(name and not model.sources, "--predictions_file goes with --task, and no --model.")
        task = loading.task_class(str(name))
        found = [e for part in inputs.eval_sets(task, data, data.columns).values() for e in part]
        scores = {"examples": len(found)} | task.score_file(found, predictions_file)
        evaluation = Evaluation({"format_version": FORMAT_VERSION} | scores, [], {})
    else:
        inference = load_models(model, data)
        columns = inputs.columns(data, inference.lead.settings.expected_columns())
        sets = inputs.eval_sets(type(inference.lead), data, columns)
        evaluation = score_sets(inference, sets, batch_size)
    if output_dir:
        evaluation.write(output_dir)
    return evaluation.metrics
