"""One post-norm Transformer block."""

import keras
import tensorflow as tf

from keras_bert_zoo.layers import parts
from keras_bert_zoo.layers.attention import HeadLayout, SelfAttention
from keras_bert_zoo.specs.encoder import EncoderConfig

DROPOUTS = 3


class Block(keras.layers.Layer):
    def __init__(self, config: EncoderConfig, deviation: float, name: str) -> None:
        super().__init__(name=name)
        self.config = config
        size, inner = config.hidden_size, config.intermediate_size
        self.attention = SelfAttention(config, deviation)
        self.attention_norm = parts.Norm(config, "attention_norm")
        self.expand = parts.Linear(size, inner, deviation, "expand")
        self.contract = parts.Linear(inner, size, deviation, "contract")
        self.output_norm = parts.Norm(config, "output_norm")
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
        rate, learns = self.config.dropout_rate, seed is not None
        attended = self.attention(hidden, heads=heads, positions=positions, seed=seed)
        if positions is not None:
            hidden = tf.reshape(heads.layout.pick(hidden, positions), [-1, self.config.hidden_size])
        attended = parts.dropout(attended, rate, parts.next_seed(seed, 1))
        hidden = self.attention_norm(hidden + attended, learns=learns)
        fed = self.contract(parts.activate(self.config.activation, self.expand(hidden), learns))
        fed = parts.dropout(fed, rate, parts.next_seed(seed, 2))
        return self.output_norm(hidden + fed, learns=learns)
