"""`bert-zoo predict`: an answer for each input row, streamed."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.files import atomic, bars
from keras_bert_zoo.inference.answers import Answer, Answering
from keras_bert_zoo.inference.respond import Inference
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.runs import evaluate, exported, outputs, vectors
from keras_bert_zoo.runs.leave import Leave
from keras_bert_zoo.specs.commands import PredictOptions
from keras_bert_zoo.specs.options import ModelOptions
from keras_bert_zoo.tasks.task import Task

_BATCHES_SORTED_TOGETHER = 16


class Predictor(NamedTuple):
    task: type[Task]
    settings: dict[str, Any]
    answer: Answering

    @classmethod
    def of(cls, inference: Inference) -> "Predictor":
        return cls(type(inference.lead), vars(inference.lead.settings), inference.answer)

    def rows(self, found: Iterable[Example], batch_size: int) -> Iterator[Answer]:
        """In the examples' order. Rows of like length share a batch, since attention is padded."""
        remaining = iter(found)
        with bars.bar("Predicting") as bar:
            while group := examples.take(remaining, batch_size * _BATCHES_SORTED_TOGETHER):
                sizes = [sum(map(len, example.x.values())) for example in group]
                order = sorted(range(len(group)), key=sizes.__getitem__)
                answered: dict[int, Answer] = {}
                for start in range(0, len(order), batch_size):
                    batch = order[start : start + batch_size]
                    rows = self.answer(examples.unzip([group[index] for index in batch])[0])
                    answered.update(zip(batch, rows, strict=True))
                    bar.update(len(batch))
                yield from (answered[index] for index in range(len(group)))

    def write_reports(self, folder: Path, found: Sequence[Example], rows: Sequence[Answer]) -> None:
        for name, content in self.task.reports(examples.ids_of(found), rows).items():
            atomic.write_json(folder / name, content)

    def write_submission(self, source: DataSource, folder: Path, batch_size: int) -> None:
        assert source.benchmark
        for split, found in source.submitted():
            rows = list(self.rows(found, batch_size))
            with outputs.row_writer(folder / f"{split}.jsonl") as write:
                for row in rows:
                    write(self.task.public(row))
            for name, text in source.benchmark.submission(split, rows).items():
                atomic.write_text(folder / name, text)
            self.write_reports(folder, found, rows)


def load_predictor(model: ModelOptions, source: DataSource) -> Predictor:
    if export := exported.find(model, source):
        return Predictor(export.task, export.settings, export.answer)
    return Predictor.of(evaluate.load_models(model, source))


def _given_cells(example: Example) -> outputs.Cells:
    if example.row:
        return example.row.written
    inputs = [(name, x) for name, x in example.x.items() if name not in ("before", "after")]
    return [("id", example.id)] * bool(example.id) + inputs


def _answered(
    predictor: Predictor, source: DataSource, batch_size: int, cut: collections.Counter[bool]
) -> Iterator[tuple[Example, Answer]]:
    columns = evaluate.trained_columns(source.data, predictor.task.task_name, predictor.settings)
    found, again = itertools.tee(source.inputs(predictor.task.reader, columns))
    for row, example in zip(predictor.rows(found, batch_size), again, strict=True):
        cut[row["truncated"]] += 1
        yield example, row


def predict(options: PredictOptions) -> None:
    output_file, output_dir = options.output_file, options.output_dir
    batch_size = options.eval_batch_size
    leave, source = Leave.of(options), DataSource(options.data)
    if source.benchmark and not options.data.input_file:
        if not output_dir:
            raise InputError("give --input_file, or --dataset and --output_dir.")
        leave.check_reports(output_dir, source.submission_names(options.model.task))
        with leave.reports(output_dir) as scratch:
            load_predictor(options.model, source).write_submission(source, scratch, batch_size)
        return

    leave.spare_inputs(output_file or "/dev/stdout")
    counts = collections.Counter[bool]()  # of rows, by whether they were cut
    if output_file and (write_all := vectors.WRITERS.get(output_file.suffix.lower())):
        require(not output_file.is_dir(), f"{output_file}: is a folder. Name a file to write.")
        with atomic.staged_files(output_file.resolve().parent) as scratch:
            predictor = load_predictor(options.model, source)
            require(
                predictor.task.raw_output == "embedding",
                f"{output_file}: this format is for embeddings. End the name in .jsonl or .csv.",
            )
            answered = _answered(predictor, source, batch_size, counts)
            write_all(answered, scratch / output_file.resolve().name)
    else:
        found, rows = [], []
        with outputs.row_writer(output_file) as write:
            predictor = load_predictor(options.model, source)
            for example, row in _answered(predictor, source, batch_size, counts):
                write(predictor.task.public(row), _given_cells(example))
                if output_dir:  # whose files hold every row
                    found.append(example)
                    rows.append(row)
        if output_dir:
            with leave.reports(output_dir) as scratch:
                predictor.write_reports(scratch, found, rows)
    total = f"{counts.total():,}"
    if counts[True]:
        log.warning("%s of %s rows were cut at the length limit.", f"{counts[True]:,}", total)
    if output_file:
        log.info("Wrote %s rows to %s.", total, output_file)
