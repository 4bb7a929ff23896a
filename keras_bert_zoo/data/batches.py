"""A batch as training and evaluation see it: `(batch, targets, weights)`, rows first.

A row of length 0 is filler. It gives a batch the shape that a device wants, and counts for nothing.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.errors import require

NO_TARGET = -1
Element = tuple[dict[str, tf.Tensor], tf.Tensor, tf.Tensor]
_BY_TOKEN = ("input_ids", "segment_ids")


def is_preprocessed(x: Any) -> bool:
    return isinstance(x, Mapping) and "input_ids" in x


def complete(batch: Mapping[str, tf.Tensor], targets: Any = None, weights: Any = None) -> Element:
    """Fills in what an element leaves out."""
    ones = tf.ones(tf.shape(batch["lengths"])[:1])
    targets = tf.zeros_like(ones, tf.int32) if targets is None else targets
    return dict(batch), targets, ones if weights is None else tf.cast(weights, tf.float32)


def real_rows(batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """[rows]: 1.0, or 0.0 for filler."""
    lengths = batch["lengths"]
    return tf.cast(tf.reduce_any(lengths > 0, range(1, lengths.shape.rank)), tf.float32)


def stacked(chunks: Sequence[tf.Tensor], fill: int) -> tf.Tensor:
    """Joins chunks of rows, padding their other axes to the largest."""
    shape = np.max([chunk.shape for chunk in chunks], axis=0)
    padded = []
    for chunk in chunks:
        growth = [(0, 0), *((0, n) for n in shape[1:] - chunk.shape[1:].as_list())]
        padded.append(np.pad(chunk, growth, constant_values=fill))
    return tf.constant(np.concatenate(padded))


def trimmed(element: Element) -> Element:
    """No wider than its longest row."""
    batch, targets, weights = element
    width = tf.maximum(tf.reduce_max(batch["lengths"]), 1)
    return batch | {name: batch[name][..., :width] for name in _BY_TOKEN}, targets, weights


def filled(element: Element, rows: Any, width: int | None = None) -> Element:
    """With filler up to `rows`. Given a `width` too, every shape is static."""
    batch, targets, weights = element

    def grown(tensor: tf.Tensor, fill: int, by_token: bool = False) -> tf.Tensor:
        sizes = [rows, *(tensor.shape[1:] if width else [None] * (tensor.shape.rank - 1))]
        if width and (by_token or sizes[-1] is None):
            sizes[-1] = width
        require(
            not width or None not in sizes,
            "static shapes need the number of choices. Give lists in place of a dataset.",
        )
        shape = tf.shape(tensor)
        growth = [[0, 0 if size is None else size - shape[axis]] for axis, size in enumerate(sizes)]
        padded = tf.pad(tensor, growth, constant_values=tf.cast(fill, tensor.dtype))
        return tf.ensure_shape(padded, sizes) if width else padded

    batch = {name: grown(tensor, 0, name in _BY_TOKEN) for name, tensor in batch.items()}
    return batch, grown(targets, NO_TARGET), grown(weights, 0)


def part(element: Element, number: Any, parts: int) -> tuple[Element, Any]:
    """One of several runs of rows, and its first row. Static shapes stay so if they divide."""
    rows = element[2].shape[0]
    if parts == 1:
        return element, 0
    if rows and rows % parts == 0:
        size = rows // parts
        split = tf.nest.map_structure(lambda t: _in_parts(t, parts, size)[number], element)
        return split, number * size
    size = -(-tf.size(element[2]) // parts)
    begin = tf.cast(number, tf.int32) * size
    return tf.nest.map_structure(lambda t: t[begin : begin + size], element), begin


def _in_parts(tensor: tf.Tensor, parts: int, size: int) -> tf.Tensor:
    shape = keras.ops.shape(tensor)[1:]
    return tf.reshape(tensor, [parts, size, *shape])


def in_batches(dataset: tf.data.Dataset, ranks: Mapping[str, int], size: int) -> tf.data.Dataset:
    """Batches a dataset of single examples. `ranks` are the inputs' ranks in a batch."""
    x = keras.utils.unpack_x_y_sample_weight(dataset.element_spec)[0]
    if is_preprocessed(x):
        return dataset
    specs = x if isinstance(x, Mapping) else {"text": x}
    name = next((name for name in ranks if name in specs), None)
    is_single = name is not None and specs[name].shape.rank == ranks[name] - 1
    return dataset.ragged_batch(size) if is_single else dataset
