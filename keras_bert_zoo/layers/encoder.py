"""The padding-free encoder."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_bert_zoo.layers import block, parts
from keras_bert_zoo.layers.attention import HeadLayout
from keras_bert_zoo.layers.embeddings import Embeddings
from keras_bert_zoo.layers.layout import Layout
from keras_bert_zoo.settings import EncoderConfig


class Encoded(NamedTuple):
    states: list[tf.Tensor]  # [tokens, hidden] after the embeddings, then after each block
    layout: Layout


class FlatEncoder(keras.layers.Layer):
    """Embeddings and blocks, which work on a batch's real tokens laid end to end.

    A batch is `input_ids` and `segment_ids` [batch, width] and `lengths` [batch]. With
    `initialize=False` the weights start at zero, for a checkpoint to fill.
    """

    def __init__(
        self, config: EncoderConfig, pooler: bool = True, initialize: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.config = config
        deviation = config.initializer_range if initialize else 0.0
        size = config.hidden_size
        self.embeddings = Embeddings(config, deviation)
        self.blocks = [
            block.Block(config, deviation, f"block_{i}") for i in range(config.num_layers)
        ]
        self.pooler = parts.Linear(size, size, deviation, "pooler") if pooler else None
        self.recomputes = False  # whether training keeps only each block's input
        self.built = True

    def call(self, batch: Mapping[str, tf.Tensor], training: bool | None = None) -> dict[str, Any]:
        """`sequence_output` [batch, width, hidden], zero at padding, and `pooled_output`."""
        states, layout = self.encode(batch, parts.dropout_seed(training, None))
        outputs = {"sequence_output": layout.pad(states[-1])}
        if self.pooler is not None:
            summary = layout.pick(states[-1], self.summary_positions(layout.lengths))[:, 0]
            outputs["pooled_output"] = self.pool(summary)
        return outputs

    def encode(
        self,
        batch: Mapping[str, tf.Tensor],
        seed: tf.Tensor | None = None,
        positions: tf.Tensor | None = None,
    ) -> Encoded:
        """Every layer's flat states. Dropout is on if there is a `seed`.

        Given `positions` [batch, n], the last block works only there, and its state is
        [batch * n, hidden].
        """
        ids, segments, lengths = (
            tf.cast(batch[name], tf.int32) for name in ("input_ids", "segment_ids", "lengths")
        )
        # Flattened here, on each replica: a flat batch would be split in the wrong places.
        layout = Layout(lengths, tf.shape(ids)[1], batch.get("capacity"))
        heads = HeadLayout(layout, self.config, learns=seed is not None)
        hidden = self.embeddings(
            layout.flatten(ids), layout.token_positions, layout.flatten(segments)
        )
        states = [parts.dropout(hidden, self.config.dropout_rate, seed)]
        for layer in self.blocks:
            seed = parts.next_seed(seed, block.DROPOUTS)
            wanted = positions if layer is self.blocks[-1] else None
            run: Any = functools.partial(layer.__call__, heads=heads, positions=wanted, seed=seed)
            if self.recomputes and seed is not None:  # which draws the same dropout again
                run = tf.recompute_grad(run)
            states.append(run(states[-1]))
        return Encoded(states, layout)

    def summary_positions(self, lengths: tf.Tensor) -> tf.Tensor:
        """[batch, 1]: `[CLS]`, or the last token in a causal model, where `[CLS]` sees nothing."""
        last = tf.maximum(tf.cast(lengths, tf.int32) - 1, 0)
        return (last if self.config.causal else tf.zeros_like(last))[:, None]

    def pool(self, summary: tf.Tensor) -> tf.Tensor:
        assert self.pooler is not None
        activation = tf.nn.relu if self.config.family == "distilbert" else tf.tanh
        return activation(self.pooler(summary))

    def compute_output_spec(self, batch: Any, training: bool | None = None) -> dict[str, Any]:
        rows, width = batch["input_ids"].shape
        size, dtype = self.config.hidden_size, self.compute_dtype
        specs = {"sequence_output": keras.KerasTensor((rows, width, size), dtype)}
        if self.pooler is not None:
            specs["pooled_output"] = keras.KerasTensor((rows, size), dtype)
        return specs
