"""Index arithmetic for rows that lie end to end: row `i` is `values[splits[i]:splits[i + 1]]`.

`tf.RaggedTensor` can do all of this, with several times the ops to trace and to run.
"""

import numpy as np
import tensorflow as tf


def splits_of(counts: tf.Tensor) -> tf.Tensor:
    return tf.pad(tf.cumsum(counts), [[1, 0]])


def counts_of(splits: tf.Tensor) -> tf.Tensor:
    return splits[1:] - splits[:-1]


def search(ascending: tf.Tensor, values: tf.Tensor, side: str = "left") -> tf.Tensor:
    return tf.searchsorted(ascending[None], values[None], side=side)[0]


def rows_of(splits: tf.Tensor) -> tf.Tensor:
    """The row of each value."""
    return tf.cumsum(openings(splits[1:], splits[-1]))


def openings(begins: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """[size]: how many of the rows begin at each value. A row may begin at the very end."""
    return tf.raw_ops.Bincount(arr=begins, size=size + 1, weights=tf.zeros([0], tf.int32))[:-1]


def places_of(splits: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The place of each value within its row, given `rows_of(splits)`."""
    return tf.range(splits[-1]) - tf.gather(splits, rows)


def ranges(begins: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """`range(begin, begin + count)` for each pair, end to end."""
    return tf.raw_ops.RaggedRange(starts=begins, limits=begins + counts, deltas=1).rt_dense_values


def interleave(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.stack([first, second], axis=1), [-1])


def indices_of(flags: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(flags)[:, 0], tf.int32)


def splits_at(opens_row: tf.Tensor) -> tf.Tensor:
    """The splits of rows that begin where `opens_row` is true."""
    return tf.concat([indices_of(opens_row), tf.shape(opens_row)], axis=0)


def previous(values: tf.Tensor, fill: object) -> tf.Tensor:
    return tf.concat([[fill], values], axis=0)[:-1]


def following(values: tf.Tensor, fill: object) -> tf.Tensor:
    return tf.concat([values, [fill]], axis=0)[1:]


def take(values: tf.Tensor, indices: tf.Tensor, fill: object = 0) -> tf.Tensor:
    """`values[indices]`, with `fill` wherever the index is -1. `values` may be empty."""
    return tf.gather(tf.concat([[fill], values], axis=0), indices + 1)


def grid(splits: tf.Tensor) -> tf.Tensor:
    """[rows, longest] indices with which `take` pads the rows. It is at least one wide."""
    counts = counts_of(splits)
    places = tf.range(tf.maximum(tf.reduce_max(counts), 1))
    return tf.where(places < counts[:, None], splits[:-1, None] + places, -1)


def key(*points: tf.Tensor) -> tf.Tensor:
    """One integer for up to three code points."""
    last = tf.cast(points[-1], tf.int64)
    return key(*points[:-1]) * 2**21 + last if points[:-1] else last


class Lookup:
    """A map from keys to values, or to -1.

    Unlike a hash table, it needs no initializing in a server.
    """

    def __init__(self, keys: np.ndarray, values: np.ndarray) -> None:
        order = np.argsort(keys)
        self._keys = tf.constant(np.append(keys[order], tf.int64.max), tf.int64)
        self._values = tf.constant(np.append(values[order], -1), tf.int32)

    def __call__(self, keys: tf.Tensor) -> tf.Tensor:
        places = search(self._keys, keys)
        return tf.where(tf.gather(self._keys, places) == keys, tf.gather(self._values, places), -1)


def byte_counts(points: tf.Tensor) -> tf.Tensor:
    """Returns each code point's length in UTF-8."""
    return 1 + sum(tf.cast(points >= step, tf.int32) for step in (0x80, 0x800, 0x10000))


def decode(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The code points of all texts, and their splits. A bad byte becomes U+FFFD."""
    decoded = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8", Tsplits=tf.int32)
    return decoded.char_values, decoded.row_splits


def encode(points: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.UnicodeEncode(
        input_values=points, input_splits=splits, output_encoding="UTF-8"
    )


def valid_utf8(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")


def length(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.length(texts, unit="UTF8_CHAR")


def cut(texts: tf.Tensor, rows: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """`texts[row][start:end]` for each triple, in time that grows only with what is cut."""
    points, text_splits = decode(texts)
    chosen = ranges(tf.gather(text_splits, rows) + starts, ends - starts)
    return encode(tf.gather(points, chosen), splits_of(ends - starts))
