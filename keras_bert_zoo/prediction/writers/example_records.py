"""Writes rows as TFRecords of `tf.train.Example`, with a feature for each column."""

import contextlib
import gzip
import json
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

from keras_bert_zoo.files import tfrecords
from keras_bert_zoo.formats import tf_examples

_INT64 = range(-(2**63), 2**63)


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and value in _INT64)


def _as_text(value: Any) -> str | bytes:
    return value if isinstance(value, str | bytes) else json.dumps(value, default=str)


def _features(name: str, cell: Any) -> Iterator[tuple[str, list[Any]]]:
    """Records become a feature for each field, as in tensorflow-datasets: `entities/start`."""
    values = cell if isinstance(cell, list) else [] if cell is None else [cell]
    if values and all(isinstance(value, dict) for value in values):
        for field in {field: None for value in values for field in value}:
            yield from _features(f"{name}/{field}", [value.get(field) for value in values])
    elif all(map(_is_number, values)):
        yield name, values
    else:
        yield name, list(map(_as_text, values))


@contextlib.contextmanager
def rows_to(stream: IO[bytes], is_gzipped: bool) -> Iterator[Callable[[Mapping[str, Any]], Any]]:
    def record(row: Mapping[str, Any]) -> bytes:
        features = dict(pair for column in row.items() for pair in _features(*column))
        return tfrecords.framed(tf_examples.serialize(features))

    packed = gzip.GzipFile("", "wb", 6, stream, mtime=0) if is_gzipped else None
    with packed or contextlib.nullcontext(stream) as target:
        yield lambda row: target.write(record(row))
