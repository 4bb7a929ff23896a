"""Reads the rows of Parquet files, streamed, and the names of their classes."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

from keras_bert_zoo.files.text_file import WHOLE, InputFile, Span
from keras_bert_zoo.readers.tables.binary_formats import parsing
from keras_bert_zoo.readers.tables.record_formats import Objects

_BATCH_ROWS = 1024


class Cells(dict[str, Any]):
    """A row as Python's values, which also knows where it lies with its own types."""

    stored: tuple[Any, int]  # a record batch, and the row's place in it


@contextlib.contextmanager
def opened(file: InputFile) -> Iterator[Any]:
    import pyarrow.parquet  # slow to import, and few inputs need it

    with parsing(file, "Parquet"), file.open() as stream:
        # So that a large row group is not read all at once.
        yield pyarrow.parquet.ParquetFile(stream, pre_buffer=False, buffer_size=2**20)


def _batches(parquet: Any, span: Span) -> Iterator[Any]:
    """Only the row groups that the span reaches into are read."""
    end, group_end = parquet.metadata.num_rows if span.end is None else span.end, 0
    for group in range(parquet.num_row_groups):
        row, group_end = group_end, group_end + parquet.metadata.row_group(group).num_rows
        if group_end <= span.start:
            continue
        for batch in parquet.iter_batches(_BATCH_ROWS, [group], use_threads=False):
            if row >= end:
                return
            if row + len(batch) > span.start:
                yield batch[max(span.start - row, 0) : end - row]
            row += len(batch)


def rows(file: InputFile, span: Span = WHOLE) -> Objects:
    numbers = itertools.count(span.start + 1)
    with opened(file) as parquet:
        for batch in _batches(parquet, span):
            names = batch.schema.names
            for place, values in enumerate(zip(*map(_values, batch.columns), strict=True)):
                cells = Cells(zip(names, values, strict=True))
                cells.stored = (batch, place)
                yield f"{file}: row {next(numbers)}", cells


def _values(column: Any) -> list[Any]:
    import pyarrow as pa

    if "[ns" in str(column.type):  # which only pandas has a type for
        try:
            column = column.cast(_without_nanoseconds(column.type, as_text=False))
        except pa.ArrowInvalid:  # the last digits are in use
            column = column.cast(_without_nanoseconds(column.type, as_text=True))
    return list(map(_plain, column.to_pylist()))


def _without_nanoseconds(kind: Any, as_text: bool) -> Any:
    import pyarrow as pa

    def inner(field: Any) -> Any:
        return field.with_type(_without_nanoseconds(field.type, as_text))

    if pa.types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field))
    if hasattr(kind, "value_field"):
        return pa.large_list(inner(kind.value_field))
    if getattr(kind, "unit", None) != "ns":
        return kind
    if as_text:
        return pa.string()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")


def _plain(value: Any) -> Any:
    if isinstance(value, float) and value != value:  # how pandas may store a missing value
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def class_names(file: InputFile) -> dict[str, tuple[str, ...]]:
    """By column, what its numbers stand for, as Hugging Face's `datasets` notes it."""
    with opened(file) as parquet:
        noted = (parquet.schema_arrow.metadata or {}).get(b"huggingface", "{}")
        features = json.loads(noted).get("info", {}).get("features") or {}
        by_column = {column: set(_class_labels(feature)) for column, feature in features.items()}
    return {column: names.pop() for column, names in by_column.items() if len(names) == 1}


def _class_labels(feature: Any) -> Iterator[tuple[str, ...]]:
    """At any depth, since tags are in a list, and a span's label in a list of objects."""
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            yield tuple(map(str, names))
        case dict() | list():
            for inner in feature.values() if isinstance(feature, dict) else feature:
                yield from _class_labels(inner)
