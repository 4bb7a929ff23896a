"""The examples of a table that has one in each row, which can also be read in parts."""

import functools
from collections.abc import Callable, Iterator

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files.text_file import Span
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.tables.table import Row, Table


class TableExamples(Iterator[Example]):
    def __init__(self, table: Table, example_of: Callable[[Row], Example]) -> None:
        self.table, self._example_of = table, example_of
        self._needed_keys = [
            table.key(name, "") for name in filter(table.has, table.roles.values())
        ]

    @functools.cached_property
    def _all(self) -> Iterator[Example]:
        return map(self._example, self.table)

    def __next__(self) -> Example:
        return next(self._all)

    def within(self, span: Span) -> Iterator[Example]:
        return map(self._example, self.table.rows_in(span))

    def _example(self, row: Row) -> Example:
        if not self.table.keeps_bad_rows:
            return self._example_of(row)
        try:
            require(not row.error, row.error or "")
            for key in self._needed_keys:
                if row.cells.get(key) is None:
                    raise InputError(f'{row.where}: "{key}" is missing or null.')
            return self._example_of(row)
        except InputError as error:
            return Example({}, None, row.where, row=row, error=str(error))
