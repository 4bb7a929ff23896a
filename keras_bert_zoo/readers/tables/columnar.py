"""Reads the rows of Parquet and Arrow files, streamed, and the names of their classes."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

from keras_bert_zoo.files.text_file import WHOLE, InputFile, Span
from keras_bert_zoo.readers.tables import binary_formats
from keras_bert_zoo.readers.tables.headers import distinct_names
from keras_bert_zoo.readers.tables.record_formats import Objects

_BATCH_ROWS = 1024


class Cells(dict[str, Any]):
    """A row as Python's values, which also knows where it lies with its own types."""

    stored: tuple[Any, int]  # a record batch, and the row's place in it


class _Parquet:
    def __init__(self, stream: Any) -> None:
        import pyarrow.parquet  # slow to import, and few inputs need it

        self._file = pyarrow.parquet.ParquetFile(
            stream,
            pre_buffer=False,  # so that a large row group is not read all at once
            buffer_size=2**20,
            coerce_int96_timestamp_unit="us",  # Spark's times. Nanoseconds end in the year 2262
        )
        self.schema = self._file.schema_arrow

    def count_rows(self) -> int:
        return self._file.metadata.num_rows

    def batches(self, start: int) -> Iterator[tuple[int, Any]]:
        """Yields each with its first row's number, from the row group that holds `start`."""
        group_end = 0
        for group in range(self._file.num_row_groups):
            row, group_end = group_end, group_end + self._file.metadata.row_group(group).num_rows
            if group_end > start:
                for batch in self._file.iter_batches(_BATCH_ROWS, [group], use_threads=False):
                    yield row, batch
                    row += len(batch)


class _Arrow:
    """Arrow's IPC stream, in which Hugging Face's `datasets` saves a split."""

    def __init__(self, stream: Any) -> None:
        import pyarrow.ipc

        self._reader = pyarrow.ipc.open_stream(stream)
        self.schema = self._reader.schema

    def count_rows(self) -> int:
        return sum(map(len, self._reader))

    def batches(self, start: int) -> Iterator[tuple[int, Any]]:
        """A stream has no index, so it is always read from its beginning."""
        row = 0
        for batch in self._reader:
            batch.validate(full=True)  # or a damaged offset would be followed out of its buffer
            for offset in range(0, len(batch), _BATCH_ROWS):
                yield row + offset, batch.slice(offset, _BATCH_ROWS)
            row += len(batch)


FORMATS: dict[str | None, type[_Parquet | _Arrow]] = {"Parquet": _Parquet, "Arrow": _Arrow}


@contextlib.contextmanager
def _opened(file: InputFile) -> Iterator[_Parquet | _Arrow]:
    kind = binary_formats.kind_of(file)
    with binary_formats.parsing(file, str(kind)), file.open() as stream:
        yield FORMATS[kind](stream)


def schema(file: InputFile) -> Any:
    """Names may repeat in it, as after a join. `rows` tells them apart."""
    with _opened(file) as table:
        return table.schema


def count_rows(file: InputFile) -> int:
    with _opened(file) as table:
        return table.count_rows()


def rows(file: InputFile, span: Span = WHOLE) -> Objects:
    numbers = itertools.count(span.start + 1)
    with _opened(file) as table:
        names = distinct_names(table.schema.names)
        for batch in _within(span, table.batches(span.start)):
            batch = batch.rename_columns(names)
            for place, values in enumerate(zip(*map(_values, batch.columns), strict=True)):
                cells = Cells(zip(names, values, strict=True))
                cells.stored = (batch, place)
                yield f"{file}: row {next(numbers)}", cells


def _within(span: Span, batches: Iterator[tuple[int, Any]]) -> Iterator[Any]:
    for row, batch in batches:
        if span.end is not None and row >= span.end:
            return
        if row + len(batch) > span.start:
            yield batch[max(span.start - row, 0) : None if span.end is None else span.end - row]


def _values(column: Any) -> list[Any]:
    import pyarrow as pa

    if "[ns" in str(column.type):  # which only pandas has a type for
        try:
            column = column.cast(_with_leaves(column.type, _in_microseconds))
        except pa.ArrowInvalid:  # the last digits are in use
            column = column.cast(_with_leaves(column.type, _nanoseconds_as_text))
    try:
        return list(map(_plain, column.to_pylist()))
    except (OverflowError, ValueError):
        return [_plain(_odd_value(column.slice(place, 1))) for place in range(len(column))]


def _odd_value(cell: Any) -> Any:
    """Python has no date past the year 9999, and no string of bytes that are not UTF-8."""
    import pyarrow as pa

    try:
        return cell[0].as_py()
    except UnicodeDecodeError:
        plain = _with_leaves(cell.type, lambda t: pa.binary() if "string" in str(t) else t)
    except (OverflowError, ValueError):
        plain = _with_leaves(cell.type, lambda t: pa.string() if pa.types.is_temporal(t) else t)
    return cell.cast(plain)[0].as_py()


def _with_leaves(kind: Any, change: Any) -> Any:
    """Returns a nested type with `change` applied to each type at its bottom."""
    import pyarrow as pa

    def inner(field: Any) -> Any:
        return field.with_type(_with_leaves(field.type, change))

    if pa.types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field))
    return pa.large_list(inner(kind.value_field)) if hasattr(kind, "value_field") else change(kind)


def _in_microseconds(kind: Any) -> Any:
    import pyarrow as pa

    if getattr(kind, "unit", None) != "ns":
        return kind
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")


def _nanoseconds_as_text(kind: Any) -> Any:
    import pyarrow as pa

    return pa.string() if getattr(kind, "unit", None) == "ns" else kind


def _plain(value: Any) -> Any:
    if isinstance(value, float) and value != value:  # how pandas may store a missing value
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def class_names(file: InputFile) -> dict[str, tuple[str, ...]]:
    """Returns each column's class names, as Hugging Face's `datasets` notes them."""
    with _opened(file) as table:
        noted = (table.schema.metadata or {}).get(b"huggingface", "{}")
        features = json.loads(noted).get("info", {}).get("features") or {}
        by_column = {column: set(_class_labels(feature)) for column, feature in features.items()}
    return {column: names.pop() for column, names in by_column.items() if len(names) == 1}


def _class_labels(feature: Any) -> Iterator[tuple[str, ...]]:
    """Yields class names at any depth, since tags and spans are in lists."""
    match feature:
        case {"_type": "ClassLabel", "names": list(names)}:
            yield tuple(map(str, names))
        case dict() | list():
            for inner in feature.values() if isinstance(feature, dict) else feature:
                yield from _class_labels(inner)
