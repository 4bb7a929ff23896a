"""`tf.function` without a new trace for each size."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


class Traced:
    """A function that is traced once for each structure of its arguments, whatever their sizes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._traces: dict[str, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        specs = tf.nest.map_structure(self._any_size, arguments)
        if (key := repr(specs)) not in self._traces:
            self._traces[key] = self._trace(specs)
        return self._traces[key](*arguments)

    def _trace(self, specs: Any) -> Callable[..., Any]:
        return tf.function(self.function, input_signature=specs, autograph=False)

    @staticmethod
    def _any_size(value: Any) -> tf.TypeSpec:
        shape = [None] * value.shape.rank
        if isinstance(value, tf.RaggedTensor):
            return tf.RaggedTensorSpec(shape, value.dtype, row_splits_dtype=tf.int32)
        return tf.TensorSpec(shape, value.dtype)


class AlwaysTraced(Traced):
    """A function that is traced even in eager mode, for ops that exist only in a graph."""

    def _trace(self, specs: Any) -> Callable[..., Any]:
        return tf.function(self.function, autograph=False).get_concrete_function(*specs)
