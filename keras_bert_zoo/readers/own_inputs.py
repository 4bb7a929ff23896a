"""Reads the inputs of a user's own model from a table, each from the column of its name."""

from collections.abc import Iterator, Mapping
from typing import Any

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.formats.interfaces import ArraySpec
from keras_bert_zoo.readers import cells
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.roles import RoleTable
from keras_bert_zoo.readers.table_examples import TableExamples
from keras_bert_zoo.readers.tables.table import Row
from keras_bert_zoo.specs.data import ColumnMapping

_DIGITS_OF_INT64 = 20  # with its sign


def read(
    specs: Mapping[str, ArraySpec], file: InputFile, columns: ColumnMapping, labelled: bool
) -> Iterator[Example]:
    table = RoleTable(file, columns, {name: [name] for name in specs})
    keys = {name: table.column(name) for name in specs}

    def example_of(row: Row) -> Example:
        x = {name: _value(row, key, specs[name]) for name, key in keys.items()}
        return Example(x, None, row.where, cells.row_id(row), row=row)

    return TableExamples(table, example_of)


def _value(row: Row, key: str, spec: ArraySpec) -> Any:
    given = cells.parsed(row.cells.get(key)) if spec.shape[1:] else None
    if not isinstance(given, list):
        given = cells.text(row, key) if spec.dtype.kind == "O" else _number(row, key)
    require(given is not None, f'{row.where}: "{key}" is empty, where a number is needed.')
    if (values := spec.fitted([given])) is None:
        raise InputError(f'{row.where}: "{key}" must hold {spec.of_a_row}.')
    return values.tolist()[0]


def _number(row: Row, key: str) -> float | None:
    written = cells.text(row, key).strip()
    is_whole = written.removeprefix("-").isdecimal() and len(written) <= _DIGITS_OF_INT64
    return int(written) if is_whole else cells.grade(row, key)  # a float has only 53 bits
