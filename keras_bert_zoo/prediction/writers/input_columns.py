"""The cells of an input row that its prediction is written beside, and their types."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from keras_bert_zoo.backend.values import encodable
from keras_bert_zoo.prediction.writers.row_files import Cells, by_distinct_names
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.tables.example_records import NotText

_NOT_OF_ONE_TYPE = (pa.ArrowException, UnicodeError, OverflowError, TypeError)
_LONGEST_TYPE = 2000  # characters. Objects whose keys are data would give a field for each key


def _may_list_bytes(cell: Any) -> bool:
    """Goes by the first value, so that a vector's numbers are not looked at one by one."""
    return type(cell) is list and bool(cell) and not isinstance(cell[0], int | float)


def _as_read(cell: Any) -> Any:
    if _may_list_bytes(cell):
        return list(map(_as_read, cell))
    return cell.raw if type(cell) is NotText else cell


def _in_hex(cell: Any) -> Any:
    if _may_list_bytes(cell):
        return list(map(_in_hex, cell))
    return cell.hex() if type(cell) is bytes else cell


def cells_of(example: Example) -> Cells:
    if example.row:
        return [(name, _as_read(cell)) for name, cell in example.row.written]
    inputs = [(name, x) for name, x in example.x.items() if name not in ("before", "after")]
    return ([("id", example.id)] if example.id else []) + inputs


def cells_as_text(example: Example) -> Cells:
    """Returns the cells for a text format, with a binary key in hexadecimal."""
    if not (example.row and example.row.stored):
        return [(name, _in_hex(cell)) for name, cell in cells_of(example)]
    (batch, place), cells = example.row.stored, list(example.row.written)
    for index, (name, value) in enumerate(cells):
        has_lost_bytes = isinstance(value, str) and "\ufffd" in value and name in batch.schema.names
        if has_lost_bytes and "binary" in str(batch[name].type):
            cells[index] = (name, batch[name][place].as_py().hex())
    return cells


def schema_of(rows: Sequence[Cells]) -> pa.Schema:
    """A column whose values have no one type is text."""
    named = list(map(by_distinct_names, rows))
    names = {name: None for row in named for name in row}
    return pa.schema((name, _type_of([row.get(name) for row in named])) for name in names)


def _type_of(values: list[Any]) -> pa.DataType:
    try:
        return _storable(pa.array(values).type)
    except _NOT_OF_ONE_TYPE:
        return pa.string()


def _storable(kind: pa.DataType) -> pa.DataType:
    return pa.string() if "struct<>" in str(kind) or len(str(kind)) > _LONGEST_TYPE else kind


def united(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Returns all their columns, each with a type that holds all its values."""
    kinds: dict[str, pa.DataType] = {}
    for field in (field for schema in schemas for field in schema):
        if (known := kinds.setdefault(field.name, field.type)) != field.type:
            both = [pa.schema([field.with_type(kind)]) for kind in (known, field.type)]
            try:
                kinds[field.name] = _storable(
                    pa.unify_schemas(both, promote_options="permissive")[0].type
                )
            except pa.ArrowException:
                kinds[field.name] = pa.string()
    return pa.schema(kinds.items())


def array_of(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Makes an Arrow array. In a string column, any other value is written as JSON."""
    try:
        return pa.array(values, kind)
    except _NOT_OF_ONE_TYPE:
        return pa.array(list(map(_as_text if kind == pa.string() else encodable, values)), kind)


def _as_text(value: Any) -> str | None:
    value = _in_hex(value)
    is_text = isinstance(value, str | None)
    return encodable(value if is_text else json.dumps(value, ensure_ascii=False, default=str))
