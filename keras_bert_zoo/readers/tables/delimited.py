"""Splits CSV and TSV into records."""

import collections
import csv
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from keras_bert_zoo.errors import InputError, NoRows
from keras_bert_zoo.files import text_file
from keras_bert_zoo.files.text_file import InputFile, Mark
from keras_bert_zoo.readers.tables import headers
from keras_bert_zoo.readers.tables.headers import Header, NumberedCells, Wanted
from keras_bert_zoo.readers.tables.stray_quotes import StrayQuotes

_NO_SEPARATOR = "\uffff"  # for a single column, whose texts may hold any of the others
_SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
_QUOTING_ADVICE = (
    'Close the quote that opens the cell, and write a quote inside a cell as "". If all quotes are '
    "text, give --quoting=none"
)

csv.field_size_limit(text_file.MAX_LINE_LENGTH)


def _reader(lines: Iterable[str], separator: str, is_quoted: bool, **dialect: Any) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, quoting=quoting, **dialect)


def _sample(head: Sequence[str], separator: str, is_quoted: bool = True) -> list[NumberedCells]:
    reader = _reader(head, separator, is_quoted, skipinitialspace=True)
    ends = [(reader.line_num, cells) for cells in reader]
    starts = [1, *(end + 1 for end, _ in ends)]
    return [(start, cells) for start, (_, cells) in zip(starts, ends, strict=False)]


class DelimitedFile:
    """Iterates over the records from the header on, or over all of them if `names` are given."""

    def __init__(
        self,
        file: InputFile,
        wanted: Wanted,
        names: Sequence[str] = (),
        bare_tabs: bool = False,
        quoting: str | None = None,
    ) -> None:
        """`bare_tabs` is for a file that is known to have tabs and no quoting."""
        self.file, self._quoting = file, "none" if bare_tabs else quoting
        head = file.head()
        self._is_tsv = file.suffix in (".tsv", ".tab")
        separators = sorted(_SEPARATORS, key=lambda mark: mark != "\t" or not self._is_tsv)
        if hint := re.fullmatch(r"(?i)sep=(.)\n", head[0]):  # Excel's own
            separators, head[0] = [hint[1]], "\n"
        separators = ["\t"] if bare_tabs else separators
        samples = {mark: _sample(head, mark, quoting != "none") for mark in separators}
        header = self._named(samples, names) if names else headers.find(samples, wanted)
        if header is None:
            raise NoRows(f"{file}: the file is empty.")
        self.header = header
        self.separator = header.separator if len(header.names) > 1 else _NO_SEPARATOR
        self._sample = [cells for line, cells in samples[header.separator] if line > header.line]
        self._lines = head[header.line - 1 :]
        self._first_line = self._lines[0]
        # A file typed as `text, label` has that space before its quoted cells too.
        later_cells = self._first_line.rstrip(f"{self.separator}\n").split(self.separator)[1:]
        self._is_spaced = self.separator != "\t" and {c[:1] for c in later_cells} == {" "}
        self.passes_bad_bytes = False

    @staticmethod
    def _named(samples: dict[str, list[NumberedCells]], names: Sequence[str]) -> Header | None:
        """The separator under which the most records have as many cells as there are names."""
        mark = max(samples, key=lambda m: sum(len(cells) == len(names) for _, cells in samples[m]))
        first = next((line for line, cells in samples[mark] if cells), None)
        return None if first is None else Header(mark, first, list(names), len(names))

    def describe(self) -> str:
        if self.separator == _NO_SEPARATOR:
            return "one column"
        return f"separated by {_SEPARATORS.get(self.separator, 'a mark')}"

    @property
    def _is_regular(self) -> bool:
        return all(len(cells) == len(self.header.names) for cells in self._sample if cells)

    def is_a_table(self) -> bool:
        """Whether anything says so: a wanted column, the file's ending, or even rows."""
        is_even = self._is_regular and self.header.line == 1 and len(self.header.names) > 1
        return bool(self.header.held) or self._is_tsv or self.file.suffix == ".csv" or is_even

    def is_prose(self) -> bool:
        """Whether the header is rather the first of some lines of text, as "Text, or call" is."""
        names, is_first = self.header.names, self.header.line == 1
        is_regular = self._is_regular
        if self.header.held and len(names) == 1:
            return not is_first
        if self.header.held and self._is_spaced:
            return not is_regular or any(len(name.split()) > 1 for name in names)
        if self.header.held:
            return not (is_first or is_regular)
        is_terse = self.file.suffix != ".txt" and " " not in self._first_line.strip()
        is_table = is_first and is_regular and len(names) > 1
        return not (is_table and (self.separator == "\t" or is_terse))

    def is_padded(self, named: int) -> bool:
        """Whether lines end in separators, so that the columns past the `named` ones are empty."""
        return any(cells and not headers.filled(cells[named:]) for cells in self._sample)

    def __iter__(self) -> Iterator[NumberedCells]:
        return self.records()

    def records(self, start: Mark | None = None) -> Iterator[NumberedCells]:
        for line, cells in self._records(self._is_quoted, start):
            has_several_lines = not self._quoting and any("\n" in cell for cell in cells)
            if has_several_lines and (count := self._stray_quotes.swallowed_rows(cells)):
                raise InputError(
                    f"{self.file}:{line}: a quote opens here and makes one row of {count:,} lines "
                    f"that look like rows. {_QUOTING_ADVICE}. If the lines are one cell, give "
                    "--quoting=standard."
                )
            yield line, cells

    @functools.cached_property
    def _is_quoted(self) -> bool:
        if self._quoting:
            return self._quoting == "standard"
        has_tabs = self.separator == "\t" or (self._is_tsv and self.separator == _NO_SEPARATOR)
        return not has_tabs or self._tabs_are_quoted()

    @functools.cached_property
    def _stray_quotes(self) -> StrayQuotes:
        sample = [cells for _, cells in _sample(self._lines, self.separator)[1:]]
        return StrayQuotes(self.separator, len(self.header.names), sample, self._lines)

    def _tabs_are_quoted(self) -> bool:
        """Spreadsheets quote cells in TSV too; GLUE does not, and has stray quotes in its texts."""
        try:
            quoted = _widths(self._records(quoted=True))
        except InputError:
            return False
        plain_widths = _widths(self._records(quoted=False))
        # A stray quote swallows whole rows. A real multi-line cell leaves short lines behind.
        has_short_lines = len(plain_widths) > len(quoted) or set(plain_widths) == {1}
        return quoted == plain_widths or has_short_lines

    def _records(self, quoted: bool, start: Mark | None = None) -> Iterator[NumberedCells]:
        lines = self.file.lines(start=start or Mark(), passes_bad_bytes=self.passes_bad_bytes)
        reader = _reader(
            lines if start else itertools.islice(lines, self.header.line - 1, None),
            self.separator,
            quoted,
            strict=True,
            skipinitialspace=self._is_spaced,
        )
        line = first_line = start.line if start else self.header.line
        try:
            for cells in reader:
                yield line, cells
                line = first_line + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{self.file}:{line}: broken quoting ({error}). {_QUOTING_ADVICE}."
            ) from None


def _widths(records: Iterable[NumberedCells]) -> collections.Counter[int]:
    return collections.Counter(len(cells) for _, cells in records if headers.filled(cells))
