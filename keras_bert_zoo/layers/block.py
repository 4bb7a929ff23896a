"""One Transformer block, with its norms after each part or before it."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.layers import parts
from keras_bert_zoo.layers.attention import SelfAttention
from keras_bert_zoo.layers.attention_patterns import AttentionPattern
from keras_bert_zoo.specs.encoder import EncoderConfig

DROPOUTS = 3
_EXPANDED_DRAW = 2**21  # far from the seeds of any block's other dropouts


class Block(keras.layers.Layer):
    export_override: Any = (
        None  # what stands in for its feed-forward part, while an export is traced
    )

    def __init__(self, config: EncoderConfig, stddev: float, index: int) -> None:
        # Where no norm bounds the running sum, that stays in float32.
        super().__init__(name=f"block_{index}", autocast=not config.norms_first)
        self.config = config
        size, inner, has_bias = config.hidden_size, config.intermediate_size, config.mlp_bias
        self.attention = SelfAttention(config, stddev)
        is_normed = config.norms_first and index == 0  # by the embeddings
        self.attention_norm: Any = None if is_normed else parts.Norm(config, "attention_norm")
        expanded = inner * (1 + config.gated)
        self.expand = parts.Linear(
            size, expanded, stddev, "expand", has_bias and config.expand_bias
        )
        self.contract = parts.Linear(inner, size, stddev, "contract", has_bias)
        self.output_norm = parts.Norm(config, "output_norm")
        self.built = True

    def call(
        self,
        hidden: tf.Tensor,
        distances: tf.Tensor | None = None,
        *,
        pattern: AttentionPattern,
        positions: tf.Tensor | None,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        """[tokens, hidden] -> the same; or [batch * n, hidden] for `positions` [batch, n]."""
        config, is_training = self.config, seed is not None
        first, second = parts.next_seed(seed, 1), parts.next_seed(seed, 2)
        options = {"pattern": pattern, "distances": distances, "positions": positions, "seed": seed}
        kept = pattern.layout.only(hidden, positions)
        if not config.norms_first:
            attended = parts.dropout(self.attention(hidden, **options), config.dropout_rate, first)
            hidden = self.attention_norm(kept + attended, is_training=is_training)
            transformed = parts.dropout(
                self._feed_forward(hidden, seed), config.dropout_rate, second
            )
            return self.output_norm(hidden + transformed, is_training=is_training)

        normed = (
            self.attention_norm(hidden, is_training=is_training) if self.attention_norm else hidden
        )
        attended = self.attention(normed, **options)
        attended = parts.dropout(attended, config.attention_dropout_rate, first)
        hidden = tf.cast(kept, tf.float32) + tf.cast(attended, tf.float32)
        expanded = self._expanded(self.output_norm(hidden, is_training=is_training), is_training)
        transformed = self.contract(parts.dropout(expanded, config.dropout_rate, second))
        return hidden + tf.cast(transformed, tf.float32)

    def _feed_forward(self, hidden: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        if self.export_override:
            return self.export_override(hidden)
        expanded = self._expanded(hidden, is_training=seed is not None)
        if self.config.drops_expanded:
            seed = parts.next_seed(seed, _EXPANDED_DRAW)
            expanded = parts.dropout(expanded, self.config.dropout_rate, seed)
        return self.contract(expanded)

    def _expanded(self, hidden: tf.Tensor, is_training: bool) -> tf.Tensor:
        if not self.config.gated:
            return parts.activate(self.config.activation, self.expand(hidden), is_training)
        activated, gate = tf.split(self.expand(hidden), 2, axis=1)
        return parts.activate(self.config.activation, activated, is_training) * gate
