"""Positions that attention sees by itself: rotations, a bias by distance, and DeBERTa's."""

import math

import numpy as np
import tensorflow as tf

from keras_bert_zoo.specs.encoder import EncoderConfig

_FARTHEST = 128  # from which on all distances share a bucket


class RotaryEmbedding:
    """Turns each head's first half against its second, by angles that grow with the position."""

    def __init__(self, positions: tf.Tensor, head_size: int, base: float, scaling: float) -> None:
        # In float32, as the models were trained: far into a text, its rounding shows.
        exponents = np.arange(0, head_size, 2, dtype=np.float32) / np.float32(head_size)
        frequencies = 1 / (base ** exponents.astype(float)).astype(np.float32) / np.float32(scaling)
        angles = tf.reshape(tf.cast(positions, tf.float32), [-1, 1, 1]) * frequencies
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
    offsets = tf.range(width) - tf.expand_dims(tf.range(width), 1)
    offsets = tf.clip_by_value(offsets, -_FARTHEST, _FARTHEST)
    return tf.gather(tf.transpose(by_offset), offsets + _FARTHEST, axis=1)


def relative_rows(config: EncoderConfig, width: tf.Tensor) -> tf.Tensor:
    """DeBERTa's row for a query that is `width` tokens after its key, and so on to as many before.

    Near distances have a row each, and those further off ever wider buckets.
    """
    assert config.relative_buckets
    reach, near = config.relative_buckets, config.relative_buckets // 2
    farthest = config.farthest_distance if config.farthest_distance > 0 else config.max_positions
    offsets = np.arange(-config.max_positions, config.max_positions + 1)
    # In float32, whose rounding decides at the edge of a bucket.
    ratios = np.maximum(np.abs(offsets), near).astype(np.float32) / np.float32(near)
    far = np.ceil(np.log(ratios) / np.log(np.float32((farthest - 1) / near)) * np.float32(near - 1))
    buckets = np.where(np.abs(offsets) <= near, offsets, np.sign(offsets) * (far + near))
    rows = np.clip(buckets + reach, 0, 2 * reach - 1).astype(np.int32)
    wanted = tf.clip_by_value(tf.range(width, -width - 1, -1), offsets[0], offsets[-1])
    return tf.gather(rows, wanted + config.max_positions)


def relative_scores(
    query: tf.Tensor, key: tf.Tensor, of_queries: tf.Tensor, of_keys: tf.Tensor
) -> tf.Tensor:
    """Content to position, plus position to content: [batch, heads, queries, keys].

    The last two are the projections of the `relative_rows`, as [heads, 2 * width + 1, head_size].
    """
    to_position = tf.matmul(query, of_keys, transpose_b=True)
    from_position = tf.matmul(key, tf.reverse(of_queries, [1]), transpose_b=True)
    return _by_place(to_position) + tf.transpose(_by_place(from_position), [0, 1, 3, 2])


def _by_place(by_offset: tf.Tensor) -> tf.Tensor:
    """[batch, heads, width, 2 * width + 1] -> [batch, heads, width, width].

    Row i needs the columns from width - i on. Cut into blocks of `width`, those are the odd
    blocks, which is much faster than gathering single values.
    """
    shape = tf.shape(by_offset)
    blocks = tf.reshape(by_offset, [shape[0], shape[1], shape[3], shape[2]])
    return tf.gather(blocks, 2 * tf.range(shape[2]) + 1, axis=2)
