"""Stands in for a model's large weights while it is traced for LiteRT.

Each becomes an input of the graph. So the converter never sees their values, and takes a second
for BERT-base, where with them it takes a minute and 11 GB.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import private
from keras_bert_zoo.exporting import quantization
from keras_bert_zoo.exporting.matrices import Matrix, kernel_in, table_in
from keras_bert_zoo.layers import parts, targets
from keras_bert_zoo.layers.embeddings import Embeddings
from keras_bert_zoo.layers.heads import MaskedLmHead


class Weight(NamedTuple):
    placeholder: tf.Tensor
    values: np.ndarray
    scales: np.ndarray | None  # of an int8 kernel's units, for LiteRT's own dynamic quantization


class WeightInputs:
    def __init__(self, model: keras.Model, precision: str) -> None:
        self.weights: list[Weight] = []
        self._precision = precision
        layers = private.layers_in(model)
        is_tied = any(isinstance(layer, MaskedLmHead) for layer in layers)
        self._stand_ins: dict[Any, Any] = {}
        replaced = set[int]()
        for layer in layers:
            if isinstance(layer, parts.Linear):
                self._stand_ins[layer] = functools.partial(
                    self._dense, layer, quantization.merged_kernel(layer)
                )
                replaced.add(id(layer.kernel))
            elif isinstance(layer, Embeddings):
                self._stand_ins[layer] = _Table(self, table_in(precision, layer.tokens, is_tied))
                replaced.add(id(layer.tokens))
        for attention, table in quantization.projected_positions(layers):
            self._stand_ins[attention] = functools.partial(self._positions, table.numpy())
        others = (v for v in model.weights if id(v) not in replaced)
        self._others = [(variable, variable.numpy()) for variable in others]

    def input_for(self, values: np.ndarray, scales: np.ndarray | None = None) -> tf.Tensor:
        """With `scales` it is float32 to the converter, and only in the end becomes int8."""
        dtype, name = values.dtype if scales is None else tf.float32, f"weight_{len(self.weights)}"
        placeholder = tf.compat.v1.placeholder(dtype, values.shape, name)
        if scales is not None:  # LiteRT refuses 0, which a unit of zeros has
            scales = np.where(scales > 0, scales, 1).astype(np.float32)
        self.weights.append(Weight(placeholder, values, scales))
        return placeholder

    def product(self, x: tf.Tensor, matrix: Matrix) -> tf.Tensor:
        with tf.init_scope():
            values, scales = matrix.by_unit()
        return tf.matmul(x, self.input_for(values, scales), transpose_b=True)

    def _dense(
        self, layer: parts.Linear, kernel: Any, x: tf.Tensor, units: slice | None = None
    ) -> tf.Tensor:
        y = self.product(x, kernel_in(self._precision, kernel, units))
        return tf.nn.bias_add(y, layer.bias[units or slice(None)]) if layer.use_bias else y

    def _positions(self, projected: np.ndarray, rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.input_for(projected), rows, axis=2)

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """The graph reads no variable: biases and the norms' weights are constants in it."""
        state = [
            (variable, self.input_for(values) if values.ndim == 2 else tf.constant(values))
            for variable, values in self._others
        ]
        with (
            quantization.standing_in(self._stand_ins),
            keras.StatelessScope(state),
            targets.setting(targets.IS_LITERT, True),
        ):
            yield


class _Table:
    """Stands in for the token table."""

    def __init__(self, inputs: WeightInputs, matrix: Matrix) -> None:
        self._inputs, self._matrix = inputs, matrix

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        with tf.init_scope():
            values, scales = self._matrix.by_unit()
        rows = tf.gather(self._inputs.input_for(values), ids)
        if scales is None:
            return rows
        return tf.cast(rows, tf.float32) * tf.expand_dims(tf.gather(scales, ids), 1)

    def product(self, x: tf.Tensor) -> tf.Tensor:
        return self._inputs.product(x, self._matrix)
