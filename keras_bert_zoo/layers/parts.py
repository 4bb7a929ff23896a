"""The small pieces that the encoder and the heads are made of."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import private
from keras_bert_zoo.backend.placement import HOST
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.layers import custom_gradients, targets
from keras_bert_zoo.layers.lora import Adapter
from keras_bert_zoo.specs.encoder import EncoderConfig


@contextlib.contextmanager
def under_policy(policy: Any) -> Iterator[None]:
    """The dtype policy of the layers that are made in here."""
    earlier = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(earlier)


def gelu(x: tf.Tensor) -> tf.Tensor:
    if targets.IS_LITERT.get():  # whose converter knows only this form
        return tf.nn.gelu(x)
    # In this order, oneDNN can fuse it, and each op after the first can overwrite its input.
    return (tf.math.erf(x * math.sqrt(0.5)) + 1.0) * 0.5 * x


def activate(name: str, x: tf.Tensor, training: bool) -> tf.Tensor:
    return custom_gradients.gelu(x) if training and name == "gelu" else ACTIVATIONS[name](x)


ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "gelu": gelu,
    "gelu_tanh": lambda x: tf.nn.gelu(x, approximate=True),
    "identity": lambda x: x,
    "sigmoid": tf.sigmoid,
    "relu": tf.nn.relu,
    "silu": tf.nn.silu,
    "tanh": tf.tanh,
}


def initializer(stddev: float) -> Any:
    """A stddev of 0 draws nothing: it is for weights that a checkpoint is about to fill."""
    return keras.initializers.TruncatedNormal(stddev=stddev) if stddev else "zeros"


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


def draw_dropout(x: tf.Tensor, rate: float, seed: tf.Tensor) -> tuple[tf.Tensor, float]:
    """Returns the mask of kept elements, and the factor that rescales them."""
    # Drawing is most of the cost, so each element gets 16 random bits and not 32.
    size, dropped = tf.size(x), min(round(rate * 2**16), 2**16 - 1)
    pairs = tf.random.stateless_uniform([(size + 1) // 2], seed, None, None, tf.uint32)
    draws = tf.reshape(tf.reshape(tf.bitcast(pairs, tf.int16), [-1])[:size], tf.shape(x))
    return draws >= dropped - 2**15, 1 / (1 - dropped / 2**16)


def dropout(x: tf.Tensor, rate: float, seed: tf.Tensor | None) -> tf.Tensor:
    if seed is None or not rate:
        return x
    is_kept, factor = draw_dropout(x, rate, seed)
    return tf.where(is_kept, x, tf.zeros([], x.dtype)) * factor


class Linear(keras.layers.Dense):
    """A dense layer that is built at once."""

    export_override: Any = None  # what stands in for it while an export is traced

    def __init__(
        self, inputs: int, units: int, stddev: float, name: str, has_bias: bool = True
    ) -> None:
        super().__init__(units, None, has_bias, initializer(stddev), name=name)
        self.adapter: Any = None
        self.build((None, inputs))

    def __call__(self, x: tf.Tensor, **options: Any) -> tf.Tensor:
        return (self.export_override or super().__call__)(x, **options)

    def call(self, x: tf.Tensor, units: slice | None = None) -> tf.Tensor:
        """x: [n, inputs]. `units` asks for only some of the outputs."""
        kernel = tf.convert_to_tensor(self.kernel)
        y = tf.matmul(x, kernel if units is None else kernel[:, units])
        if self.adapter is not None:
            y += self.adapter(x, units=units)
        if not self.use_bias:
            return y
        bias = tf.convert_to_tensor(self.bias)
        # The new axis keeps the graph optimizer from fusing the two ops. oneDNN's fused kernel
        # is compiled anew for each row count, and without AVX-512 it has half the speed.
        y = tf.nn.bias_add(tf.expand_dims(y, 0), bias if units is None else bias[units])
        return tf.squeeze(y, 0)

    def enable_lora(
        self, rank: int, lora_alpha: float | None = None, parts: Sequence[bool] = (True,)
    ) -> None:
        """Adds an adapter as Keras does, but stores it apart, and gives the kernel no gradient."""
        require(self.adapter is None, f"{self.name} has an adapter already.")
        with private.unlocked(self), under_policy(self.dtype_policy):
            self.adapter = Adapter(self.kernel.shape, rank, lora_alpha or rank, parts)
        self.kernel.trainable = False
        for variable in self.adapter.weights:
            place = self.kernel.path.removesuffix(self.kernel.name)
            private.set_path(variable, f"{place}adapter/{variable.name}")

    def merged_kernel(self) -> np.ndarray:
        with tf.device(HOST):  # where no product is rounded to TF32
            return self.kernel.numpy() + self.adapter.change().numpy()

    def quantize(self, *arguments: Any, **options: Any) -> None:
        raise InputError(
            "these layers are quantized as they are exported: zoo.export(model, folder, "
            'precision="int8"), or `bert-zoo export --precision=int8`.'
        )


class Norm(keras.layers.Layer):
    """Layer normalization of [n, size], in float32 whatever the dtype policy."""

    def __init__(self, config: EncoderConfig, name: str, size: int | None = None) -> None:
        super().__init__(name=name, autocast=False)
        self.epsilon = config.layer_norm_epsilon
        add = functools.partial(self.add_weight, (size or config.hidden_size,), autocast=False)
        self.gamma = add(initializer="ones", name="gamma")
        self.beta = add(initializer="zeros", name="beta") if config.norm_bias else None
        self.built = True

    def call(self, x: tf.Tensor, is_training: bool = False) -> tf.Tensor:
        x = tf.cast(x, tf.float32)
        x = (
            custom_gradients.standardize(x, self.epsilon)
            if is_training
            else custom_gradients.standardized(x, self.epsilon)[0]
        )
        x = x * self.gamma if self.beta is None else tf.nn.bias_add(x * self.gamma, self.beta)
        return tf.cast(x, self.compute_dtype)
