"""Turns Python columns, and the batches of a tf.data pipeline, into the tensors that tasks read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from keras_bert_zoo.errors import listing
from keras_bert_zoo.specs.labels import LabelIndex


def is_symbolic(value: Any) -> bool:
    """Whether this is an element of a tf.data pipeline that is being traced."""
    first = next(iter(value.values()), None) if isinstance(value, Mapping) else value
    return tf.is_tensor(first) and not tf.executing_eagerly()


def strings(texts: Iterable[str]) -> tf.Tensor:
    # A lone surrogate becomes one "?", which keeps the offsets right.
    return tf.constant([text.encode(errors="replace") for text in texts], tf.string)


def ragged(values: Any, rows: Sequence[Sequence[Any]]) -> tf.RaggedTensor:
    """`values` holds one entry for each item of each row."""
    lengths = tf.constant([len(row) for row in rows], tf.int32)
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)


def as_ragged(values: tf.Tensor | tf.RaggedTensor) -> tf.RaggedTensor:
    """Converts a tf.data batch, which is ragged or, if it holds strings, padded with ""."""
    if not isinstance(values, tf.RaggedTensor):
        values = tf.RaggedTensor.from_tensor(
            values, padding="" if values.dtype == tf.string else None
        )
    return values.with_row_splits_dtype(tf.int32)


def label_indices(index: LabelIndex, values: tf.Tensor) -> tf.Tensor:
    """`index.find_all` in tf.data, where an unknown label fails when its batch is read."""
    if values.dtype.is_floating:
        values = tf.strings.regex_replace(tf.as_string(values), r"\.?0*$", "")
    elif values.dtype != tf.string:
        values = tf.as_string(tf.cast(values, tf.int64))
    matches = values[..., None] == list(index.exact)
    known = tf.reduce_any(matches, axis=-1)
    message = f"a label is not one of the model's ({listing(index.labels)}):"
    check = tf.debugging.Assert(tf.reduce_all(known), [message, values[~known]])
    with tf.control_dependencies([check]):
        return tf.gather(list(index.exact.values()), tf.argmax(matches, axis=-1))
