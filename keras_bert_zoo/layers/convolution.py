"""DeBERTa-v2's convolution over the embeddings, which is added to the first block's output."""

import keras
import tensorflow as tf

from keras_bert_zoo.layers import parts
from keras_bert_zoo.layers.layout import Layout
from keras_bert_zoo.specs.encoder import EncoderConfig


class Convolution(keras.layers.Layer):
    """A dense layer on each token beside its neighbours, so it needs no padding either."""

    def __init__(self, config: EncoderConfig, stddev: float) -> None:
        super().__init__(name="convolution")
        self.config, size = config, config.hidden_size
        self.dense = parts.Linear(config.convolution_size * size, size, stddev, "dense")
        self.norm = parts.Norm(config, "norm")
        self.built = True

    def call(
        self,
        embedded: tf.Tensor,
        hidden: tf.Tensor,
        *,
        layout: Layout,
        positions: tf.Tensor | None,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        config, count = self.config, tf.shape(embedded)[0]
        offsets = tf.range(config.convolution_size) - config.convolution_size // 2
        places = tf.expand_dims(layout.token_positions, 1) + offsets
        lengths = tf.expand_dims(tf.gather(layout.lengths, layout.token_rows), 1)
        is_in_row = tf.expand_dims((places >= 0) & (places < lengths), 2)
        tokens = tf.clip_by_value(tf.expand_dims(tf.range(count), 1) + offsets, 0, count - 1)
        neighbours = tf.where(is_in_row, tf.gather(embedded, tokens), tf.zeros([], embedded.dtype))
        side_by_side = tf.reshape(neighbours, [-1, config.convolution_size * config.hidden_size])
        added = parts.dropout(
            self.dense(layout.only(side_by_side, positions)), config.dropout_rate, seed
        )
        added = parts.ACTIVATIONS[config.convolution_activation](added)
        return self.norm(hidden + added, is_training=seed is not None)
