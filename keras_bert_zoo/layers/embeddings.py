"""Token, position and segment embeddings, summed and normalized."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.errors import require
from keras_bert_zoo.layers import parts
from keras_bert_zoo.specs.encoder import EncoderConfig


class Embeddings(keras.layers.Layer):
    export_override: Any = None  # the token table as it is stored, while an export is traced

    def __init__(self, config: EncoderConfig, stddev: float) -> None:
        super().__init__(name="embeddings")
        self.config = config

        def table(name: str, rows: int) -> keras.Variable:
            shape = (rows, config.table_width)
            return self.add_weight(
                shape=shape, initializer=parts.initializer(stddev), name=name, autocast=False
            )

        self.tokens = table("tokens", config.vocab_size)
        self.positions = table("positions", config.position_rows) if config.position_rows else None
        self.segments = table("segments", config.num_segments) if config.num_segments else None
        self.norm = parts.Norm(config, "norm", config.table_width)
        self.built = True

    def call(self, ids: tf.Tensor, positions: tf.Tensor, segments: tf.Tensor) -> tf.Tensor:
        """Three of [tokens] -> [tokens, table_width]."""
        hidden = (
            self.export_override.rows(ids) if self.export_override else _look_up(self.tokens, ids)
        )
        if self.segments is not None:
            # RoBERTa's single row is added to every token.
            hidden += _look_up(self.segments, tf.minimum(segments, self.config.num_segments - 1))
        if self.positions is not None:
            hidden += _look_up(self.positions, positions + self.config.first_position)
        return self.norm(hidden)

    def checked(self, ids: tf.Tensor, positions: tf.Tensor, lengths: tf.Tensor) -> list[tf.Tensor]:
        """The first two, unless either is past its table, where a GPU would read zeros."""
        count, most = self.config.vocab_size, self.config.max_length
        conditions = {
            f"a token id is outside the vocabulary of {count:,}.": (ids >= 0) & (ids < count),
            f"a row has more than the {most:,} tokens that this model takes. Lower "
            "max_seq_length.": lengths <= most,
        }
        if tf.executing_eagerly():
            for message, holds in conditions.items():
                require(tf.reduce_all(holds), message)
        checks = [tf.debugging.Assert(tf.reduce_all(c), [m]) for m, c in conditions.items()]
        with tf.control_dependencies(checks):
            return [tf.identity(ids), tf.identity(positions)]

    def match(self, hidden: tf.Tensor) -> tf.Tensor:
        """[n, table_width] -> its product with each token's row, [n, vocabulary]."""
        if self.export_override:
            return tf.cast(self.export_override.product(hidden), hidden.dtype)
        return tf.matmul(hidden, tf.cast(self.tokens, hidden.dtype), transpose_b=True)


def _look_up(table: keras.Variable, rows: tf.Tensor) -> tf.Tensor:
    # Gathering from the variable itself would make every later read of it copy the whole table.
    return tf.gather(tf.identity(table), rows)
