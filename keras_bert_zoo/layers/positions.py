"""Positions that attention sees by itself: rotations, and a bias by distance."""

import math

import numpy as np
import tensorflow as tf

_FARTHEST = 128  # from which on all distances share a bucket


class Rotation:
    """Turns each head's first half against its second, by angles that grow with the position."""

    def __init__(self, positions: tf.Tensor, head_size: int, base: float) -> None:
        # In float32, as the models were trained: far into a text, its rounding shows.
        exponents = np.arange(0, head_size, 2, dtype=np.float32) / np.float32(head_size)
        frequencies = 1 / (base ** exponents.astype(float)).astype(np.float32)
        angles = tf.cast(positions, tf.float32)[:, None, None] * frequencies
        cos, sin = tf.cos(angles), tf.sin(angles)
        self._cos, self._sin = tf.concat([cos, cos], axis=2), tf.concat([-sin, sin], axis=2)
        self._size = head_size

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """[tokens, hidden] -> the same."""
        shape = [-1, x.shape[1] // self._size, self._size]
        swapped = tf.reshape(tf.reverse(tf.reshape(x, [-1, 2, self._size // 2]), [1]), shape)
        cos, sin = (tf.cast(table, x.dtype) for table in (self._cos, self._sin))
        return tf.reshape(tf.reshape(x, shape) * cos + swapped * sin, [-1, x.shape[1]])


def distance_bias(table: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    """[buckets, heads] -> [heads, queries, keys].

    Each direction has half of the buckets: one for each near distance, then ever wider ones.
    """
    half, exact = table.shape[0] // 2, table.shape[0] // 4
    distances = np.arange(_FARTHEST + 1, dtype=np.float32)
    spread = np.log(np.maximum(distances / exact, 1)) / math.log(_FARTHEST / exact) * (half - exact)
    buckets = np.minimum(np.minimum(distances, exact) + spread.astype(int), half - 1).astype(int)
    by_offset = tf.gather(table, np.r_[buckets[::-1], buckets[1:] + half])
    offsets = tf.clip_by_value(tf.range(width) - tf.range(width)[:, None], -_FARTHEST, _FARTHEST)
    return tf.gather(tf.transpose(by_offset), offsets + _FARTHEST, axis=1)
