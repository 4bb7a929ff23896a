"""Writes rows as JSON Lines, or as CSV or TSV where the file's name asks for that."""

import collections
import contextlib
import csv
import json
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Protocol

from keras_bert_zoo.errors import require
from keras_bert_zoo.files import atomic
from keras_bert_zoo.readers.tables.headers import column_key, distinct_names

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_NOT_TEXT = (".xlsx", ".xls", ".parquet", ".npy", ".gz", ".tfrecord", ".tfrecords")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode

Cells = Sequence[tuple[str, Any]]


class Write(Protocol):
    def __call__(self, prediction: Mapping[str, Any], input_cells: Cells = (), /) -> Any:
        """`input_cells` are the cells of the input row, which come first."""


def by_distinct_names(cells: Cells) -> dict[str, Any]:
    if len(named := dict(cells)) == len(cells):
        return named
    names, values = zip(*cells, strict=True)
    return dict(zip(distinct_names(names), values, strict=True))


def apart_from(taken: Iterable[str], names: Iterable[str], prefix: str = "predicted_") -> list[str]:
    """The names, with a prefix for each that is taken."""
    keys, distinct = set(map(column_key, taken)), []
    for name in names:
        while column_key(name) in keys:
            name = prefix + name
        distinct.append(name)
    return distinct


def check_name(path: object) -> None:
    is_known = not str(path).lower().endswith(_NOT_TEXT)
    require(is_known, f"{path}: this format is not written. End the name in .jsonl, .csv or .tsv.")


def inputs_beside(prediction: Mapping[str, Any], input_cells: Cells) -> dict[str, Any]:
    """Programs read an output by its name, so here it is the input that makes way."""
    inputs = by_distinct_names(input_cells)
    for name in inputs.keys() & {*prediction, "error"}:
        (free,) = apart_from([*inputs, *prediction], [name], "input_")
        inputs = {free if key == name else key: value for key, value in inputs.items()}
    return inputs


def _json_line(prediction: Mapping[str, Any], input_cells: Cells) -> str:
    inputs = inputs_beside(prediction, input_cells)
    try:
        return _encode(inputs | dict(prediction)) + "\n"
    except ValueError:  # JSON has no infinity and no NaN, so an input's become text
        inputs = json.loads(json.dumps(inputs, default=str), parse_constant=str)
        return _encode(inputs | dict(prediction)) + "\n"


@contextlib.contextmanager
def row_writer(path: Path | None, sheet_columns: Sequence[str] = ()) -> Iterator[Write]:
    """Writes rows to a file that appears only once it is whole, or else to standard output.

    A table with `sheet_columns` is for a spreadsheet. It has them even if it has no row, and begins
    with the byte order mark by which Excel tells UTF-8.
    """
    check_name(path)
    with (
        atomic.text_writer(path) if path else contextlib.nullcontext(sys.stdout) as stream,
        rows_to(stream, path.suffix.lower() if path else "", sheet_columns) as write,
    ):
        yield write


@contextlib.contextmanager
def rows_to(stream: IO[str], suffix: str, sheet_columns: Sequence[str] = ()) -> Iterator[Write]:
    """Writes to an open file, in the format that the suffix stands for."""
    if suffix not in _SEPARATORS:
        yield lambda prediction, cells=(): stream.write(_json_line(prediction, cells))
        return
    with tempfile.TemporaryFile("w+") as spool:
        table = _Table(spool)
        table.outputs |= dict.fromkeys(sheet_columns)
        yield table.add
        stream.write("\ufeff" if sheet_columns else "")
        table.write(csv.writer(stream, delimiter=_SEPARATORS[suffix]))


class _Table:
    """The rows wait on disk, since the last one may still bring a new column."""

    def __init__(self, spool: IO[str]) -> None:
        self.spool = spool
        self.inputs: dict[tuple[str, int], int] = {}  # a name and its repetition -> its place
        self.outputs: dict[str, None] = {}

    def add(self, prediction: Mapping[str, Any], input_cells: Cells = ()) -> None:
        seen, cells = collections.Counter[str](), []
        for name, value in input_cells:
            seen[name] += 1
            place = self.inputs.setdefault((name, seen[name]), len(self.inputs))
            cells.append((place, _cell(value)))
        self.outputs |= dict.fromkeys(prediction)
        self.spool.write(
            json.dumps([*cells, *((n, _cell(v)) for n, v in prediction.items())]) + "\n"
        )

    def write(self, writer: Any) -> None:
        """An output that an input column is named like becomes `predicted_...`."""
        header = [name for name, _ in self.inputs]
        header += apart_from(header, self.outputs)
        writer.writerows([map(_cell, header)] if header else [])
        self.spool.seek(0)
        for cells in map(dict, map(json.loads, self.spool)):
            writer.writerow(cells.get(key, "") for key in (*self.inputs.values(), *self.outputs))


def _cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from taking a text for a formula."""
    if value is None or isinstance(value, bool | int | float | list | tuple | dict):
        return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)
    text = str(value).encode(errors="replace").decode()
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
