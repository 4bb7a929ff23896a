"""AdamW for a large embedding table, of which a step uses few rows.

A row that has never had a gradient has no moments, so Adam leaves it alone. Working on the others
alone gives the dense update, and not the lazy one, which would skip rows that still have momentum.
"""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

LARGE = 2**24  # weights


class RowGradient(tf.IndexedSlices):
    """Each row comes once, so that the norm of the values is the gradient's."""

    @classmethod
    def of(cls, gradient: tf.IndexedSlices) -> "RowGradient":
        rows, places = tf.unique(gradient.indices)
        summed = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))
        return cls(summed, rows, gradient.dense_shape)

    def with_values(self, values: tf.Tensor) -> "RowGradient":
        return RowGradient(values, self.indices, self.dense_shape)


def update(
    gradient: RowGradient,
    variables: tuple[tf.Variable, tf.Variable, tf.Variable],
    decay: tf.Tensor | None,
    shared: Mapping[str, tf.Tensor],
    update_all: Callable[[], Any],
) -> None:
    """`variables` are the table and its two moments, and `shared` the arguments of Adam's op."""
    table, means, squares = variables
    moving = tf.cast(tf.where(tf.identity(squares)[:, 0] > 0)[:, 0], tf.int32)
    rows = tf.unique(tf.concat([gradient.indices, moving], axis=0)).y

    def update_rows() -> None:
        values = tf.pad(gradient.values, [[0, tf.size(rows) - tf.size(gradient.indices)], [0, 0]])
        mean, square = means.sparse_read(rows), squares.sparse_read(rows)
        mean += (values - mean) * (1 - shared["beta1"])
        square += (tf.square(values) - square) * (1 - shared["beta2"])
        rate = shared["lr"] * tf.sqrt(1 - shared["beta2_power"]) / (1 - shared["beta1_power"])
        step = mean * rate / (tf.sqrt(square) + shared["epsilon"])
        if decay is not None:  # the one op that multiplies a variable in place
            every_row = tf.range(table.shape[0])
            tf.raw_ops.ResourceScatterMul(resource=table.handle, indices=every_row, updates=decay)
        tf.raw_ops.ResourceScatterSub(resource=table.handle, indices=rows, updates=step)
        tf.raw_ops.ResourceScatterUpdate(resource=means.handle, indices=rows, updates=mean)
        tf.raw_ops.ResourceScatterUpdate(resource=squares.handle, indices=rows, updates=square)
        for variable in variables:  # or, after these ops, each read of it would copy it whole
            tf.raw_ops.DisableCopyOnRead(resource=variable.handle)

    tf.cond(tf.size(rows) < table.shape[0] // 3, update_rows, update_all)
