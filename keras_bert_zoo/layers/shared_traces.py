"""Traces a block once for all that are alike, which takes seconds off the first training step."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import private
from keras_bert_zoo.layers.attention_patterns import AttentionPattern
from keras_bert_zoo.layers.block import Block
from keras_bert_zoo.layers.lora import Adapter
from keras_bert_zoo.layers.parts import Linear


class SharedTraces:
    """Block traces for one forward pass, since each captures that pass's attention pattern."""

    def __init__(self) -> None:
        self._traces: dict[Any, Callable[..., tf.Tensor]] = {}

    def run(
        self, layer: Block, pattern: AttentionPattern, seed: tf.Tensor, *inputs: tf.Tensor
    ) -> tf.Tensor:
        within = [layer, *private.layers_in(layer)]
        # A regularizer's loss could not leave the trace.
        if any(inner.activity_regularizer for inner in within):
            return layer(*inputs, pattern=pattern, positions=None, seed=seed)
        makeup = [(type(inner), inner.dtype_policy.name) for inner in within]
        adapters = [inner.description for inner in within if isinstance(inner, Adapter)]
        key = (pattern, repr([makeup, adapters, [(w.name, w.trainable) for w in layer.weights]]))
        if key not in self._traces:
            self._traces[key] = _of_any_weights(layer, pattern)
        values = list(map(tf.convert_to_tensor, private.uncast_values(layer.weights)))
        # A kernel is cast out here, so that the optimizer can take its gradient in 16 bits.
        linears = (inner for inner in within if isinstance(inner, Linear))
        dtypes = {id(linear.kernel): linear.compute_dtype for linear in linears}
        pairs = zip(layer.weights, values, strict=True)
        values = [tf.cast(value, dtypes.get(id(weight), value.dtype)) for weight, value in pairs]
        return self._traces[key](values, seed, *inputs)


def _of_any_weights(layer: Block, pattern: AttentionPattern) -> Callable[..., tf.Tensor]:
    def run(values: list[tf.Tensor], seed: tf.Tensor, *inputs: tf.Tensor) -> tf.Tensor:
        with keras.StatelessScope() as scope:
            for weight, value in zip(layer.weights, values, strict=True):
                scope.add_update((weight, value if weight.trainable else tf.stop_gradient(value)))
            return layer(*inputs, pattern=pattern, positions=None, seed=seed)

    return tf.function(run, autograph=False)
