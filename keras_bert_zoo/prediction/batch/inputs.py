"""A job's input files: a first pass that surveys each, and then any span of its rows."""

import bisect
import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from keras_bert_zoo.errors import InputError, NoRows, listing, log, require
from keras_bert_zoo.files import paths
from keras_bert_zoo.files.text_file import InputFile, Mark, Span
from keras_bert_zoo.prediction.writers import input_columns
from keras_bert_zoo.readers.examples import Example, Reader, check_inputs, take
from keras_bert_zoo.readers.table_examples import TableExamples
from keras_bert_zoo.readers.tables import columnar
from keras_bert_zoo.readers.tables.headers import column_key, distinct_names
from keras_bert_zoo.readers.tables.table import Table
from keras_bert_zoo.specs.commands import PredictOptions
from keras_bert_zoo.specs.data import ColumnMapping

_ROWS_AT_ONCE = 4096


class Piece(NamedTuple):
    file: InputFile
    size: int  # in bytes, when it was surveyed
    span: Span
    is_marked: bool  # or else the file is read from its beginning


class Survey(NamedTuple):
    """A record is a row, or a blank line between rows."""

    file: InputFile
    size: int
    records: int
    marks: Sequence[Mark]  # none where the layout can only be read from its beginning
    schema: pa.Schema  # empty, unless it was asked for
    first: Example | None  # the first good one, with its inputs' names and none of their values

    def piece(self, start: int, end: int) -> Piece:
        before = bisect.bisect(self.marks, start, key=lambda mark: mark.record)
        mark = self.marks[before - 1] if before else Mark()
        return Piece(self.file, self.size, Span(start, end, mark), bool(self.marks))


class Inputs:
    """Reads a job's files. It keeps the last one open, so that consecutive pieces are cheap."""

    def __init__(self, reader: Reader, columns: ColumnMapping) -> None:
        self._reader, self._columns = reader, columns
        self._name, self._taken = "", 0
        self._examples: Iterator[Example] = iter(())

    def survey(self, file: InputFile, with_schema: bool) -> Survey:
        survey = Survey(file, _size_of(file), 0, [], pa.schema([]), None)
        with _quietly(), contextlib.suppress(NoRows) if file.is_part else contextlib.nullcontext():
            return self._filled(survey, with_schema)
        return survey

    def _filled(self, survey: Survey, with_schema: bool) -> Survey:
        examples = self._reader(survey.file, self._columns, False)
        table = examples.table if isinstance(examples, TableExamples) else None
        if first := next((example for example in examples if not example.error), None):
            survey = survey._replace(first=Example(dict.fromkeys(first.x), None, first.where))
        if marked := table.marks() if table else None:
            survey = survey._replace(records=marked[0], marks=marked[1])
        if table and (table.has_only_texts or table.is_columnar):
            return survey._replace(schema=_stated_schema(table))
        if marked and not with_schema:
            return survey
        count, schema = _count_and_schema(self._reader(survey.file, self._columns, False))
        return survey._replace(records=survey.records or count, schema=schema)

    def examples_in(self, piece: Piece) -> Iterator[Example]:
        file, span = piece.file, piece.span
        require(_size_of(file) == piece.size, f"{file}: has changed since the job began.")
        if file.name != self._name or self._taken > span.start:
            self._name, self._taken = file.name, 0
            self._examples = self._reader(file, self._columns, False)
        if isinstance(self._examples, TableExamples) and piece.is_marked:
            yield from self._examples.within(span)
            return
        assert span.end is not None
        for example in itertools.islice(self._examples, span.end - self._taken):
            self._taken += 1
            if self._taken > span.start:
                yield example


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The pass that predicts says all the same."""
    log.addFilter(nothing := lambda _: False)
    try:
        yield
    finally:
        log.removeFilter(nothing)


def _size_of(file: InputFile) -> int:
    if file.path.is_dir():
        return len(paths.visible_files(file.path))
    with file.open() as stream:
        return stream.seek(0, os.SEEK_END)


def _stated_schema(table: Table) -> pa.Schema:
    """Returns the schema of a table whose columns' types are known without reading its rows."""
    keys = input_columns.schema_of([table.partition])
    if table.is_columnar:
        fields = columnar.schema(table.file)
    else:
        fields = [pa.field(name, pa.string()) for name in table.own_columns]
    return pa.schema([*map(pa.Field.with_name, fields, distinct_names(table.own_columns)), *keys])


def _count_and_schema(examples: Iterator[Example]) -> tuple[int, pa.Schema]:
    count, schema = 0, pa.schema([])
    while group := take(examples, _ROWS_AT_ONCE):
        of_group = input_columns.schema_of(list(map(input_columns.cells_of, group)))
        count, schema = count + len(group), input_columns.united([schema, of_group])
    return count, schema


def digest(file: InputFile) -> str:
    if file.path.is_dir():
        inside = [
            (str(p.relative_to(file.path)), paths.digest(p)) for p in paths.visible_files(file.path)
        ]
        return hashlib.sha256(repr(inside).encode()).hexdigest()
    with file.open() as stream:
        content = hashlib.file_digest(stream, "sha256").hexdigest()
    return f"{content} {file.partition}" if file.partition else content


class Layout(NamedTuple):
    """The columns and the row count of all of a job's files together."""

    records: int
    input_names: tuple[str, ...]  # of the model's inputs
    kept: pa.Schema  # the columns that are written beside the predictions

    @classmethod
    def of(cls, surveys: Sequence[Survey], options: PredictOptions) -> "Layout":
        records = sum(survey.records for survey in surveys)
        require(records, f"{listing((survey.file for survey in surveys), 3)}: there are no rows.")
        firsts = [survey.first for survey in surveys if survey.first]
        for first in firsts:
            check_inputs(first, firsts[0])
        schema = input_columns.united(survey.schema for survey in surveys)
        if options.kept_columns is not None:
            kept = dict.fromkeys(_column_named(name, schema) for name in options.kept_columns)
            schema = pa.schema(map(schema.field, kept))
        return cls(records, tuple(firsts[0].x) if firsts else (), schema)


def _column_named(name: str, schema: pa.Schema) -> str:
    alike = [column for column in schema.names if column_key(column) == column_key(name)]
    if name not in alike and len(alike) != 1:
        raise InputError(
            f'--keep_columns: no column "{name}". They are {listing(schema.names, 20)}.'
        )
    return name if name in alike else alike[0]


def divided(surveys: Sequence[Survey], count: int) -> list[list[Piece]]:
    """Divides all records, in order, into `count` runs of equal length."""
    total, begin = sum(survey.records for survey in surveys), 0
    bounds = [total * number // count for number in range(count + 1)]
    runs: list[list[Piece]] = [[] for _ in range(count)]
    for survey in surveys:
        end = begin + survey.records
        for number in range(bisect.bisect(bounds, begin) - 1, bisect.bisect_left(bounds, end)):
            start, stop = max(bounds[number], begin), min(bounds[number + 1], end)
            runs[number] += [survey.piece(start - begin, stop - begin)] if start < stop else []
        begin = end
    return runs
