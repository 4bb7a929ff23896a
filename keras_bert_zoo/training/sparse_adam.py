"""AdamW for an embedding table, of which a step uses few rows.

Both ways below give the dense update, and not the lazy one, which would skip rows that still have
momentum.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_bert_zoo.training import fused_adam

KEPT_AS_ROWS = 2**20  # weights
LARGE = 2**24


class RowGradient(tf.IndexedSlices):
    """A sparse gradient. Each row comes once, so that the values' norm is the gradient's."""

    @classmethod
    def of(cls, gradient: tf.IndexedSlices) -> "RowGradient":
        rows, places = tf.unique(gradient.indices)
        summed = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))
        return cls(summed, rows, gradient.dense_shape)

    def with_values(self, values: tf.Tensor) -> "RowGradient":
        return RowGradient(values, self.indices, self.dense_shape)


class RowUpdate(fused_adam.Update):
    def apply_rows(self, gradient: RowGradient) -> None:
        if math.prod(self.weight.shape) < LARGE:
            self._on_all_rows(gradient)
            return
        moving = tf.cast(tf.where(tf.identity(self.squares)[:, 0] > 0)[:, 0], tf.int32)
        rows = tf.unique(tf.concat([gradient.indices, moving], axis=0)).y
        tf.cond(
            tf.size(rows) < self.weight.shape[0] // 3,
            lambda: self._on_moving_rows(gradient, rows),
            lambda: self._on_all_rows(gradient),
        )

    def _on_all_rows(self, gradient: RowGradient) -> None:
        """Steps the table as if no row had a gradient, then corrects those that have one.

        The first part needs only the batch's ids, so it runs beside the forward pass.
        """
        rows, variables = gradient.indices, (self.weight, self.means, self.squares)
        weights, mean, square = (tf.gather(tf.identity(variable), rows) for variable in variables)
        # An op that writes to a variable while it is being read would copy it whole.
        with tf.control_dependencies([weights, mean, square]):
            self.apply(fused_adam.ScaledGradient(tf.zeros([]), tf.ones([])))
        step = self._step(rows, gradient.values, mean, square)
        weights = weights if self.decay is None else weights * self.decay
        _write(self.weight, rows, weights - step)

    def _on_moving_rows(self, gradient: RowGradient, rows: tf.Tensor) -> None:
        """A row that has never had a gradient has no moments, so Adam leaves it alone."""
        values = tf.pad(gradient.values, [[0, tf.size(rows) - tf.size(gradient.indices)], [0, 0]])
        step = self._step(
            rows, values, self.means.sparse_read(rows), self.squares.sparse_read(rows)
        )
        if self.decay is not None:
            fused_adam.multiply(self.weight, self.decay)
        _write(self.weight, rows, step, tf.raw_ops.ResourceScatterSub)

    def _step(
        self, rows: tf.Tensor, values: tf.Tensor, mean: tf.Tensor, square: tf.Tensor
    ) -> tf.Tensor:
        """Stores the rows' new moments, and gives what to subtract from their weights."""
        shared = self.shared
        mean += (values - mean) * (1 - shared["beta1"])
        square += (tf.square(values) - square) * (1 - shared["beta2"])
        _write(self.means, rows, mean)
        _write(self.squares, rows, square)
        rate = shared["lr"] * tf.sqrt(1 - shared["beta2_power"]) / (1 - shared["beta1_power"])
        return mean * rate / (tf.sqrt(square) + shared["epsilon"])


def _write(
    variable: tf.Variable,
    rows: tf.Tensor,
    values: tf.Tensor,
    scatter: Callable[..., Any] = tf.raw_ops.ResourceScatterUpdate,
) -> None:
    scatter(resource=variable.handle, indices=rows, updates=values)
    tf.raw_ops.DisableCopyOnRead(resource=variable.handle)  # or each read would now copy it whole
