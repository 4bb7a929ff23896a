"""One Transformer block, with its norms after each part or before it."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.layers import parts
from keras_bert_zoo.layers.attention import SelfAttention
from keras_bert_zoo.layers.attention_patterns import View
from keras_bert_zoo.specs.encoder import EncoderConfig

DROPOUTS = 3


class Block(keras.layers.Layer):
    served: Any = None  # what stands in for its feed-forward part, while an export is traced

    def __init__(self, config: EncoderConfig, deviation: float, index: int) -> None:
        # Where no norm bounds the running sum, that stays in float32.
        super().__init__(name=f"block_{index}", autocast=not config.norms_first)
        self.config = config
        size, inner, has_bias = config.hidden_size, config.intermediate_size, config.mlp_bias
        self.attention = SelfAttention(config, deviation)
        is_normed = config.norms_first and index == 0  # by the embeddings
        self.attention_norm: Any = None if is_normed else parts.Norm(config, "attention_norm")
        self.expand = parts.Linear(size, inner * (1 + config.gated), deviation, "expand", has_bias)
        self.contract = parts.Linear(inner, size, deviation, "contract", has_bias)
        self.output_norm = parts.Norm(config, "output_norm")
        self.built = True

    def call(
        self,
        hidden: tf.Tensor,
        distances: tf.Tensor | None = None,
        *,
        view: View,
        positions: tf.Tensor | None,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        """[tokens, hidden] -> the same; or [batch * n, hidden] for `positions` [batch, n]."""
        config, learns = self.config, seed is not None
        first, second = parts.next_seed(seed, 1), parts.next_seed(seed, 2)
        options = {"view": view, "distances": distances, "positions": positions, "seed": seed}
        kept = view.layout.only(hidden, positions)
        if not config.norms_first:
            attended = parts.dropout(self.attention(hidden, **options), config.dropout_rate, first)
            hidden = self.attention_norm(kept + attended, learns=learns)
            fed = parts.dropout(self._fed(hidden, learns), config.dropout_rate, second)
            return self.output_norm(hidden + fed, learns=learns)

        normed = self.attention_norm(hidden, learns=learns) if self.attention_norm else hidden
        attended = self.attention(normed, **options)
        attended = parts.dropout(attended, config.attention_dropout_rate, first)
        hidden = tf.cast(kept, tf.float32) + tf.cast(attended, tf.float32)
        expanded = self._expanded(self.output_norm(hidden, learns=learns), learns)
        fed = self.contract(parts.dropout(expanded, config.dropout_rate, second))
        return hidden + tf.cast(fed, tf.float32)

    def _fed(self, hidden: tf.Tensor, learns: bool) -> tf.Tensor:
        return self.served(hidden) if self.served else self.contract(self._expanded(hidden, learns))

    def _expanded(self, hidden: tf.Tensor, learns: bool) -> tf.Tensor:
        if not self.config.gated:
            return parts.activate(self.config.activation, self.expand(hidden), learns)
        activated, gate = tf.split(self.expand(hidden), 2, axis=1)
        return parts.activate(self.config.activation, activated, learns) * gate
