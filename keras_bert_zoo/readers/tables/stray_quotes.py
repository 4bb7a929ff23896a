"""Tells a quoted cell of several lines from rows that lie between two stray quotes.

Both are valid CSV. They differ in whether each line, taken alone, looks like the file's other rows.
"""

import re
from collections.abc import Sequence

_ROWS_FOR_EACH_CATEGORY = 4  # a column with fewer holds keys or free values, and not categories


class _Column:
    """The values that the sampled rows have in one column."""

    def __init__(self, values: Sequence[str]) -> None:
        self._values = set(values)
        self._is_categorical = 0 < _ROWS_FOR_EACH_CATEGORY * len(self._values) <= len(values)
        self._characters = _kinds_of_characters("".join(values))

    def may_hold(self, value: str, neighbour: str) -> bool:
        """`neighbour` is a nearby row's value, since a file may be sorted by this column."""
        if value == neighbour or value in self._values:
            return True
        known = self._characters | _kinds_of_characters(neighbour)
        return bool(value) and not self._is_categorical and _kinds_of_characters(value) <= known


def _kinds_of_characters(text: str) -> set[str]:
    return {"a" if c.isalpha() else "9" if c.isdigit() else c for c in set(text)}


class StrayQuotes:
    """`sample` has the file's first records, and `lines` the same as they are written."""

    def __init__(
        self, separator: str, width: int, sample: Sequence[Sequence[str]], lines: Sequence[str]
    ) -> None:
        self._separator, self._width = separator, width
        rows = [cells for cells in sample if len(cells) == width and "\n" not in "".join(cells)]
        self._columns = [_Column([row[place].strip() for row in rows]) for place in range(width)]
        self._fewest_rows = _fewest_rows(separator, width, sample, lines)
        is_spaced = any(cell.startswith(" ") for cell in lines[0].split(separator)[1:])
        # In prose, a space follows a comma.
        self._boundary = re.compile(re.escape(separator) + ("" if is_spaced else "(?! )"))

    def swallowed_rows(self, cells: Sequence[str]) -> int:
        """Returns the number of lines in a record whose lines look like rows, and otherwise 0."""
        place = next((place for place, cell in enumerate(cells) if "\n" in cell), None)
        if place is None or self._fewest_rows is None:
            return 0
        lines = list(filter(str.strip, self._separator.join(cells).split("\n")))
        rows = sum(self._is_row(line, min(place, self._width - 1), cells) for line in lines)
        return len(lines) if rows >= self._fewest_rows and 2 * rows > len(lines) else 0

    def _is_row(self, line: str, text_place: int, record: Sequence[str]) -> bool:
        cells = self._boundary.split(line)
        # The cells after the text count from the end, since the text may hold separators.
        places = [*range(text_place), *range(text_place + 1 - self._width, 0)]
        return len(cells) >= self._width and all(
            self._columns[place].may_hold(
                cells[place].strip(), record[place].strip() if -place <= len(record) else ""
            )
            for place in places
        )


def _fewest_rows(
    separator: str, width: int, sample: Sequence[Sequence[str]], lines: Sequence[str]
) -> int | None:
    """Returns how many lines of a cell must look like rows for its quotes to be doubted.

    A CSV library writes no stray quote, so a file that seems to come from one needs more. In a
    single column every line looks like a row, and only the way the file is written can tell.
    """
    written = {line.rstrip("\n") for line in lines[1:]}
    bare = [row for row in sample if row and separator.join(row) in written]
    is_by_hand = any('"' in cell or (width == 1 and "," in cell) for row in bare for cell in row)
    if is_by_hand:
        return 2
    quoted = [separator.join(row) for row in sample if row and separator.join(row) not in written]
    if not bare or len(quoted) > 1 or any("\n" not in record for record in quoted):
        return 3 if width > 1 else None
    return 2 if width > 1 else 5
