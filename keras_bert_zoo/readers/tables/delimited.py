"""Splits CSV and TSV into records."""

import collections
import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from keras_bert_zoo.errors import InputError, log
from keras_bert_zoo.files import text_file
from keras_bert_zoo.files.text_file import InputFile, Mark
from keras_bert_zoo.readers.tables import headers
from keras_bert_zoo.readers.tables.headers import Header, NumberedCells, Wanted

_NO_SEPARATOR = "\uffff"  # for a single column, whose texts may hold any of the others
_SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
_MOST_WARNINGS = 5

csv.field_size_limit(text_file.MAX_LINE_LENGTH)


def _sample(head: Sequence[str], separator: str) -> list[NumberedCells]:
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    ends = [(reader.line_num, cells) for cells in reader]
    starts = [1, *(end + 1 for end, _ in ends)]
    return [(start, cells) for start, (_, cells) in zip(starts, ends, strict=False)]


class DelimitedFile:
    """Iterates over the records from the header on, or over all of them if `names` are given."""

    def __init__(
        self, file: InputFile, wanted: Wanted, names: Sequence[str] = (), bare_tabs: bool = False
    ) -> None:
        """`bare_tabs` is for a file that is known to have tabs and no quoting."""
        self.file, self._bare_tabs = file, bare_tabs
        head = file.head()
        self._is_tsv = file.suffix in (".tsv", ".tab")
        separators = sorted(_SEPARATORS, key=lambda mark: mark != "\t" or not self._is_tsv)
        if hint := re.fullmatch(r"(?i)sep=(.)\n", head[0]):  # Excel's own
            separators, head[0] = [hint[1]], "\n"
        samples = {mark: _sample(head, mark) for mark in (["\t"] if bare_tabs else separators)}
        header = self._named(samples, names) if names else headers.find(samples, wanted)
        if header is None:
            raise InputError(f"{file}: the file is empty.")
        self.header = header
        self.separator = header.separator if len(header.names) > 1 else _NO_SEPARATOR
        self._sample = [cells for line, cells in samples[header.separator] if line > header.line]
        self._first_line = head[header.line - 1]
        # A file typed as `text, label` has that space before its quoted cells too.
        later_cells = self._first_line.rstrip(f"{self.separator}\n").split(self.separator)[1:]
        self._is_spaced = self.separator != "\t" and {c[:1] for c in later_cells} == {" "}
        self._is_quoted: bool | None = None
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

    def __iter__(self) -> Iterator[NumberedCells]:
        return self.records()

    def records(self, start: Mark | None = None) -> Iterator[NumberedCells]:
        if self._is_quoted is None:
            has_tabs = self.separator == "\t" or (self._is_tsv and self.separator == _NO_SEPARATOR)
            self._is_quoted = not self._bare_tabs and (not has_tabs or self._tabs_are_quoted())
        warnings = 0
        for line, cells in self._records(self._is_quoted, start):
            if warnings < _MOST_WARNINGS and (count := self._swallowed_rows(cells)):
                warnings += 1
                log.warning(
                    "%s:%d: a quote opens here and makes one row of %d lines. If they are rows of "
                    'their own, close it, and write a quote inside a cell as "".',
                    *(self.file, line, count),
                )
            yield line, cells

    def _swallowed_rows(self, cells: Sequence[str]) -> int:
        """The lines of a record, if each has the cells of a whole row."""
        if not any("\n" in cell for cell in cells):
            return 0
        text = self.separator.join(cells)
        if text.partition("\n")[0].endswith(self.separator):  # as in "Dear all,"
            return 0
        # In prose, a space follows a comma.
        mark = re.escape(self.separator) + ("" if self._is_spaced else "(?! )")
        counts = [len(re.findall(mark, line[0])) for line in re.finditer(r".*\S.*", text)]
        are_rows = len(counts) > 1 and min(counts) >= len(self.header.names) - 1
        return text.count("\n") + 1 if are_rows else 0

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
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(
            lines if start else itertools.islice(lines, self.header.line - 1, None),
            delimiter=self.separator,
            quoting=quoting,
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
                f"{self.file}:{line}: broken quoting ({error}). Close the quote that opens the "
                'cell, and write a quote inside a cell as "".'
            ) from None


def _widths(records: Iterable[NumberedCells]) -> collections.Counter[int]:
    return collections.Counter(len(cells) for _, cells in records if headers.filled(cells))
