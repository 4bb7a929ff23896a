"""`bert-zoo evaluate`: scores a model, an ensemble, an export, or a file of predictions."""

import functools
import heapq
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import located, require
from keras_bert_zoo.files import atomic
from keras_bert_zoo.files.inputs import input_files
from keras_bert_zoo.inference.answers import Answer
from keras_bert_zoo.inference.ensemble import Ensemble
from keras_bert_zoo.inference.scoring import ScoringInference
from keras_bert_zoo.pretraining import record_sets
from keras_bert_zoo.pretraining.record_sets import RecordSet
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.runs import exported, outputs
from keras_bert_zoo.runs.folder import MANIFEST, METRICS
from keras_bert_zoo.runs.leave import Leave
from keras_bert_zoo.serving.client import LocalExport
from keras_bert_zoo.specs.commands import EvaluateOptions
from keras_bert_zoo.specs.options import Columns, DataOptions, ModelOptions
from keras_bert_zoo.specs.versions import FORMAT_VERSION
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.pretrainer import Pretrainer
from keras_bert_zoo.tasks.task import Task


class Evaluation(NamedTuple):
    metrics: dict[str, Any]  # metrics.json
    rows: Sequence[Answer]  # of the first set
    reports: dict[str, Any]

    @classmethod
    def of(cls, scores: Mapping[str, Any], *others: Any) -> "Evaluation":
        return cls({"format_version": FORMAT_VERSION, **scores}, *others or ([], {}))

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


def load_models(options: ModelOptions, source: DataSource) -> ScoringInference:
    task = source.task_name(options.task)
    names, how = options.sources or [options.source], (task, options.revision)
    members = [loading.load_trained(name, *how, **options.overrides) for name in names]
    return Ensemble(members).inference


def trained_columns(data: DataOptions, task: str, settings: Mapping[str, Any]) -> Columns:
    """Those that a model with these settings looks for."""
    data.check_for(task)
    return data.columns(
        remembered=settings["columns"],
        needs_pair=settings.get("pairs", False),
        known_labels=tuple(settings.get("labels", ())),
    )


Result = tuple[dict[str, Any], Sequence[Answer]]  # one set's scores, and each example's outputs


def score(
    inference: ScoringInference, found: Sequence[Example], batch_size: int, verbose: bool = False
) -> Result:
    return inference.evaluate(*examples.unzip(found), batch_size=batch_size, verbose=verbose)


def score_sets(
    inference: ScoringInference,
    sets: Mapping[str, Sequence[Example]],
    batch_size: int,
    known: Mapping[str, Result] | None = None,
) -> Evaluation:
    results = {}
    for name, found in sets.items():
        with located(name):
            results[name] = (known or {}).get(name) or score(inference, found, batch_size, True)
    return _gathered(inference.lead, sets, results) if sets else Evaluation.of({})


def _gathered(
    task: Task, sets: Mapping[str, Sequence[Example]], results: Mapping[str, Result]
) -> Evaluation:
    (first, (scores, rows)), *others = results.items()
    splits = {"splits": {name: result[0] for name, result in others}} if others else {}
    return Evaluation.of(scores | splits, rows, task.reports(examples.ids_of(sets[first]), rows))


def _score_export(
    task: Task, export: LocalExport, sets: Mapping[str, Sequence[Example]], batch_size: int
) -> Evaluation:
    results = {}
    for name, found in sets.items():
        require(
            exported.has_scores(task, found),
            f"{export.version}: a {task.task_name} export has no right answers to be scored by. "
            "`export --eval_file` compares one with its model.",
        )
        with located(name):
            rows = exported.ask(task, export.answer, found, batch_size)
            results[name] = exported.score(task, found, rows), rows
    return _gathered(task, sets, results)


def _score_answers(options: EvaluateOptions, source: DataSource) -> Evaluation:
    if export := exported.find(options.model, source):
        task = export.task.without_weights(export.settings)
        score_all = functools.partial(_score_export, task, export)
    else:
        inference = load_models(options.model, source)
        task, score_all = inference.lead, functools.partial(score_sets, inference)
    columns = trained_columns(options.data, task.task_name, vars(task.settings))
    sets = source.eval_sets(type(task).reader, columns)
    evaluation = score_all(sets, options.eval_batch_size)
    if options.mistakes_file:
        mistakes = _mistakes(task, next(iter(sets.values())), evaluation.rows)
        with outputs.row_writer(options.mistakes_file) as write:
            for mistake in heapq.nlargest(
                options.max_mistakes, mistakes, lambda m: m["confidence"]
            ):
                write(mistake)
    return evaluation


def _score_records(model: ModelOptions, found: RecordSet, batch_size: int) -> Evaluation:
    checkpoint = loading.read_checkpoint(model.source, model.revision)
    require(
        checkpoint.task == Pretrainer.task_name,
        f"{model.source}: has no pre-training head, so it cannot be scored on records.",
    )
    overrides = dict(model.overrides)
    if not found.shape.has_pairs and not checkpoint.config.causal:
        overrides["objective"] = "mlm"
    pretrainer = Pretrainer.from_checkpoint(checkpoint, **overrides)
    scores = pretrainer.evaluate(found, batch_size=batch_size, return_dict=True)
    return Evaluation.of(scores)


def _mistakes(
    task: Task, found: Sequence[Example], rows: Sequence[Answer]
) -> Iterator[dict[str, Any]]:
    require(rows, f"{task.task_name} has no right answers to miss.")
    verdicts = ((e, task.mistake(e.x, e.y, row)) for e, row in zip(found, rows, strict=True))
    return ({"where": e.where, **e.x, **mistake._asdict()} for e, mistake in verdicts if mistake)


def _score_predictions(model: ModelOptions, source: DataSource, predicted: str) -> Evaluation:
    name, data = source.task_name(model.task), source.data
    require(name and not model.sources, "--predictions_file goes with --task, and no --model.")
    task = loading.task_class(str(name))
    require(task.score_file, f"{name} has no predictions file to score. Give --model.")
    data.check_for(task.task_name)
    found = arrays.flatten(source.eval_sets(task.reader, data.columns()).values())
    file, *others = input_files(predicted, data.encoding)
    require(not others, "--predictions_file takes one file.")
    gold = input_files(data.eval_file, data.encoding)[0] if data.eval_file else None
    scores = task.score_file(found, file, gold, data.columns())
    return Evaluation.of({"examples": len(found)} | scores)


def evaluate(options: EvaluateOptions) -> dict[str, Any]:
    model, data, output_dir = options.model, options.data, options.output_dir
    require(data.eval_file or data.dataset, "give --eval_file or --dataset.")
    leave, source = Leave.of(options), DataSource(data)
    if output_dir:
        require(
            not (output_dir / MANIFEST).exists(),
            f"{output_dir}: is a run folder, whose {METRICS} would be lost. Choose another.",
        )
        atomic.make_folder(output_dir)
        leave.check_reports(output_dir, [METRICS])
    leave.spare_inputs(options.mistakes_file)
    are_records = data.eval_file and record_sets.are_records(data.eval_file)
    has_answers = not (options.predictions_file or are_records)
    require(has_answers or not options.mistakes_file, "--mistakes_file needs a model and labels.")
    if are_records:
        evaluation = _score_records(model, RecordSet(str(data.eval_file)), options.eval_batch_size)
    elif options.predictions_file:
        evaluation = _score_predictions(model, source, options.predictions_file)
    else:
        evaluation = _score_answers(options, source)
    if output_dir:
        with leave.reports(output_dir) as scratch:
            evaluation.write(scratch)
    return evaluation.metrics
