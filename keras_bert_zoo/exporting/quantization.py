"""An export's dense layers and token table in each precision.

Attention's softmax, the norms and the running sums stay float32 in all of them.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import onednn, private
from keras_bert_zoo.backend.placement import on_host_if
from keras_bert_zoo.exporting.matrices import (
    Matrix,
    kernel_in,
    table_in,
)
from keras_bert_zoo.layers import parts
from keras_bert_zoo.layers.attention import SelfAttention
from keras_bert_zoo.layers.block import Block
from keras_bert_zoo.layers.embeddings import Embeddings
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.layers.heads import MaskedLmHead
from keras_bert_zoo.specs.encoder import EncoderConfig

_ROOT_HALF = math.sqrt(0.5)


def merged_kernel(layer: parts.Linear) -> keras.Variable:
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
        self._kernel = merged_kernel(layer)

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

    # GELU times √2 reaches only 0.2404 below zero, so most levels go to the positive side.
    _ZERO = 16
    _LEAST_PEAK = 0.2404 * (onednn.LEVELS - _ZERO) / _ZERO

    def __init__(self, block: Block, make: Callable[..., Any]) -> None:
        self._layers = [
            (make(merged_kernel(block.expand)), block.expand.bias),
            (make(merged_kernel(block.contract), zero=self._ZERO), block.contract.bias),
        ]

    @staticmethod
    def suits(config: EncoderConfig) -> bool:
        is_plain = (
            config.mlp_bias and config.expand_bias and not (config.gated or config.norms_first)
        )
        return is_plain and config.activation == "gelu"

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        (expand, inner_bias), (contract, bias) = self._layers
        scaled = tf.nn.bias_add(
            expand.product(x, _ROOT_HALF), tf.convert_to_tensor(inner_bias) * _ROOT_HALF
        )
        active = (tf.math.erf(scaled) + 1.0) * scaled
        peak = tf.maximum(tf.reduce_max(active, axis=1, keepdims=True), self._LEAST_PEAK)
        return tf.nn.bias_add(contract.product(active, _ROOT_HALF, peak), bias)


def projected_positions(layers: Sequence[Any]) -> Iterator[tuple[SelfAttention, tf.Tensor]]:
    """DeBERTa's projected positions do not depend on the input, so they are worked out once."""
    for encoder in layers:
        if isinstance(encoder, Encoder) and encoder.config.relative_buckets:
            table = encoder.distances_norm(tf.convert_to_tensor(encoder.distances))
            for block in encoder.blocks:
                yield block.attention, tf.cast(block.attention.projected(table), tf.float32)


def _held(projected: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
    variable = tf.Variable(projected)
    return lambda rows: tf.gather(tf.identity(variable), rows, axis=2)


@contextlib.contextmanager
def standing_in(stand_ins: Mapping[Any, Any]) -> Iterator[None]:
    """Gives each of these layers its `export_override`."""
    for layer, stand_in in stand_ins.items():
        layer.export_override = stand_in
    try:
        yield
    finally:
        for layer in stand_ins:
            layer.export_override = None


class QuantizedWeights:
    """A model's weights in one precision, for the functions of its export."""

    def __init__(self, model: keras.Model, precision: str, slice_tokens: int) -> None:
        self.matrices: list[Matrix] = []  # a kernel's are made when it is first traced
        self._precision = precision
        layers = private.layers_in(model)
        blocks = [layer for layer in layers if isinstance(layer, Block)]
        narrow = [layer for block in blocks for layer in (block.attention.qkv, block.expand)]
        dense = [layer for layer in layers if isinstance(layer, parts.Linear)]
        is_tied = any(isinstance(layer, MaskedLmHead) for layer in layers)
        self._stand_ins: dict[Any, Any] = {
            **{layer: _Dense(layer, self._matrix, layer in narrow) for layer in dense},
            **{
                layer: self._kept(table_in(precision, layer.tokens, is_tied))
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
        self._stand_ins |= {layer: _held(table) for layer, table in projected_positions(layers)}
        known = {id(layer.kernel) for layer in dense}
        self._other_kernels = [
            (variable, self._matrix(variable))
            for variable in (model.weights if precision != "float32" else ())
            if variable.name.endswith("kernel") and variable.ndim == 2 and id(variable) not in known
        ]

    def _matrix(self, *arguments: Any, **options: Any) -> Matrix:
        return self._kept(kernel_in(self._precision, *arguments, **options))

    def _kept(self, matrix: Matrix) -> Matrix:
        self.matrices.append(matrix)
        return matrix

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Keras's own layers, such as a BiLSTM, compute in float32 on what is stored."""
        restored = [
            (variable, matrix.restored(*matrix.stored)) for variable, matrix in self._other_kernels
        ]
        scope = keras.StatelessScope(restored) if restored else contextlib.nullcontext()
        # No GPU has int8's ops, and the others would go back and forth between the devices.
        with standing_in(self._stand_ins), scope, on_host_if(self._precision == "int8"):
            yield
