"""`bert-zoo predict`: an answer for each input row, streamed."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo.data import benchmarks, examples
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files import atomic
from keras_bert_zoo.runs import evaluate, inputs, outputs
from keras_bert_zoo.runs.leave import Leave
from keras_bert_zoo.runs.options import DataOptions, ModelOptions
from keras_bert_zoo.serving import client
from keras_bert_zoo.tasks.base import Row
from keras_bert_zoo.tasks.inference import Inference
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.training import progress

_BATCHES_SORTED_TOGETHER = 16


class Predictor(NamedTuple):
    task: type[Task]
    columns: dict[str, str]
    answer: Callable[[dict[str, list[Any]]], list[Row]]

    @classmethod
    def of(cls, inference: Inference) -> "Predictor":
        return cls(
            type(inference.lead), inference.lead.settings.expected_columns(), inference.answer
        )

    def rows(self, found: Iterable[Example], batch_size: int) -> Iterator[Row]:
        """In the examples' order. Rows of like length share a batch, since attention is padded."""
        remaining = iter(found)
        with progress.bar("Predicting") as bar:
            while group := examples.take(remaining, batch_size * _BATCHES_SORTED_TOGETHER):
                sizes = [sum(map(len, example.x.values())) for example in group]
                order = sorted(range(len(group)), key=sizes.__getitem__)
                answered: dict[int, Row] = {}
                for start in range(0, len(order), batch_size):
                    batch = order[start : start + batch_size]
                    rows = self.answer(examples.unzip([group[index] for index in batch])[0])
                    answered.update(zip(batch, rows, strict=True))
                    bar.update(len(batch))
                yield from (answered[index] for index in range(len(group)))


def load_predictor(model: ModelOptions, data: DataOptions) -> Predictor:
    if len(model.sources) == 1 and client.find_version(Path(model.source)):
        require(not model.overrides, f"an export's {', '.join(model.overrides)} cannot be changed.")
        export = client.LocalExport(Path(model.source))
        require(
            model.task in (None, export.task.task_name), f"{model.source}: is not {model.task}."
        )
        return Predictor(export.task, export.columns, export.answer)
    return Predictor.of(evaluate.load_models(model, data))


def _given_cells(example: Example) -> outputs.Cells:
    if example.row:
        return example.row.written
    inputs = [(name, x) for name, x in example.x.items() if name not in ("before", "after")]
    return [("id", example.id)] * bool(example.id) + inputs


def predict(
    model: ModelOptions,
    data: DataOptions,
    leave: Leave,
    output_file: Path | None = None,
    output_dir: Path | None = None,
    batch_size: int = 64,
) -> None:
    """`output_dir` gets the files that the task's or the dataset's leaderboard expects."""
    if not data.input_file:
        require(data.dataset and output_dir, "give --input_file, or --dataset and --output_dir.")
        assert output_dir is not None
        leave.check_reports(output_dir, submission_names(data))
        with leave.reports(output_dir) as scratch:
            write_submission(load_predictor(model, data), data, scratch, batch_size)
        return

    leave.spare_inputs(output_file or "/dev/stdout")
    with outputs.row_writer(output_file) as write:
        predictor = load_predictor(model, data)
        columns = inputs.columns(data, predictor.columns)
        found: Iterable[Example] = examples.stream(
            predictor.task.reader, data.input_file, columns, False
        )
        if output_dir:  # whose files hold every row, so nothing is saved by streaming
            found = kept = list(found)
        rows, count, cut = [], 0, 0
        found, again = itertools.tee(found)
        for row, example in zip(predictor.rows(found, batch_size), again, strict=True):
            write(predictor.task.public(row), _given_cells(example))
            count, cut = count + 1, cut + row["truncated"]
            rows += [row] if output_dir else []
    if cut:
        log.warning("%s of %s rows were cut at the length limit.", f"{cut:,}", f"{count:,}")
    if output_file:
        log.info("Wrote %s rows to %s.", f"{count:,}", output_file)
    if output_dir:
        with leave.reports(output_dir) as scratch:
            for name, content in predictor.task.reports(evaluate.ids_of(kept), rows).items():
                atomic.write_json(scratch / name, content)


def submission_names(data: DataOptions) -> list[str]:
    benchmark = benchmarks.find(str(data.dataset))
    splits = benchmark.submitted_splits()
    return [
        name for split in splits for name in (f"{split}.jsonl", *benchmark.submission(split, []))
    ]


def write_submission(
    predictor: Predictor, data: DataOptions, folder: Path, batch_size: int
) -> None:
    benchmark = benchmarks.find(str(data.dataset))
    for split in benchmark.submitted_splits():
        found = benchmark.read(split, data.data_dir, labelled=False)
        rows = list(predictor.rows(found, batch_size))
        with outputs.row_writer(folder / f"{split}.jsonl") as write:
            for row in rows:
                write(predictor.task.public(row))
        for name, text in benchmark.submission(split, rows).items():
            atomic.write_text(folder / name, text)
        for name, content in predictor.task.reports(evaluate.ids_of(found), rows).items():
            atomic.write_json(folder / name, content)
