"""Reads a table's cells as text, numbers or lists."""

import ast
import contextlib
import json
import math
import re
import warnings
from typing import Any

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.readers.tables.table import Row

MAX_WINDOWED_CHARACTERS = 4_000_000  # of a text that is read to its end; a long novel has 3 million
_YES_OR_NO = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def row_id(row: Row) -> str | None:
    return next((str(row.cells[k]) for k in ("id", "qid", "index", "idx") if k in row.cells), None)


def text(row: Row, key: str) -> str:
    value = row.cells.get(key)
    if isinstance(value, list | dict):
        raise InputError(f'{row.where}: "{key}" holds a {type(value).__name__}, not a text.')
    return "" if value is None else str(value)


def check_windowed(size: int, where: str) -> None:
    require(
        size <= MAX_WINDOWED_CHARACTERS,
        f"{where}: a text of {size:,} characters. This task reads every one, up to "
        f"{MAX_WINDOWED_CHARACTERS:,}. Split it into several rows.",
    )


def number(row: Row, key: str) -> float | None:
    """Returns None for an empty cell. A decimal comma is read, unless it could mark thousands."""
    written = text(row, key).strip()
    if not written:
        return None
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", written):
        raise InputError(f'{row.where}: "{written}" can be read in two ways. Use a decimal point.')
    try:
        value = float(written.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f'{row.where}: "{written[:40]}" in "{key}" is not a finite number.')
    return value


def grade(row: Row, key: str) -> float | None:
    """A number, or 1 and 0 for yes and no."""
    said = _YES_OR_NO.get(text(row, key).strip().lower())
    return number(row, key) if said is None else said


def parsed(value: Any) -> Any:
    """The list or the object that a cell spells, in JSON or as pandas does. Else the cell."""
    if not isinstance(value, str) or value.lstrip()[:1] not in ("[", "{"):
        return value
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(value)
    with (
        contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        literal = ast.literal_eval(value.strip())
        # Python would read NumPy's ['a' 'b'] as ['ab'].
        if isinstance(literal, list | dict) and _unspaced(repr(literal)) == _unspaced(value):
            return literal
    return value


def _unspaced(written: str) -> str:
    return "".join(written.split())


def structured(row: Row, key: str) -> Any:
    value = parsed(row.cells.get(key))
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        raise InputError(f'{row.where}: "{key}" is not valid JSON. A list is written ["a", "b"].')
    return value


def strings(row: Row, key: str) -> list[str]:
    values = structured(row, key)
    if not isinstance(values, list) or any(isinstance(v, list | dict | None) for v in values):
        raise InputError(f'{row.where}: "{key}" must be a list, such as ["a", "b"].')
    return [str(value) for value in values]
