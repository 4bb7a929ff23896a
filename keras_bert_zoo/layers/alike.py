"""Traces a block once for all that are alike, which takes seconds off the first training step."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import private
from keras_bert_zoo.layers.adapter import Adapter
from keras_bert_zoo.layers.block import Block
from keras_bert_zoo.layers.views import View


class SharedTraces:
    """For one forward pass, since a trace holds on to that pass's view."""

    def __init__(self) -> None:
        self._traces: dict[Any, Callable[..., tf.Tensor]] = {}

    def run(self, layer: Block, view: View, seed: tf.Tensor, *inputs: tf.Tensor) -> tf.Tensor:
        within = [layer, *private.layers_in(layer)]
        if any(own.activity_regularizer for own in within):  # whose loss could not leave the trace
            return layer(*inputs, view=view, positions=None, seed=seed)
        makeup = [(type(own), own.dtype_policy.name) for own in within]
        adapters = [own.description for own in within if isinstance(own, Adapter)]
        key = (view, repr([makeup, adapters, [(w.name, w.trainable) for w in layer.weights]]))
        if key not in self._traces:
            self._traces[key] = _of_any_weights(layer, view)
        values = list(map(tf.convert_to_tensor, private.uncast_values(layer.weights)))
        return self._traces[key](values, seed, *inputs)


def _of_any_weights(layer: Block, view: View) -> Callable[..., tf.Tensor]:
    def run(values: list[tf.Tensor], seed: tf.Tensor, *inputs: tf.Tensor) -> tf.Tensor:
        pairs = zip(layer.weights, values, strict=True)
        state = [(own, value if own.trainable else tf.stop_gradient(value)) for own, value in pairs]
        with keras.StatelessScope(state):
            return layer(*inputs, view=view, positions=None, seed=seed)

    return tf.function(run, autograph=False)
