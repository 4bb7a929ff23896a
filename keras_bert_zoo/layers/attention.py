"""Multi-head self-attention over flat tokens: the only place where they are padded."""

import math
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import strategies
from keras_bert_zoo.layers import custom_gradients, parts, targets
from keras_bert_zoo.layers.attention_patterns import AttentionPattern, FullAttention
from keras_bert_zoo.layers.positions import relative_scores
from keras_bert_zoo.specs.encoder import EncoderConfig

_SHORT = 512  # a model that takes no more tokens never needs slices
_SCORES_AT_ONCE, _SCORES_AT_ONCE_ON_A_GPU = 2**21, 2**27
_POSITION_DRAW = 2**20  # far from the seeds of any block's other dropouts


class SelfAttention(keras.layers.Layer):
    export_override: Any = None  # gives DeBERTa's projected positions, while an export is traced

    def __init__(self, config: EncoderConfig, stddev: float) -> None:
        super().__init__(name="attention")
        terms = 3 if config.relative_buckets else 1
        self.config, self._scale = config, 1 / math.sqrt(terms * config.head_size)
        size, has_bias = config.hidden_size, config.attention_bias
        self.qkv = parts.Linear(size, 3 * size, stddev, "qkv", has_bias)
        self.out = parts.Linear(size, size, stddev, "out", has_bias)
        self.built = True

    def call(
        self,
        hidden: tf.Tensor,
        *,
        pattern: AttentionPattern,
        distances: tf.Tensor | None,
        positions: tf.Tensor | None,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        """[tokens, hidden] -> the same; or [batch * n, hidden] for `positions` [batch, n]."""
        is_plain = not pattern.rotation and distances is None
        if isinstance(pattern, FullAttention) and is_plain and positions is not None:
            return self.out(self._attend_at(positions, hidden, pattern, seed))
        query, key, value = self._project(hidden, pattern)
        bias = self._bias(query, key, pattern, distances, seed)
        is_long = isinstance(pattern, FullAttention) and self.config.max_length > _SHORT
        is_by_key = distances is None and not self.config.causal
        if is_long and is_by_key and targets.IS_LITERT.get():
            attended = pattern.merge(self._attend_head_by_head(query, key, value, bias))
        elif is_long and is_by_key and seed is None and not pattern.layout.is_static:
            is_on_gpu = strategies.gpu_bytes() and not pattern.layout.is_exported
            at_once = _SCORES_AT_ONCE_ON_A_GPU if is_on_gpu else _SCORES_AT_ONCE
            scaled = query * self._scale
            attended = pattern.merge(_attend_in_slices(scaled, key, value, bias, at_once))
        elif pattern.is_by_head and is_by_key and not self.config.attention_dropout_rate:
            attended = pattern.merge(self._attend_by_head(query, key, value, bias))
        else:
            attended = pattern.merge(self._attend(query, key, value, bias, seed))
        return self.out(pattern.layout.only(attended, positions))

    def attention_probs(
        self, hidden: tf.Tensor, pattern: FullAttention, distances: Any
    ) -> tf.Tensor:
        """[batch, heads, queries, keys]: the attention probabilities, before dropout."""
        query, key, _ = self._project(hidden, pattern)
        scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32) * self._scale
        probs = tf.nn.softmax(scores + self._bias(query, key, pattern, distances, None))
        return tf.where(pattern.layout.mask[:, None, :, None], probs, 0.0)

    def _bias(
        self,
        query: tf.Tensor,
        key: tf.Tensor,
        pattern: AttentionPattern,
        distances: tf.Tensor | None,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        """`distances` is a bias itself, or for DeBERTa a vector for each offset."""
        if distances is None:
            return pattern.bias
        if not self.config.relative_buckets:
            return pattern.bias + tf.cast(distances, tf.float32)
        if self.export_override:
            projected = self.export_override(pattern.relative_rows)
        else:
            seed = parts.next_seed(seed, _POSITION_DRAW)
            projected = self.projected(parts.dropout(distances, self.config.dropout_rate, seed))
        scores = relative_scores(query, key, *tf.unstack(tf.cast(projected, query.dtype), 2))
        return tf.cast(scores, tf.float32) + pattern.bias

    def projected(self, distances: tf.Tensor) -> tf.Tensor:
        """[n, hidden] -> [2, heads, n, head_size]: as queries and as keys, scaled as a score is."""
        config = self.config
        both = self.qkv(distances)[:, : 2 * config.hidden_size] * self._scale
        return tf.transpose(
            tf.reshape(both, [-1, 2, config.num_heads, config.head_size]), [1, 2, 0, 3]
        )

    def _project(self, hidden: tf.Tensor, pattern: AttentionPattern) -> list[tf.Tensor]:
        if isinstance(pattern, FullAttention) and not pattern.rotation:
            return pattern.split(self.qkv(hidden), 3)
        query, key, value = tf.split(self.qkv(hidden), 3, axis=1)
        turn = pattern.rotation or tf.identity
        return pattern.group(turn(query), turn(key), value)

    def _attend_at(
        self,
        positions: tf.Tensor,
        hidden: tf.Tensor,
        pattern: FullAttention,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        size, count = self.config.hidden_size, self.config.num_heads
        key, value = pattern.split(self.qkv(hidden, units=slice(size, None)), 2)
        flat_queries = self.qkv(pattern.layout.only(hidden, positions), units=slice(size))
        shape = [*tf.unstack(tf.shape(positions), 2), count, size // count]
        query = tf.transpose(tf.reshape(flat_queries, shape), [0, 2, 1, 3])
        bias = pattern.layout.attention_bias(self.config.causal, positions)
        attended = self._attend(query, key, value, bias, seed)
        return tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, size])

    def _attend_head_by_head(
        self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: tf.Tensor
    ) -> tf.Tensor:
        """Holds one head's scores at a time, with no loop in the graph."""
        parts_by_head = (tf.split(part, self.config.num_heads, 1) for part in (query, key, value))
        heads = zip(*parts_by_head, strict=True)
        return tf.concat([self._attend(q, k, v, bias, None) for q, k, v in heads], 1)

    def _attend_by_head(
        self, query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: tf.Tensor
    ) -> tf.Tensor:
        """The backward pass works each head's scores out again, so none are kept for it."""
        one = tf.recompute_grad(lambda q, k, v: self._attend(q, k, v, bias[:, 0], None))
        by_head = [tf.transpose(part, [1, 0, 2, 3]) for part in (query, key, value)]
        attended = tf.map_fn(
            lambda parts: one(*parts),
            by_head,
            fn_output_signature=value.dtype,
            parallel_iterations=1,
        )
        return tf.transpose(attended, [1, 0, 2, 3])

    def _attend(
        self,
        query: tf.Tensor,
        key: tf.Tensor,
        value: tf.Tensor,
        bias: tf.Tensor,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32) * self._scale + bias
        if seed is None or not self.config.attention_dropout_rate:
            return tf.matmul(tf.cast(tf.nn.softmax(scores), value.dtype), value)
        is_kept, factor = parts.draw_dropout(scores, self.config.attention_dropout_rate, seed)
        return custom_gradients.attend(scores, is_kept, value) * factor


def _attend_in_slices(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: tf.Tensor, at_once: int
) -> tf.Tensor:
    """A few heads at a time, or a part of one, since 8,192 tokens have 3 GB of scores."""
    heads, width, size = tf.unstack(tf.shape(query)[1:], 3)
    query, key, value = (tf.reshape(part, [-1, width, size]) for part in (query, key, value))
    bias = tf.repeat(bias[:, 0], heads, axis=0)
    queries = tf.clip_by_value(at_once // width, 1, width)
    together, cuts = tf.maximum(at_once // width // width, 1), -(-width // queries)
    count = tf.maximum(-(-tf.shape(query)[0] // together), 1) * cuts

    def one(number: tf.Tensor, results: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        first, begin = number // cuts * together, number % cuts * queries
        part = slice(first, first + together)
        scores = tf.matmul(query[part, begin : begin + queries], key[part], transpose_b=True)
        probs = tf.cast(tf.nn.softmax(tf.cast(scores, tf.float32) + bias[part]), value.dtype)
        return number + 1, results.write(number, tf.reshape(tf.matmul(probs, value[part]), [-1]))

    slices = tf.TensorArray(value.dtype, count, infer_shape=False, element_shape=[None])
    return tf.while_loop(lambda n, _: n < count, one, (0, slices), parallel_iterations=2)[
        1
    ].concat()
