"""Reads the rows of Parquet files, streamed, and the names of their classes."""

import json
from collections.abc import Iterator
from typing import Any

from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers.tables.binary_formats import parsing
from keras_bert_zoo.readers.tables.record_formats import Objects


def rows(file: InputFile) -> Objects:
    import pyarrow.parquet  # slow to import, and few inputs need it

    with parsing(file, "Parquet"), pyarrow.parquet.ParquetFile(file.path) as opened:
        names, batches = opened.schema_arrow.names, opened.iter_batches(1024)
        values = (
            row for batch in batches for row in zip(*map(_values, batch.columns), strict=True)
        )
        for number, row in enumerate(values, 1):
            yield f"{file}: row {number}", dict(zip(names, row, strict=True))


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
    import pyarrow.parquet

    with parsing(file, "Parquet"):
        noted = (pyarrow.parquet.read_schema(file.path).metadata or {}).get(b"huggingface", "{}")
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
