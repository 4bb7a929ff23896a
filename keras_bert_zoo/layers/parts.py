"""The small pieces that the encoder and the heads are made of."""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.settings import EncoderConfig

_SQRT_HALF = math.sqrt(0.5)


def gelu(x: tf.Tensor) -> tf.Tensor:
    # Spelled in the order that TensorFlow's graph optimizer fuses into the matmul before it.
    return 0.5 * x * (1.0 + tf.math.erf(x * _SQRT_HALF))


@tf.custom_gradient
def _lean_gelu(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """Keeps only its input for the backward pass, where autodiff would keep four such tensors."""

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        with tf.control_dependencies([upstream]):  # or this would be computed early, and kept
            scaled = x * _SQRT_HALF
        density = tf.exp(-tf.square(scaled)) * scaled * (2 / math.sqrt(math.pi))
        return upstream * ((tf.math.erf(scaled) + density) * 0.5 + 0.5)

    return gelu(x), gradient


def activate(name: str, x: tf.Tensor, training: bool) -> tf.Tensor:
    return _lean_gelu(x) if training and name == "gelu" else ACTIVATIONS[name](x)


ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "gelu": gelu,
    "gelu_tanh": lambda x: tf.nn.gelu(x, approximate=True),
    "relu": tf.nn.relu,
    "silu": tf.nn.silu,
    "tanh": tf.tanh,
}


def initializer(deviation: float) -> Any:
    """A deviation of 0 draws nothing: it is for weights that a checkpoint is about to fill."""
    return keras.initializers.TruncatedNormal(stddev=deviation) if deviation else "zeros"


def dropout_seed(training: bool | None, seed: tf.Tensor | None) -> tf.Tensor | None:
    """The seed for a forward pass, or None for no dropout.

    The training step passes one that depends only on the step, so that a run can be repeated.
    """
    if not training:
        return None
    return tf.random.uniform([2], maxval=2**60, dtype=tf.int64) if seed is None else seed


def next_seed(seed: tf.Tensor | None, places: int) -> tf.Tensor | None:
    """The seed for the dropout that comes `places` later in the pass."""
    return None if seed is None else seed + tf.constant([0, places], tf.int64)


def dropout(x: tf.Tensor, rate: float, seed: tf.Tensor | None) -> tf.Tensor:
    if seed is None or not rate:
        return x
    kept = tf.random.stateless_uniform(tf.shape(x), seed) >= rate
    return x * (tf.cast(kept, x.dtype) * (1 / (1 - rate)))


class Linear(keras.layers.Dense):
    """A dense layer that is built at once, and adds its bias with the op that gets fused."""

    def __init__(self, inputs: int, units: int, deviation: float, name: str) -> None:
        super().__init__(units, kernel_initializer=initializer(deviation), name=name)
        self.build((None, inputs))

    def call(self, x: tf.Tensor, units: slice | None = None) -> tf.Tensor:
        """x: [n, inputs]. `units` asks for only some of the outputs."""
        kernel, bias = tf.convert_to_tensor(self.kernel), tf.convert_to_tensor(self.bias)
        if units is not None:
            kernel, bias = kernel[:, units], bias[units]
        return tf.nn.bias_add(tf.matmul(x, kernel), bias)


class Norm(keras.layers.Layer):
    """Layer normalization of [n, hidden], in float32 whatever the dtype policy."""

    def __init__(self, config: EncoderConfig, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.epsilon = config.layer_norm_epsilon
        shape = (config.hidden_size,)
        self.gamma = self.add_weight(shape=shape, initializer="ones", name="gamma", autocast=False)
        self.beta = self.add_weight(shape=shape, initializer="zeros", name="beta", autocast=False)
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.cast(x, tf.float32)
        centered = x - tf.reduce_mean(x, axis=1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centered), axis=1, keepdims=True)
        scaled = centered * tf.math.rsqrt(variance + self.epsilon) * self.gamma
        return tf.cast(tf.nn.bias_add(scaled, self.beta), self.compute_dtype)
