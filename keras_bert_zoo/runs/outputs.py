"""Writes rows as JSON Lines, or as CSV or TSV where the file's name asks for that."""

import contextlib
import csv
import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from keras_bert_zoo import storage
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.files import atomic, plain

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")

Write = Callable[[Mapping[str, Any]], Any]


def is_table(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in _SEPARATORS


@contextlib.contextmanager
def row_writer(path: Path | None, input_file: str | None = None) -> Iterator[Write]:
    """To a file that appears only once it is whole, or else to standard output."""
    if path is None:
        yield _json_writer(sys.stdout)
        return
    patterns = plain.split_patterns(input_file) if input_file else []
    read = [Path(name).resolve() for pattern in patterns for name in storage.matches(pattern)]
    require(path.resolve() not in read, f"{path}: is the input. Name another file.")
    require(
        path.suffix.lower() not in (".xlsx", ".xls", ".parquet", ".gz"),
        f"{path}: this format is not written. End the name in .jsonl, .csv or .tsv.",
    )
    with atomic.text_writer(path) as stream:
        yield _table_writer(stream, path) if is_table(path) else _json_writer(stream)


def _json_writer(stream: IO[str]) -> Write:
    return lambda row: stream.write(json.dumps(row, ensure_ascii=False, allow_nan=False) + "\n")


def _table_writer(stream: IO[str], path: Path) -> Write:
    """The first row gives the columns."""
    writer = csv.writer(stream, delimiter=_SEPARATORS[path.suffix.lower()])
    columns: dict[str, None] = {}

    def write(row: Mapping[str, Any]) -> None:
        if not columns:
            columns.update(dict.fromkeys(row))
            writer.writerow(map(_cell, columns))
        require(
            row.keys() <= columns.keys(),
            f"{path}: the first row lacks the columns {listing(row.keys() - columns.keys())}, "
            "which a later one has. Give all rows the same, or write JSON Lines.",
        )
        writer.writerow(_cell(row.get(name)) for name in columns)

    return write


def _cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from taking a text for a formula."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)
    value = value.encode(errors="replace").decode()
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
