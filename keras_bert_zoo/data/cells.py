"""Picks a table's columns by role, and reads its cells as text, numbers or lists."""

import json
import math
import re
from typing import Any

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files.tables import Row, Table
from keras_bert_zoo.settings import Columns


def find_column(table: Table, columns: Columns, role: str, *aliases: str) -> str:
    """The chosen column; else the one that the model was trained on; else one named as its role."""
    candidates = [name for name in (columns.remembered.get(role), role, *aliases) if name]
    name = columns.chosen.get(role) or next(filter(table.has, candidates), candidates[0])
    table.roles[role] = name
    return table.key(name, f"--{role}_column")


def row_id(row: Row) -> str | None:
    return next((str(row.cells[k]) for k in ("id", "qid", "index", "idx") if k in row.cells), None)


def text(row: Row, key: str) -> str:
    value = row.cells.get(key)
    if isinstance(value, list | dict):
        raise InputError(f'{row.where}: "{key}" holds a {type(value).__name__}, not a text.')
    return "" if value is None else str(value)


def number(row: Row, key: str) -> float | None:
    """None for an empty cell. A decimal comma is read, unless it could mark thousands."""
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


def structured(row: Row, key: str) -> Any:
    """A list or an object. A CSV cell holds it as JSON."""
    value = row.cells.get(key)
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            raise InputError(
                f'{row.where}: "{key}" is not valid JSON. A list is written ["a", "b"].'
            ) from None
    return value


def strings(row: Row, key: str) -> list[str]:
    values = structured(row, key)
    if not isinstance(values, list) or any(isinstance(v, list | dict | None) for v in values):
        raise InputError(f'{row.where}: "{key}" must be a list, such as ["a", "b"].')
    return [str(value) for value in values]
