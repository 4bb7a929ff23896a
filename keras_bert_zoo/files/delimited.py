"""Splits CSV and TSV into records, finding the separator and the quoting from the content."""

import collections
import csv
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files import plain

SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
_SAMPLE_LINES = 200

Record = tuple[int, list[str]]  # its first line, its cells

csv.field_size_limit(plain.MAX_LINE_LENGTH)


class DelimitedFile:
    """Iterates over the records that are not blank."""

    def __init__(self, path: Path, encoding: str, bare_tabs: bool = False) -> None:
        """`bare_tabs` is for a file that is known to have tabs and no quoting."""
        self.path, self.encoding = path, encoding
        sample = list(itertools.islice(self._lines(), _SAMPLE_LINES))
        first = sample[0].strip("\r\n") if sample else ""
        self._declared = first[:4].lower() == "sep=" and len(first) == 5  # Excel's own hint
        self.separator, self.quoted = "\t", False
        if not bare_tabs:
            self.separator = first[4] if self._declared else self._guess_separator(sample)
            self.quoted = self.separator != "\t" or self._tabs_are_quoted()

    def __iter__(self) -> Iterator[Record]:
        return itertools.islice(self._records(self.quoted), int(self._declared), None)

    def _lines(self) -> Iterator[str]:
        return plain.read_lines(self.path, self.encoding)

    def _guess_separator(self, sample: list[str]) -> str:
        """The separator that gives the most records the same number of cells as an early one."""
        expected = "\t" if plain.suffix_of(self.path) in (".tsv", ".tab") else ","
        first = next((line for line in sample if line.strip()), "")

        def fitness(separator: str) -> tuple[float, bool]:
            quoting: Any = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
            reader = csv.reader(sample, delimiter=separator, quoting=quoting)
            widths = [len(cells) for cells in reader if cells]
            counts = collections.Counter(widths)
            if separator in first:
                share = counts[widths[0]] / len(widths) if widths[0] > 1 else 0.0
                return (share and 1 + share), separator == expected
            # The first line is a title, or the header of a single column whose texts hold it.
            share = max((counts[w] / len(widths) for w in widths[:6] if w > 1), default=0.0)
            titled = len(first.split()) > 1 or separator == expected
            return (2 * share if titled and share >= 0.5 else 0.0), separator == expected

        return max(SEPARATORS, key=fitness)

    def _tabs_are_quoted(self) -> bool:
        """Spreadsheets quote cells in TSV too; GLUE does not, and has stray quotes in its texts."""
        try:
            quoted = _widths(self._records(quoted=True))
        except InputError:
            return False
        plain_widths = _widths(self._records(quoted=False))
        # A stray quote swallows whole rows. A real multi-line cell leaves short lines behind.
        return quoted == plain_widths or len(plain_widths) > len(quoted) or set(plain_widths) == {1}

    def _records(self, quoted: bool) -> Iterator[Record]:
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(
            self._lines(),
            delimiter=self.separator,
            quoting=quoting,
            strict=True,
            skipinitialspace=self.separator != "\t" and self._spaced_header(),
        )
        line = 1
        try:
            for cells in reader:
                # A lone "" is an empty text that somebody took care to write.
                if cells == [""] or any(cell.strip() for cell in cells):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path}:{line}: broken quoting ({error}). Close the quote that opens the "
                'cell, and write a quote inside a cell as "".'
            ) from None

    def _spaced_header(self) -> bool:
        """A file typed as `text, label` has that space before its quoted cells too."""
        return f"{self.separator} " in next(self._lines(), "")


def _widths(records: Iterable[Record]) -> collections.Counter[int]:
    return collections.Counter(len(cells) for _, cells in records)
