"""Writes rows as JSON Lines, or as CSV or TSV where the file's name asks for that."""

import collections
import contextlib
import csv
import json
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Protocol

from keras_bert_zoo.errors import require
from keras_bert_zoo.files import atomic
from keras_bert_zoo.readers.tables.headers import column_key

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")

Cells = Sequence[tuple[str, Any]]


class Write(Protocol):
    def __call__(self, prediction: Mapping[str, Any], given: Cells = (), /) -> Any:
        """A table also gets the cells of the input row."""


@contextlib.contextmanager
def row_writer(path: Path | None) -> Iterator[Write]:
    """To a file that appears only once it is whole, or else to standard output."""
    suffix = path.suffix.lower() if path else ""
    is_known = suffix not in (".xlsx", ".xls", ".parquet", ".npy", ".gz")
    require(is_known, f"{path}: this format is not written. End the name in .jsonl, .csv or .tsv.")
    with atomic.text_writer(path) if path else contextlib.nullcontext(sys.stdout) as stream:
        if suffix in _SEPARATORS:
            with tempfile.TemporaryFile("w+") as spool:
                table = _Table(spool)
                yield table.add
                table.write(csv.writer(stream, delimiter=_SEPARATORS[suffix]))
        else:
            encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
            yield lambda prediction, _=(): stream.write(encode(prediction) + "\n")


class _Table:
    """The rows wait on disk, since the last one may still bring a new column."""

    def __init__(self, spool: IO[str]) -> None:
        self.spool = spool
        self.inputs: dict[tuple[str, int], int] = {}  # a name and its repetition -> its place
        self.outputs: dict[str, None] = {}

    def add(self, prediction: Mapping[str, Any], given: Cells = ()) -> None:
        seen, cells = collections.Counter[str](), []
        for name, value in given:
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
        taken = set(map(column_key, header))
        for name in self.outputs:
            while name in taken:
                name = f"predicted_{name}"
            header.append(name)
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
