"""Which tokens see which, as the indices that attention needs. They are worked out once per batch.

Seen as rows of `head_size`, one gather both groups the flat tokens and moves the heads forward.
"""

import dataclasses

import tensorflow as tf

from keras_bert_zoo.layers import custom_gradients
from keras_bert_zoo.layers.layout import HIDDEN, Layout
from keras_bert_zoo.layers.positions import RotaryEmbedding, relative_rows
from keras_bert_zoo.specs.encoder import EncoderConfig

_BAND_QUERIES = 64


class AttentionPattern:
    """Groups of `size` queries. A token is at that place in that group."""

    bias: tf.Tensor  # [groups, 1, queries or 1, keys]
    is_by_head = False  # whether the rows are too long for all heads' scores at once

    def __init__(self, layout: Layout, config: EncoderConfig, base: float | None) -> None:
        self.layout, self.config = layout, config
        self.rotation = None
        if base:
            scaling = config.rotary_scaling or 1.0
            self.rotation = RotaryEmbedding(layout.token_positions, config.head_size, base, scaling)
        self.relative_rows = (
            relative_rows(config, layout.width) if config.relative_buckets else None
        )

    def _place(self, groups: tf.Tensor, places: tf.Tensor, size: tf.Tensor) -> None:
        heads = self.config.num_heads
        self._merged = tf.expand_dims(groups * heads * size + places, 1) + tf.range(heads) * size

    def group(self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> list[tf.Tensor]:
        """Three of [tokens, hidden] -> three of [groups, heads, places, head_size]."""
        raise NotImplementedError

    def merge(self, attended: tf.Tensor) -> tf.Tensor:
        """[groups, heads, size, head_size] -> [tokens, hidden]."""
        rows = tf.reshape(attended, [-1, self.config.head_size])
        return tf.reshape(tf.gather(rows, self._merged), [-1, self.config.hidden_size])


class FullAttention(AttentionPattern):
    """Each token sees its row, which is padded to the batch's width."""

    def __init__(self, layout: Layout, config: EncoderConfig, is_training: bool) -> None:
        super().__init__(layout, config, config.rotary_base)
        self._is_lean = is_training and not layout.is_static  # whose filler has no place of its own
        self.bias = layout.attention_bias(config.causal)
        self._place(layout.token_rows, layout.token_positions, layout.width)
        counts = (1,) if self.rotation else (2, 3)
        self._indices = {count: self._split_indices(count) for count in counts}

    def _split_indices(self, count: int) -> tuple[tf.Tensor, tf.Tensor]:
        """The row that goes to each padded place, and the place that each row goes to."""
        heads, layout = self.config.num_heads, self.layout
        within_token = tf.reshape(tf.range(count * heads), [count, 1, heads, 1])
        parts_begin = tf.expand_dims(tf.range(count), 1) * (layout.rows * heads * layout.width)
        places = tf.reshape(tf.expand_dims(self._merged, 1) + parts_begin, [-1])
        return tf.expand_dims(layout.slots, 1) * (count * heads) + within_token, places

    def split(self, projected: tf.Tensor, count: int) -> list[tf.Tensor]:
        """[tokens, count * hidden] -> `count` of [batch, heads, width, head_size]."""
        rows = tf.reshape(projected, [-1, self.config.head_size])
        indices, way_back = self._indices[count]
        if self._is_lean:
            return tf.unstack(custom_gradients.rearrange(rows, indices, way_back), count)
        return tf.unstack(tf.gather(rows, indices), count)

    def group(self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> list[tf.Tensor]:
        return [self.split(part, 1)[0] for part in (query, key, value)]


class SlidingWindowAttention(AttentionPattern):
    """Each token sees those near it in its row, at a cost that grows only with the tokens.

    The flat tokens are cut into groups, whose keys reach past them by a margin on both sides.
    """

    def __init__(self, layout: Layout, config: EncoderConfig) -> None:
        super().__init__(layout, config, config.local_rotary_base or config.rotary_base)
        count, reach = tf.size(layout.token_rows), (config.window or 0) // 2
        size, margin = tf.minimum(layout.width, _BAND_QUERIES), tf.minimum(layout.width - 1, reach)
        self._place(tf.range(count) // size, tf.range(count) % size, size)
        begins = tf.expand_dims(tf.range(-(-count // size)), 1) * size
        queries, keys = begins + tf.range(size), begins + tf.range(-margin, size + margin)

        offsets = tf.range(-margin, size + margin) - tf.expand_dims(tf.range(size), 1)
        is_near = (offsets >= -reach) & (offsets <= (0 if config.causal else reach))
        is_real = (keys >= 0) & (keys < tf.reduce_sum(layout.lengths))
        queries, keys = (tf.clip_by_value(tokens, 0, count - 1) for tokens in (queries, keys))
        query_rows, key_rows = (tf.gather(layout.token_rows, tokens) for tokens in (queries, keys))
        key_rows = tf.where(is_real, key_rows, -1)
        visible = (tf.expand_dims(query_rows, 2) == tf.expand_dims(key_rows, 1)) & is_near
        self.bias = tf.expand_dims(tf.where(visible, 0.0, HIDDEN), 1)
        heads = tf.expand_dims(tf.range(config.num_heads), 1)
        self._indices = [
            tf.expand_dims(tokens, 1) * config.num_heads + heads for tokens in (queries, keys, keys)
        ]

    def group(self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> list[tf.Tensor]:
        each = (tf.reshape(part, [-1, self.config.head_size]) for part in (query, key, value))
        return list(map(tf.gather, each, self._indices))


def in_full(layout: Layout, config: EncoderConfig, is_local: bool) -> FullAttention:
    """A layer's view as whole rows, at the square of their length even where it is a band."""
    if not is_local:
        return FullAttention(layout, config, is_training=False)
    base = config.local_rotary_base or config.rotary_base
    pattern = FullAttention(
        layout, dataclasses.replace(config, rotary_base=base), is_training=False
    )
    apart = tf.abs(tf.range(layout.width) - tf.range(layout.width)[:, None])
    pattern.bias = tf.where(apart <= (config.window or 0) // 2, pattern.bias, HIDDEN)
    return pattern
