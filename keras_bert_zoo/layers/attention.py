"""Multi-head self-attention over flat tokens: the only place where they are padded."""

import math

import keras
import tensorflow as tf

from keras_bert_zoo.layers import lean, parts
from keras_bert_zoo.layers.layout import Layout
from keras_bert_zoo.specs.encoder import EncoderConfig


class HeadLayout:
    """The indices that every block's attention needs, worked out once per batch.

    Seen as rows of `head_size`, one gather both pads the tokens and moves the heads forward.
    """

    def __init__(self, layout: Layout, config: EncoderConfig, learns: bool) -> None:
        self.layout, self.config = layout, config
        self._is_lean = learns and not layout.has_filler  # which has no place of its own
        self.bias = layout.attention_bias(config.causal)
        heads = tf.range(config.num_heads)
        first_rows = layout.token_rows * config.num_heads * layout.width + layout.token_positions
        self._merged = first_rows[:, None] + heads * layout.width
        self._indices = {count: self._split_indices(count) for count in (2, 3)}

    def _split_indices(self, count: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The row that goes to each padded place, and the place that each row goes to."""
        heads, layout = self.config.num_heads, self.layout
        within_token = tf.reshape(tf.range(count * heads), [count, 1, heads, 1])
        parts_begin = tf.range(count)[:, None] * (layout.rows * heads * layout.width)
        places = tf.reshape(self._merged[:, None, :] + parts_begin, [-1])
        return layout.slots[:, None, :] * (count * heads) + within_token, places

    def split(self, projected: tf.Tensor, count: int) -> list[tf.Tensor]:
        """[tokens, count * hidden] -> `count` of [batch, heads, width, head_size]."""
        rows = tf.reshape(projected, [-1, self.config.hidden_size // self.config.num_heads])
        indices, way_back = self._indices[count]
        if self._is_lean:
            return tf.unstack(lean.rearrange(rows, indices, way_back), count)
        return tf.unstack(tf.gather(rows, indices), count)

    def merge(self, attended: tf.Tensor) -> tf.Tensor:
        """[batch, heads, width, head_size] -> [tokens, hidden]."""
        rows = tf.reshape(attended, [-1, self.config.hidden_size // self.config.num_heads])
        return tf.reshape(tf.gather(rows, self._merged), [-1, self.config.hidden_size])


class SelfAttention(keras.layers.Layer):
    def __init__(self, config: EncoderConfig, deviation: float) -> None:
        super().__init__(name="attention")
        self.config = config
        size = config.hidden_size
        self.qkv = parts.Linear(size, 3 * size, deviation, "qkv")
        self.out = parts.Linear(size, size, deviation, "out")
        self.built = True

    def call(
        self,
        hidden: tf.Tensor,
        *,
        heads: HeadLayout,
        positions: tf.Tensor | None,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        """[tokens, hidden] -> the same; or [batch * n, hidden] for `positions` [batch, n]."""
        if positions is None:
            query, key, value = heads.split(self.qkv(hidden), 3)
            return self.out(heads.merge(self._attend(query, key, value, heads.bias, seed)))

        size, count = self.config.hidden_size, self.config.num_heads
        key, value = heads.split(self.qkv(hidden, units=slice(size, None)), 2)
        asking = tf.reshape(heads.layout.pick(hidden, positions), [-1, size])
        shape = [*tf.unstack(tf.shape(positions), 2), count, size // count]
        query = tf.transpose(tf.reshape(self.qkv(asking, units=slice(size)), shape), [0, 2, 1, 3])
        bias = heads.layout.attention_bias(self.config.causal, positions)
        attended = self._attend(query, key, value, bias, seed)
        return self.out(tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, size]))

    def _attend(
        self,
        query: tf.Tensor,
        key: tf.Tensor,
        value: tf.Tensor,
        bias: tf.Tensor,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        scale = 1 / math.sqrt(self.config.hidden_size // self.config.num_heads)
        scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32) * scale + bias
        if seed is None or not self.config.attention_dropout_rate:
            return tf.matmul(tf.cast(tf.nn.softmax(scores), value.dtype), value)
        is_kept, factor = parts.draw_dropout(scores, self.config.attention_dropout_rate, seed)
        return lean.attend(scores, is_kept, value) * factor
