"""Writes all predictions into one file, which appears once it is whole, or to standard output."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from keras_bert_zoo import progress
from keras_bert_zoo.errors import require
from keras_bert_zoo.files import atomic, tfrecords, urls
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.prediction.batch.inputs import Layout, divided
from keras_bert_zoo.prediction.batch.scorer import Group, Scorer, Tally
from keras_bert_zoo.prediction.writers import example_records, input_columns, npy, row_files
from keras_bert_zoo.prediction.writers.row_files import Cells
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.commands import PredictOptions

_BINARY = (".parquet", ".npy")


def check_name(output_file: str) -> None:
    """Checks the output's name, before the model is loaded."""
    require(not urls.is_folder(output_file), f"{output_file}: is a folder. Name a file to write.")
    if not (output_file.lower().endswith(_BINARY) or tfrecords.NAME.fullmatch(output_file)):
        row_files.check_name(output_file)


def _binary_writer(output_file: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    if urls.is_url(output_file):
        parent, _, name = output_file.rpartition("/")
        return atomic.spooled(Folder.at(parent).delivered(name))
    return atomic.binary_writer(Path(output_file).expanduser())


@contextlib.contextmanager
def _row_writer(output_file: str | None, suffix: str) -> Iterator[row_files.Write]:
    if output_file and urls.is_url(output_file):
        with (
            _binary_writer(output_file) as spool,
            atomic.as_text(spool) as stream,
            row_files.rows_to(stream, suffix) as write_row,
        ):
            yield write_row
    else:
        with row_files.row_writer(Path(output_file).expanduser() if output_file else None) as write:
            yield write


def write(
    scorer: Scorer,
    files: Sequence[InputFile],
    options: PredictOptions,
    kept_groups: list[Group] | None = None,
) -> None:
    """Adds the groups to `kept_groups`, if that is given."""
    output_file, output = options.output_file, options.output
    suffix = Path(output_file or "").suffix.lower()
    if suffix == ".npy":
        require(
            scorer.predictor.runtime.task_name == "embedding" and not output.keep_columns,
            f"{output_file}: this format is for embeddings alone. End the name in .parquet, .jsonl "
            "or .csv.",
        )
    with_schema = suffix == ".parquet" or bool(output.keep_columns)
    surveys = [scorer.inputs.survey(file, with_schema) for file in files]
    layout, tally = Layout.of(surveys, options), Tally()

    def groups() -> Iterator[Group]:
        with progress.bar("Predicting", layout.records, unit="rows") as bar:
            for group in scorer.groups(divided(surveys, 1)[0], layout, tally, bar.update):
                if kept_groups is not None:
                    kept_groups.append(group)
                yield group
        tally.check(tally.rows, output.max_error_share)

    def rows(cells_of: Callable[[Example], Cells]) -> Iterator[tuple[Prediction, Cells]]:
        for example, row in (pair for group in groups() for pair in zip(*group, strict=True)):
            yield scorer.predictor.public(row), scorer.kept(cells_of(example), layout)

    if output_file and suffix == ".parquet":
        with _binary_writer(output_file) as stream, scorer.parquet_writer(stream, layout) as writer:
            for group in groups():
                writer.add(*group)
    elif output_file and suffix == ".npy":
        vectors = (row.get("embedding") for group in groups() for row in group.predictions)
        with _binary_writer(output_file) as stream:
            npy.write(vectors, len(scorer.sample(layout).get("embedding", ())), stream)
    elif output_file and tfrecords.NAME.fullmatch(output_file):
        with (
            _binary_writer(output_file) as stream,
            example_records.rows_to(stream, suffix == ".gz") as write_example,
        ):
            for row, cells in rows(input_columns.cells_of):
                write_example(row_files.inputs_beside(row, cells) | row)
    else:
        with _row_writer(output_file, suffix) as write_row:
            for row, cells in rows(input_columns.cells_as_text):
                write_row(row, cells)
    tally.report(output_file)
