"""A batch as training and evaluation see it, and the shapes that a device wants of it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.errors import require
from keras_bert_zoo.text.batch import NO_TARGET, Batch


class Element(NamedTuple):
    batch: Batch
    targets: Any  # a tensor, rows first. For a user's own model, several
    weights: tf.Tensor  # [rows]

    @classmethod
    def of(cls, batch: Any, targets: Any = None, weights: Any = None) -> "Element":
        """Fills in what `preprocess`, or a user's dataset, leaves out."""
        if isinstance(batch, Element):
            return batch
        batch = Batch.of(batch)
        ones = tf.ones(tf.shape(batch.lengths)[:1])
        targets = tf.zeros_like(ones, tf.int32) if targets is None else targets
        return cls(batch, targets, ones if weights is None else tf.cast(weights, tf.float32))

    @classmethod
    def from_arrays(cls, batch: Any, *others: Any) -> "Element":
        """The same of what a user has at hand, such as lists."""
        tensors = {name: tf.convert_to_tensor(v) for name, v in Batch.of(batch).as_dict().items()}
        return cls.of(tensors, *(None if v is None else tf.convert_to_tensor(v) for v in others))

    def trimmed(self) -> "Element":
        return self._replace(batch=self.batch.trimmed())

    def filled(self, rows: Any, width: int | None = None) -> "Element":
        """Pads the element with filler up to `rows`. Given a `width` too, every shape is static."""

        def grown(tensor: tf.Tensor, fill: int = 0, by_token: bool = False) -> tf.Tensor:
            sizes = [rows, *(tensor.shape[1:] if width else [None] * (tensor.shape.rank - 1))]
            if width and (by_token or sizes[-1] is None):
                sizes[-1] = width
            require(
                not width or None not in sizes,
                "static shapes need the number of choices or windows. Give lists, not a dataset.",
            )
            shape = tf.shape(tensor)
            growth = [[0, 0 if n is None else n - shape[axis]] for axis, n in enumerate(sizes)]
            padded = tf.pad(tensor, growth, constant_values=tf.cast(fill, tensor.dtype))
            return tf.ensure_shape(padded, sizes) if width else padded

        tokens = (grown(values, by_token=True) for values in self.batch[:2])
        batch = Batch(*tokens, *tf.nest.map_structure(grown, self.batch[2:]))
        targets = tf.nest.map_structure(lambda values: grown(values, NO_TARGET), self.targets)
        return Element(batch, targets, grown(self.weights))

    def only(self, is_kept: tf.Tensor) -> "Element":
        """Turns the other rows into filler, so that no shape changes."""

        def kept(tensor: tf.Tensor, fill: int = 0) -> tf.Tensor:
            by_row = tf.reshape(is_kept, [-1] + [1] * (tensor.shape.rank - 1))
            return tf.where(by_row, tensor, tf.cast(fill, tensor.dtype))

        batch = tf.nest.map_structure(kept, self.batch)
        return Element(batch, kept(self.targets, NO_TARGET), kept(self.weights))

    def part(self, number: Any, parts: int) -> tuple["Element", Any]:
        """One of several runs of rows, and its first row. Static shapes stay so if they divide."""
        rows = self.weights.shape[0]
        if parts == 1:
            return self, 0
        if rows and rows % parts == 0:
            size = rows // parts
            split = tf.nest.map_structure(lambda t: _in_parts(t, parts, size)[number], self)
            return split, number * size
        size = -(-tf.size(self.weights) // parts)
        begin = tf.cast(number, tf.int32) * size
        return tf.nest.map_structure(lambda t: t[begin : begin + size], self), begin


def _in_parts(tensor: tf.Tensor, parts: int, size: int) -> tf.Tensor:
    return tf.reshape(tensor, [parts, size, *keras.ops.shape(tensor)[1:]])


def is_preprocessed(x: Any) -> bool:
    """Whether a user's `x` is token ids, and not raw examples."""
    return isinstance(x, Batch) or (isinstance(x, Mapping) and "input_ids" in x)


def stacked(chunks: Sequence[tf.Tensor], fill: int = 0) -> tf.Tensor:
    """Joins chunks of rows, padding their other axes to the largest."""
    shape = np.max([chunk.shape for chunk in chunks], axis=0)
    padded = []
    for chunk in chunks:
        growth = [(0, 0), *((0, n) for n in shape[1:] - chunk.shape[1:].as_list())]
        padded.append(np.pad(chunk, growth, constant_values=fill))
    return tf.constant(np.concatenate(padded))


def in_batches(dataset: tf.data.Dataset, ranks: Mapping[str, int], size: int) -> tf.data.Dataset:
    """Batches a dataset of single examples. `ranks` are the inputs' ranks in a batch."""
    x = keras.utils.unpack_x_y_sample_weight(dataset.element_spec)[0]
    if is_preprocessed(x):
        return dataset
    specs = x if isinstance(x, Mapping) else {"text": x}
    name = next((name for name in ranks if name in specs), None)
    is_single = name is not None and specs[name].shape.rank == ranks[name] - 1
    return dataset.ragged_batch(size) if is_single else dataset
