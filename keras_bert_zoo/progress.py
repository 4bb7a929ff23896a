"""Progress bars on standard error. In a log file they appear late and change rarely."""

import math
import sys
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import tqdm

_SECONDS_BETWEEN_LOG_LINES = 30


def bar(
    description: str, total: float | None = None, shown: bool = True, unit: str = "examples"
) -> tqdm.tqdm:
    wait = 0.2 if sys.stderr.isatty() else _SECONDS_BETWEEN_LOG_LINES
    return tqdm.tqdm(
        desc=description,
        total=total,
        unit=f" {unit}",
        mininterval=wait,
        maxinterval=math.inf,
        miniters=1,
        delay=wait,
        leave=False,
        disable=not shown,
    )


def counted(
    items: Iterable[Any], description: str, unit: str = "examples", total: int | None = None
) -> Iterator[Any]:
    with bar(description, len(items) if isinstance(items, Sized) else total, unit=unit) as shown:
        for item in items:
            yield item
            shown.update()
