"""The one way in for rows with named columns: CSV, TSV, JSON Lines, JSON arrays, lines of text."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.files import plain
from keras_bert_zoo.files.delimited import SEPARATORS, DelimitedFile

_JSON_SAMPLE_ROWS = 1000
_LINES = "a text on each line"
_TXT_HEADER = r"(?i)\t|(^|[,;])text($|[,;])"  # a .txt file with neither is not a table


class Row(NamedTuple):
    where: str  # file and line, to begin a message with
    cells: dict[str, Any]  # by `column_key`


def column_key(name: str) -> str:
    """`Text Pair`, `text_pair` and ` text-pair` are one column."""
    return re.sub(r"[\s_-]+", "_", name.strip("\ufeff \t\xa0").casefold())


class Table:
    """A file of rows, streamed anew by each iteration."""

    def __init__(
        self, path: Path, column_names: Sequence[str] = (), bare_tabs: bool = False
    ) -> None:
        self.path = path
        self.encoding = plain.detect_encoding(path)
        self._header_line = 1
        self._delimited: DelimitedFile | None = None
        self._records_before_data = 0
        lines = (line.strip() for line in plain.read_lines(path, self.encoding, limit=2**31))
        first = next(filter(None, lines), "")
        require(first, f"{path}: the file is empty.")
        suffix = plain.suffix_of(path)
        self._is_array = first.startswith("[") and suffix in (".json", ".jsonl", ".ndjson")
        if self._is_array or suffix in (".json", ".jsonl", ".ndjson") or re.match(r'{\s*"', first):
            self.format = "JSON" if self._is_array else "JSON Lines"
            sample = itertools.islice(self._json_objects(), _JSON_SAMPLE_ROWS)
            self.columns = list({column_key(n): n for _, row in sample for n in row}.values())
        elif suffix == ".txt" and not column_names and not re.search(_TXT_HEADER, first):
            self.format, self.columns = _LINES, ["text"]
        else:
            self._delimited = DelimitedFile(path, self.encoding, bare_tabs)
            self.format = f"separated by {SEPARATORS.get(self._delimited.separator, 'a mark')}"
            self.columns = list(column_names) or self._find_header(self._delimited)

    def has(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.columns)

    def key(self, name: str, flag: str) -> str:
        """The key of a column in each row's cells. `flag` is how the user would choose another."""
        matches = [column for column in self.columns if column_key(column) == column_key(name)]
        where = f"{self.path}:{self._header_line}"
        if not matches:
            names = listing((column.strip()[:40] for column in self.columns if column), most=20)
            headerless = " If there is no header, give --column_names." if self._delimited else ""
            raise InputError(
                f'{where}: no column "{name}". The columns are {names}. '
                f"Choose one with {flag}.{headerless}"
            )
        require(
            len(matches) == 1, f'{where}: {len(matches)} columns are named "{name}". Rename one.'
        )
        return column_key(name)

    def __iter__(self) -> Iterator[Row]:
        if self._delimited is not None:
            rows = self._cell_rows(self._delimited)
        else:
            rows = self._line_rows() if self.format == _LINES else self._json_rows()
        first = next(rows, None)
        if first is None:
            raise InputError(f"{self.path}: the file has a header but no rows.")
        yield first
        yield from rows

    def _find_header(self, records: DelimitedFile) -> list[str]:
        sample = list(itertools.islice(records, 10))
        require(sample, f"{self.path}: the file is empty.")
        # A title fills the first cell alone. One word there is rather a single column's name.
        filled = [any(cell.strip() for cell in cells[1:]) for _, cells in sample]
        first = sample[0][1]
        if any(filled) and (len(first) > 1 or len(first[0].split()) > 1):
            self._records_before_data = filled.index(True)
        self._header_line, header = sample[self._records_before_data]
        self._records_before_data += 1
        return header

    def _cell_rows(self, records: DelimitedFile) -> Iterator[Row]:
        keys = [column_key(name) for name in self.columns]
        for line, cells in itertools.islice(records, self._records_before_data, None):
            if any(cell.strip() for cell in cells[len(keys) :]):
                raise InputError(
                    f"{self.path}:{line}: {len(cells)} cells under {len(keys)} columns. "
                    "Put quotes around a text that holds the separator."
                )
            yield Row(f"{self.path}:{line}", dict(zip(keys, cells, strict=False)))

    def _line_rows(self) -> Iterator[Row]:
        for number, line in enumerate(plain.read_lines(self.path, self.encoding), 1):
            yield Row(f"{self.path}:{number}", {"text": line.removesuffix("\n")})

    def _json_rows(self) -> Iterator[Row]:
        for where, row in self._json_objects():
            yield Row(where, {column_key(name): value for name, value in row.items()})

    def _json_objects(self) -> Iterator[tuple[str, dict[str, Any]]]:
        values: Iterator[tuple[str, Any]]
        if self._is_array:
            items = enumerate(plain.read_json(self.path), 1)
            values = ((f"{self.path}: item {number}", item) for number, item in items)
        else:
            values = (
                (f"{self.path}:{number}", plain.parse_json(line, self.path, number))
                for number, line in enumerate(plain.read_lines(self.path, self.encoding), 1)
                if line.strip()
            )
        for where, value in values:
            if not isinstance(value, dict):
                raise InputError(f'{where}: expected an object, such as {{"text": "..."}}.')
            yield where, value
