"""The one way in for rows with named columns: CSV, TSV, xlsx, Parquet, JSON, lines of text."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import binary_tables, plain
from keras_bert_zoo.files.delimited import SEPARATORS, DelimitedFile, Record

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".xlsx", ".parquet")
_JSON_SAMPLE_ROWS = 1000
_LINES = "a text on each line"
_TXT_HEADER = r"(?i)\t|(^|[,;])text($|[,;])"  # a .txt file with neither is not a table


class Row(NamedTuple):
    where: str  # file and line, to begin a message with
    cells: dict[str, Any]  # by `column_key`
    columns: Sequence[str] = ()  # as the file spells them

    def as_written(self) -> dict[str, Any]:
        names = {column_key(name): name for name in self.columns if name}
        return {names.get(key, key): self.cells.get(key) for key in {**names, **self.cells} if key}


@functools.lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """`Text Pair`, `text_pair` and ` text-pair` are one column."""
    return re.sub(r"[\s_-]+", "_", name.strip("\ufeff \t\xa0").casefold())


class Table:
    """A file of rows, streamed anew by each iteration."""

    encoding = ""  # of a text file

    def __init__(
        self, path: Path, column_names: Sequence[str] = (), bare_tabs: bool = False
    ) -> None:
        self.path = path
        self.roles: dict[str, str] = {}  # the columns that were chosen, for the user to see
        self._header_line = 1
        self._records: Iterable[Record] | None = None
        self._records_before_data = 0
        self._is_announced = False
        self.format = binary_tables.kind_of(path) or self._text_format(column_names, bare_tabs)
        if self.format == "xlsx":
            self._records = binary_tables.Workbook(path)
        if self._records is not None:
            self.columns = list(column_names) or self._find_header(self._records)
        elif self.format == _LINES:
            self.columns = ["text"]
        else:
            sample = itertools.islice(self._objects(), _JSON_SAMPLE_ROWS)
            self.columns = list({column_key(n): n for _, row in sample for n in row}.values())

    def _text_format(self, column_names: Sequence[str], bare_tabs: bool) -> str:
        self.encoding = plain.detect_encoding(self.path)
        lines = (line.strip() for line in plain.read_lines(self.path, self.encoding, limit=2**31))
        first, suffix = next(filter(None, lines), ""), plain.suffix_of(self.path)
        require(first, f"{self.path}: the file is empty.")
        if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'{\s*"', first):
            return "JSON" if first.startswith("[") else "JSON Lines"
        if suffix == ".txt" and not column_names and not re.search(_TXT_HEADER, first):
            return _LINES
        self._records = delimited = DelimitedFile(self.path, self.encoding, bare_tabs)
        return f"separated by {SEPARATORS.get(delimited.separator, 'a mark')}"

    def has(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.columns)

    def key(self, name: str, flag: str) -> str:
        """The key of a column in each row's cells. `flag` is how the user would choose another."""
        matches = [column for column in self.columns if column_key(column) == column_key(name)]
        where = f"{self.path}:{self._header_line}"
        if not matches:
            names = listing((column.strip()[:40] for column in self.columns if column), most=20)
            headerless = " If there is no header, give --column_names." if self._records else ""
            raise InputError(
                f'{where}: no column "{name}". The columns are {names}. '
                f"Choose one with {flag}.{headerless}"
            )
        require(
            len(matches) == 1, f'{where}: {len(matches)} columns are named "{name}". Rename one.'
        )
        return column_key(name)

    def __iter__(self) -> Iterator[Row]:
        if self._records is not None:
            rows = self._cell_rows(self._records)
        else:
            rows = self._line_rows() if self.format == _LINES else self._object_rows()
        if self.roles and not self._is_announced:
            self._is_announced = True
            form = ", ".join(filter(None, (plain.encoding_name(self.encoding), self.format)))
            chosen = ", ".join(f'{role} from "{name}"' for role, name in self.roles.items())
            log.info("%s: %s; %s.", self.path, form, chosen)
        first = next(rows, None)
        if first is None:
            raise InputError(f"{self.path}: the file has a header but no rows.")
        yield first
        yield from rows

    def _find_header(self, records: Iterable[Record]) -> list[str]:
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

    def _cell_rows(self, records: Iterable[Record]) -> Iterator[Row]:
        keys = [column_key(name) for name in self.columns]
        for line, cells in itertools.islice(records, self._records_before_data, None):
            if any(cell.strip() for cell in cells[len(keys) :]):
                raise InputError(
                    f"{self.path}:{line}: {len(cells)} cells under {len(keys)} columns. "
                    "Put quotes around a text that holds the separator."
                )
            yield Row(f"{self.path}:{line}", dict(zip(keys, cells, strict=False)), self.columns)

    def _line_rows(self) -> Iterator[Row]:
        for number, line in enumerate(plain.read_lines(self.path, self.encoding), 1):
            yield Row(f"{self.path}:{number}", {"text": line.removesuffix("\n")}, self.columns)

    def _object_rows(self) -> Iterator[Row]:
        for where, row in self._objects():
            yield Row(where, {column_key(name): value for name, value in row.items()}, self.columns)

    def _objects(self) -> Iterator[tuple[str, dict[str, Any]]]:
        values: Iterator[tuple[str, Any]]
        if self.format == "Parquet":
            values = binary_tables.parquet_objects(self.path)
        elif self.format == "JSON":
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
