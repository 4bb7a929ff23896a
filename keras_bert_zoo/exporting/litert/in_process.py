"""Has LiteRT run the slices of a Keras model that was never exported."""

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.exporting.litert import graph
from keras_bert_zoo.inference.litert.interpreters import Interpreters
from keras_bert_zoo.layers import targets
from keras_bert_zoo.layers.micro_batches import SLICE_RUNNER, SliceFunction
from keras_bert_zoo.text.batch import Batch


class LiteRtSlices:
    """The weights are copied when the model is first traced, so later training does not show."""

    def __init__(self, members: Sequence[Any], precision: str) -> None:
        self._members, self._precision = members, precision
        self._by_member: dict[int, Interpreters] = {}

    def tracing(self) -> AbstractContextManager[None]:
        """Within one trace, each member of an ensemble calls `in_slices` once, in their order."""
        numbers = itertools.count()
        return targets.setting(SLICE_RUNNER, lambda *call: self._run(next(numbers), *call))

    def _run(self, number: int, function: SliceFunction, batch: Batch) -> list[tf.Tensor]:
        if number not in self._by_member:
            converted = graph.of_slices(self._members[number], self._precision, function, batch)
            self._by_member[number] = converted.interpreters()
        interpreters, fields = self._by_member[number], batch.as_dict()

        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            return list(interpreters.run(dict(zip(fields, arrays, strict=True))).values())

        dtypes = [output.dtype for output in interpreters.outputs]
        results = tf.numpy_function(run, list(fields.values()), dtypes)
        pairs = zip(results, interpreters.outputs, strict=True)
        return [tf.ensure_shape(result, output.batch_shape) for result, output in pairs]
