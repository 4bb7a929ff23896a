"""An export's dense layers and token table in each precision.

Attention's softmax, the norms and the running sums stay float32 in all of them.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import onednn, private
from keras_bert_zoo.layers import parts
from keras_bert_zoo.layers.block import Block
from keras_bert_zoo.layers.embeddings import Embeddings
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.specs.encoder import EncoderConfig

_ROOT_HALF = math.sqrt(0.5)


class Matrix:
    """A kernel [inputs, units], or if `transposed` a table [tokens, width], as it is stored."""

    gives = tf.float32  # the type of a product
    tolerance = 0.0  # of a weight, as a share of the largest for its unit

    def __init__(self, weight: Any, units: slice | None = None, transposed: bool = False) -> None:
        self._weight, self._units, self.transposed = weight, units, transposed
        self.name = weight.path
        with tf.init_scope():
            self.stored = self._variables()

    def exact(self) -> np.ndarray:
        return self._weight.value.numpy()[:, self._units or slice(None)]

    def _variables(self) -> list[tf.Variable]:
        return [tf.Variable(self.exact()) if self._units else self._weight.value]

    def restored(self, values: Any, *_: Any) -> tf.Tensor:
        """As float32, given what is `stored`, or the same units of each of those."""
        return tf.cast(values, tf.float32)

    def is_faithful(self, *stored: np.ndarray) -> bool:
        exact = self.exact()
        peaks = np.abs(exact).max(axis=int(self.transposed), keepdims=True)
        return bool((np.abs(self.restored(*stored) - exact) <= self.tolerance * peaks).all())

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        return self.restored(*(tf.gather(tf.identity(variable), ids) for variable in self.stored))

    def product(self, x: tf.Tensor) -> tf.Tensor:
        (values,) = self.stored
        return tf.matmul(tf.cast(x, values.dtype), values, transpose_b=self.transposed)


class Bfloat16Matrix(Matrix):
    gives, tolerance = tf.bfloat16, 2**-8

    def _variables(self) -> list[tf.Variable]:
        return [tf.Variable(tf.cast(self.exact(), tf.bfloat16))]


class Int8Matrix(Matrix):
    """Each unit has a scale of its own, and so has each token that goes through."""

    tolerance = 0.51 / onednn.STEPS

    def _variables(self) -> list[tf.Variable]:
        exact = self.exact()
        peaks = np.abs(exact).max(axis=int(self.transposed), keepdims=True)
        steps = np.rint(exact / np.where(peaks > 0, peaks / onednn.STEPS, 1)).astype(np.int8)
        return [tf.Variable(steps), tf.Variable(peaks.ravel())]

    def restored(self, values: Any, *peaks: Any) -> tf.Tensor:
        step = tf.convert_to_tensor(peaks[0]) * (1 / onednn.STEPS)
        return tf.cast(values, tf.float32) * (step[:, None] if self.transposed else step)

    def product(self, x: tf.Tensor, factor: float = 1, peak: tf.Tensor | None = None) -> tf.Tensor:
        """`peak` [n, 1] bounds each row's magnitudes, if the caller knows a cheaper way to it."""
        x = tf.cast(x, tf.float32)
        # A row of zeros becomes NaN here, some steps in the op, and zeros again below.
        peak = tf.reduce_max(tf.abs(x), axis=1, keepdims=True) if peak is None else peak
        steps, peaks = map(tf.convert_to_tensor, self.stored)
        kernel = tf.bitcast(steps, tf.qint8)
        rows = x * tf.math.reciprocal(peak)
        return onednn.quantized_matmul(rows, kernel, peaks, self.transposed, factor) * peak


_MATRICES = {"float32": Matrix, "bfloat16": Bfloat16Matrix, "int8": Int8Matrix}


def _merged_kernel(layer: parts.Linear) -> keras.Variable:
    if layer.adapter is None:
        return layer.kernel
    return keras.Variable(layer.merged_kernel(), name=layer.kernel.name)


class _Dense:
    """Stands in for a `Linear`. Its ops are in the order in which a server fuses them."""

    def __init__(
        self, layer: parts.Linear, make: Callable[..., Matrix], stays_narrow: bool
    ) -> None:
        self._layer, self._make, self._stays_narrow = layer, make, stays_narrow
        self._by_units: dict[int | None, tuple[Matrix, Any]] = {}  # by the first unit; None is all
        self._kernel = _merged_kernel(layer)

    def __call__(self, x: tf.Tensor, units: slice | None = None) -> tf.Tensor:
        if units is None and self._by_units and None not in self._by_units:
            # Another signature reads queries apart from keys and values. One copy serves both.
            firsts = sorted(first or 0 for first in self._by_units)
            return tf.concat([self._product(x, first) for first in firsts], axis=1)
        layer, first = self._layer, None if units is None else units.start or 0
        if first not in self._by_units:
            matrix, bias = self._make(self._kernel, units), None
            if layer.use_bias:
                with tf.init_scope():
                    bias = tf.Variable(tf.cast(layer.bias[units or slice(None)], matrix.gives))
            self._by_units[first] = matrix, bias
        return self._product(x, first)

    def _product(self, x: tf.Tensor, first: int | None) -> tf.Tensor:
        matrix, bias = self._by_units[first]
        y = matrix.product(x)
        y = y if bias is None else tf.nn.bias_add(y, bias)
        return y if self._stays_narrow else tf.cast(y, self._layer.compute_dtype)


class _Int8FeedForward:
    """Stands in for two dense layers with GELU between, which is three passes here and not six."""

    _LOWEST = 0.2404  # how far GELU times √2 reaches below zero

    def __init__(self, block: Block, make: Callable[..., Any]) -> None:
        self._layers = [
            (make(_merged_kernel(layer)), layer.bias) for layer in (block.expand, block.contract)
        ]

    @staticmethod
    def suits(config: EncoderConfig) -> bool:
        is_plain = config.mlp_bias and not config.gated and not config.norms_first
        return is_plain and config.activation == "gelu"

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        (expand, inner_bias), (contract, bias) = self._layers
        scaled = tf.nn.bias_add(
            expand.product(x, _ROOT_HALF), tf.convert_to_tensor(inner_bias) * _ROOT_HALF
        )
        active = (tf.math.erf(scaled) + 1.0) * scaled
        peak = tf.maximum(tf.reduce_max(active, axis=1, keepdims=True), self._LOWEST)
        return tf.nn.bias_add(contract.product(active, _ROOT_HALF, peak), bias)


class QuantizedWeights:
    """A model's weights in one precision, for the functions of its export."""

    def __init__(self, model: keras.Model, precision: str, slice_tokens: int) -> None:
        self.matrices: list[Matrix] = []  # a kernel's are made when it is first traced
        self._kind = _MATRICES[precision]
        layers = private.layers_in(model)
        blocks = [layer for layer in layers if isinstance(layer, Block)]
        narrow = [layer for block in blocks for layer in (block.attention.qkv, block.expand)]
        dense = [layer for layer in layers if isinstance(layer, parts.Linear)]
        self._stand_ins: dict[Any, Any] = {
            **{layer: _Dense(layer, self._matrix, layer in narrow) for layer in dense},
            **{
                layer: self._matrix(layer.tokens, transposed=True)
                for layer in layers
                if isinstance(layer, Embeddings)
            },
            **{layer: slice_tokens for layer in layers if isinstance(layer, Encoder)},
        }
        self._stand_ins |= {
            block: _Int8FeedForward(block, self._matrix)
            for block in blocks
            if precision == "int8" and _Int8FeedForward.suits(block.config)
        }
        known = {id(layer.kernel) for layer in dense}
        self._other_kernels = [
            (variable, self._matrix(variable))
            for variable in (model.weights if precision != "float32" else ())
            if variable.name.endswith("kernel") and variable.ndim == 2 and id(variable) not in known
        ]

    def _matrix(self, *arguments: Any, **options: Any) -> Matrix:
        self.matrices.append(self._kind(*arguments, **options))
        return self.matrices[-1]

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Keras's own layers, such as a BiLSTM, compute in float32 on what is stored."""
        restored = [
            (variable, matrix.restored(*matrix.stored)) for variable, matrix in self._other_kernels
        ]
        for layer, stand_in in self._stand_ins.items():
            layer.served = stand_in
        try:
            with keras.StatelessScope(restored) if restored else contextlib.nullcontext():
                yield
        finally:
            for layer in self._stand_ins:
                layer.served = None
