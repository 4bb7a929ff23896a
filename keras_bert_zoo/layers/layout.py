"""The map between a padded batch and its real tokens laid end to end.

Here and in the other layers, an axis is added by `tf.expand_dims`: LiteRT has no op for `[None]`.
"""

import copy

import numpy as np
import tensorflow as tf

HIDDEN = -1e9  # added to the attention score of a key that may not be seen
_STEPS = np.array([2, 4, 8, 16, 32], np.int32)
_WIDTH_STEP = 8


class Layout:
    """Moves values between `[batch, width, ...]` and `[tokens, ...]`.

    `capacity` fixes the number of flat tokens, as XLA needs. Those past the real ones are filler
    that nothing reads. Without it there are as many as the lengths add up to, or if `rounds` up to
    an eighth more: a server compiles, and keeps, code for each count that it meets.
    """

    def __init__(
        self,
        lengths: tf.Tensor,
        width: tf.Tensor,
        capacity: tf.Tensor | None = None,
        rounds: bool = False,
    ) -> None:
        self.lengths, self.rows = lengths, tf.size(lengths)
        self.is_static, self.is_exported = capacity is not None, rounds
        ends = tf.cumsum(lengths)
        self._begins = begins = ends - lengths
        if capacity is None:
            # Padding points at token 0, so there must be one even if every row is empty.
            capacity = tf.maximum(tf.reduce_sum(lengths), tf.minimum(self.rows, 1))
        if rounds:
            step = tf.reduce_max(tf.where(capacity >= 8 * _STEPS, _STEPS, 1))
            capacity = -(-capacity // step) * step
        tokens = tf.range(capacity)
        # The number of rows that end at or before each token. LiteRT has no `searchsorted`.
        end_marks = tf.scatter_nd(tf.expand_dims(ends, 1), tf.ones_like(ends), [capacity + 1])
        row = tf.cumsum(end_marks)[:-1]
        self.token_rows = tf.minimum(row, self.rows - 1)
        self.token_positions = tf.minimum(tokens - tf.gather(begins, self.token_rows), width - 1)
        self._pad_to(width)

    def _pad_to(self, width: tf.Tensor) -> None:
        self.width, self.mask = width, tf.range(width) < tf.expand_dims(self.lengths, 1)
        self.slots = tf.where(self.mask, tf.expand_dims(self._begins, 1) + tf.range(width), 0)

    def widened(self) -> "Layout":
        """The same tokens in rows of a round width, so that attention meets few shapes."""
        wider = copy.copy(self)
        wider._pad_to(-(-self.width // _WIDTH_STEP) * _WIDTH_STEP)
        return wider

    def flatten(self, padded: tf.Tensor) -> tf.Tensor:
        """[batch, width] -> [tokens]."""
        return tf.gather(
            tf.reshape(padded, [-1]), self.token_rows * self.width + self.token_positions
        )

    def pad(self, flat: tf.Tensor) -> tf.Tensor:
        """[tokens, size] -> [batch, width, size], with zeros for padding."""
        return tf.where(
            tf.expand_dims(self.mask, 2), tf.gather(flat, self.slots), tf.zeros([], flat.dtype)
        )

    def only(self, flat: tf.Tensor, positions: tf.Tensor | None) -> tf.Tensor:
        """[tokens, size] -> [batch * n, size], for `positions` [batch, n]. Without them, all."""
        if positions is None:
            return flat
        return tf.gather(flat, tf.reshape(tf.gather(self.slots, positions, batch_dims=1), [-1]))

    def mean(self, flat: tf.Tensor, skipped: tf.Tensor | None = None) -> tf.Tensor:
        """[tokens, size] -> [batch, size] in float32, leaving out each row's first tokens."""
        is_read = self.mask
        if skipped is not None:
            is_read &= tf.range(self.width) >= tf.expand_dims(skipped, 1)
        shares = tf.cast(is_read, tf.float32)
        shares /= tf.maximum(tf.reduce_sum(shares, axis=1, keepdims=True), 1)
        padded = tf.gather(tf.cast(flat, tf.float32), self.slots)
        return tf.squeeze(tf.matmul(tf.expand_dims(shares, 1), padded), 1)

    def attention_bias(self, causal: bool, positions: tf.Tensor | None = None) -> tf.Tensor:
        """[batch, 1, queries or 1, width], for queries at `positions`, or at all of them."""
        visible = tf.expand_dims(self.mask, 1)
        if causal:
            queries = tf.expand_dims(tf.range(self.width), 0) if positions is None else positions
            visible &= tf.range(self.width) <= tf.expand_dims(queries, 2)
        return tf.expand_dims(tf.where(visible, 0.0, HIDDEN), 1)
