"""Finds a table's header and separator: those under which the wanted columns are there."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

NumberedCells = tuple[int, list[str]]  # its first line, its cells
Wanted = Sequence[Sequence[str]]  # for each column that is needed, the names that it may have

_RECORDS_SEARCHED = 20


class Header(NamedTuple):
    separator: str
    line: int
    names: list[str]
    held: int  # how many of the wanted columns


@functools.lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """`Text Pair`, `text_pair` and ` text-pair` are one column."""
    return re.sub(r"[\s_-]+", "_", name.strip("\ufeff \t\xa0").casefold())


def distinct_names(names: Sequence[str]) -> list[str]:
    """The second of two columns named `note` is `note_2`."""
    distinct: dict[str, None] = {}
    for name in names:
        others = (f"{name}_{number}" for number in itertools.count(2))
        free = (other for other in others if other not in distinct and other not in names)
        distinct[next(free) if name in distinct else name] = None
    return list(distinct)


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell and not cell.isspace())


def find(samples: Mapping[str, Sequence[NumberedCells]], wanted: Wanted) -> Header | None:
    """`samples` has the first records under each separator. None if all are blank.

    If no record has a wanted column, this is the first of several cells, for a message to list.
    """
    candidates = [
        h for separator in samples for h in _candidates(separator, samples[separator], wanted)
    ]
    candidates.sort(
        key=lambda h: (-h.held, not h.held and filled(h.names) < 2, h.line, -len(h.names))
    )
    return candidates[0] if candidates else None


def _candidates(separator: str, records: Sequence[NumberedCells], wanted: Wanted) -> list[Header]:
    candidates, widest, follows_gap = [], 0, False
    for line, cells in records[:_RECORDS_SEARCHED]:
        keys = {column_key(cell[:200]) for cell in cells}
        held = sum(any(column_key(name) in keys for name in names) for names in wanted)
        # What stands above a header must be a title, or a row that says "text" would pass for one.
        if filled(cells) > widest or held > 1 or (held and follows_gap):
            candidates.append(Header(separator, line, cells, held))
        widest = max(widest, filled(cells))
        follows_gap = not filled(cells) or cells[0].startswith("#")
    return candidates
