"""`bert-zoo evaluate`: scores a model, an ensemble, or a file of predictions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo import storage
from keras_bert_zoo.data import examples
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.errors import located, require
from keras_bert_zoo.files import atomic
from keras_bert_zoo.files.plain import InputFile
from keras_bert_zoo.pretraining import record_sets
from keras_bert_zoo.pretraining.record_sets import RecordSet
from keras_bert_zoo.runs import inputs, outputs
from keras_bert_zoo.runs.folder import MANIFEST, METRICS
from keras_bert_zoo.runs.leave import Leave
from keras_bert_zoo.runs.options import DataOptions, ModelOptions
from keras_bert_zoo.settings import FORMAT_VERSION
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.base import Row
from keras_bert_zoo.tasks.ensemble import Ensemble
from keras_bert_zoo.tasks.inference import Inference
from keras_bert_zoo.tasks.pretrainer import Pretrainer
from keras_bert_zoo.tasks.task import Task


class Evaluation(NamedTuple):
    metrics: dict[str, Any]  # metrics.json
    rows: list[Row]  # of the first set
    reports: dict[str, Any]

    def write(self, folder: Path) -> None:
        for name, content in ({METRICS: self.metrics} | self.reports).items():
            atomic.write_json(folder / name, content)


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


Result = tuple[dict[str, Any], list[Row]]  # of one set: its scores, and each example's outputs


def score(
    inference: Inference, found: Sequence[Example], batch_size: int, verbose: bool = False
) -> Result:
    x, y = examples.unzip(found)
    y_or_none = y if inference.lead.needs_answers else None
    return inference.evaluate(x, y_or_none, batch_size=batch_size, verbose=verbose)


def score_sets(
    inference: Inference,
    sets: Mapping[str, list[Example]],
    batch_size: int,
    known: Mapping[str, Result] | None = None,
) -> Evaluation:
    task, results = inference.lead, {}
    for name, found in sets.items():
        with located(name):
            results[name] = (known or {}).get(name) or score(inference, found, batch_size, True)
    (first, (scores, rows)), *others = results.items()
    metrics = {"format_version": FORMAT_VERSION} | scores
    if others:
        metrics["splits"] = {name: result[0] for name, result in others}
    return Evaluation(metrics, rows, task.reports(ids_of(sets[first]), rows))


def _score_records(model: ModelOptions, found: RecordSet, batch_size: int) -> Evaluation:
    checkpoint = loading.read_checkpoint(model.source, model.revision)
    require(
        checkpoint.task == Pretrainer.task_name,
        f"{model.source}: has no pre-training head, so it cannot be scored on records.",
    )
    overrides = dict(model.overrides)
    if not found.layout.has_pairs and not checkpoint.config.causal:
        overrides["objective"] = "mlm"
    pretrainer = Pretrainer.from_checkpoint(checkpoint, **overrides)
    scores = pretrainer.evaluate(found, batch_size=batch_size, return_dict=True)
    return Evaluation({"format_version": FORMAT_VERSION} | scores, [], {})


def _mistakes(task: Task, found: Sequence[Example], rows: Sequence[Row]) -> list[dict[str, Any]]:
    """The most confident first."""
    require(rows, f"{task.task_name} has no right answers to miss.")
    verdicts = ((e, task.mistake(e.x, e.y, row)) for e, row in zip(found, rows, strict=True))
    listed = [{"where": e.where, **e.x, **mistake._asdict()} for e, mistake in verdicts if mistake]
    return sorted(listed, key=lambda row: -row["confidence"])


def _predicted_and_gold(predicted: str, data: DataOptions) -> tuple[InputFile, InputFile | None]:
    encoding = data.columns.encoding
    (file, *others), gold = storage.input_files(predicted, encoding), data.eval_file
    require(not others, "--predictions_file takes one file.")
    return file, storage.input_files(gold, encoding)[0] if gold else None


def evaluate(
    model: ModelOptions,
    data: DataOptions,
    leave: Leave,
    output_dir: Path | None = None,
    predictions_file: str | None = None,
    batch_size: int = 64,
    mistakes_file: Path | None = None,
    most_mistakes: int = 100,
) -> dict[str, Any]:
    require(data.eval_file or data.dataset, "give --eval_file or --dataset.")
    if output_dir:
        require(
            not (output_dir / MANIFEST).exists(),
            f"{output_dir}: is a run folder, whose {METRICS} would be lost. Choose another.",
        )
        atomic.make_folder(output_dir)
        leave.check_reports(output_dir, [METRICS])
    leave.spare_inputs(mistakes_file)
    are_records = bool(data.eval_file) and record_sets.are_records(str(data.eval_file))
    require(
        not mistakes_file or not (predictions_file or are_records),
        "--mistakes_file goes with --model and labelled examples.",
    )
    if are_records:
        evaluation = _score_records(model, RecordSet(str(data.eval_file)), batch_size)
    elif predictions_file:
        name = inputs.task_name(model.task, data)
        require(name and not model.sources, "--predictions_file goes with --task, and no --model.")
        task = loading.task_class(str(name))
        found = [e for part in inputs.eval_sets(task, data, data.columns).values() for e in part]
        files = _predicted_and_gold(predictions_file, data)
        scores = {"examples": len(found)} | task.score_file(found, *files, data.columns)
        evaluation = Evaluation({"format_version": FORMAT_VERSION} | scores, [], {})
    else:
        inference = load_models(model, data)
        columns = inputs.columns(data, inference.lead.settings.expected_columns())
        sets = inputs.eval_sets(type(inference.lead), data, columns)
        evaluation = score_sets(inference, sets, batch_size)
        if mistakes_file:
            mistakes = _mistakes(inference.lead, next(iter(sets.values())), evaluation.rows)
            with outputs.row_writer(mistakes_file) as write:
                for mistake in mistakes[:most_mistakes]:
                    write(mistake)
    if output_dir:
        with leave.reports(output_dir) as scratch:
            evaluation.write(scratch)
    return evaluation.metrics
