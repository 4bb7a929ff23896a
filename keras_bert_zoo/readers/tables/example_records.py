"""Reads TFRecords of `tf.train.Example` as rows, with a column for each feature."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

from google.protobuf.message import DecodeError

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files import tfrecords
from keras_bert_zoo.files.text_file import RECORDS_BETWEEN_MARKS, WHOLE, InputFile, Mark, Span
from keras_bert_zoo.formats import tf_examples
from keras_bert_zoo.readers.tables.record_formats import Objects

_SAMPLE_RECORDS = 1000


class NotText(str):
    """Bytes that are not UTF-8, such as a binary key. `predict` writes them as they were."""

    raw: bytes

    @classmethod
    def of(cls, raw: bytes) -> Self:
        text = cls(raw, errors="replace")
        text.raw = raw
        return text


def _plain(value: Any) -> Any:
    if not isinstance(value, bytes):
        return value if value == value else None  # NaN is how pandas writes a missing value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return NotText.of(value)


def _features(
    file: InputFile, span: Span, parse: Callable[[bytes], Any] = tf_examples.parse
) -> Objects:
    contents = span.of(tfrecords.records(file, span.mark))
    for number, (_, content) in enumerate(contents, span.start + 1):
        where = f"{file.name}: record {number}"
        if content is None:
            yield where, InputError(f"{where}: is damaged, by its checksum. Copy the file again.")
            continue
        try:
            yield where, parse(content)
        except DecodeError:
            yield where, InputError(f"{where}: is not a tf.train.Example.")


def _sample(file: InputFile) -> list[tf_examples.Features]:
    first = _features(file, Span(0, _SAMPLE_RECORDS))
    return [features for _, features in first if isinstance(features, dict)]


def first_features(file: InputFile) -> tf_examples.Features | None:
    """Returns None for an empty file."""
    _, features = next(_features(file, Span(0, 1)), (None, None))
    if isinstance(features, InputError):
        raise features
    return features


class ExampleRecords:
    """Every feature is stored as a list. It is a column of lists if some record has several."""

    def __init__(self, file: InputFile) -> None:
        self._lists = {n for row in _sample(file) for n, values in row.items() if len(values) > 1}

    def __call__(self, file: InputFile, span: Span = WHOLE) -> Objects:
        return _features(file, span, lambda content: tf_examples.parse(content, self._cell))

    def _cell(self, name: str, values: Sequence[Any]) -> Any:
        if len(values) == 1 and name not in self._lists:
            return _plain(values[0])
        return list(map(_plain, values)) if values or name in self._lists else None


def marks(file: InputFile) -> tuple[int, list[Mark]]:
    """The number of records, and marks among them."""
    count, found = 0, []
    sizes = (length + tfrecords.FRAME_BYTES for length, _ in tfrecords.records(file, Mark()))
    for count, position in enumerate(itertools.accumulate(sizes, initial=0)):
        if count % RECORDS_BETWEEN_MARKS == 0:
            found.append(Mark(count, position=position))
    return count, found
