"""A kernel or a token table in each precision: how it is stored, and how it is multiplied."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import onednn


class Matrix:
    """A kernel [inputs, units], or if `transposed` a table [tokens, width], as it is stored."""

    gives = tf.float32  # the type of a product
    tolerance = 0.0  # of a weight, as a share of the largest for its unit

    def __init__(self, weight: Any, units: slice | None = None, transposed: bool = False) -> None:
        self._weight, self._units, self.transposed = weight, units, transposed
        self.name = weight.path

    @functools.cached_property
    def stored(self) -> list[tf.Variable]:
        with tf.init_scope():
            return self._variables()

    def exact(self) -> np.ndarray:
        return self._weight.value.numpy()[:, self._units or slice(None)]

    def _variables(self) -> list[tf.Variable]:
        return [tf.Variable(self.exact()) if self._units else self._weight.value]

    def by_unit(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the stored values, viewed with a row for each unit or token, and its scale."""
        return self.exact() if self.transposed else np.ascontiguousarray(self.exact()).T, None

    def restored(self, values: Any, *_: Any) -> tf.Tensor:
        """Dequantizes what is `stored`, or the same columns of each of those, to float32."""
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


class Int8Table(Matrix):
    """A token table that is only looked up in. Each token has a scale of its own."""

    tolerance = 0.51 / onednn.STEPS

    def by_unit(self) -> tuple[np.ndarray, np.ndarray]:
        exact = self.exact()
        steps = np.abs(exact).max(axis=1, keepdims=True) / onednn.STEPS
        return _rounded(exact, steps), steps.ravel()

    def _variables(self) -> list[tf.Variable]:
        return list(map(tf.Variable, self.by_unit()))

    def restored(self, values: Any, *steps: Any) -> tf.Tensor:
        return tf.cast(values, tf.float32) * steps[0][:, None]


class Int8Matrix(Matrix):
    """An int8 kernel with a scale for each output channel. Each input token has its own too.

    `zero` is the level that stands for an input of 0.
    """

    tolerance = 1.01 / onednn.STEPS

    def __init__(self, weight: Any, units: slice | None = None, zero: int = 128) -> None:
        self._zero = zero
        super().__init__(weight, units)

    def by_unit(self) -> tuple[np.ndarray, np.ndarray]:
        exact = self.exact()
        # This keeps about 7.5 bits of a weight, where a bound on each alone would keep 7.
        pairs = np.pad(exact, [(0, len(exact) % 2), (0, 0)]).reshape(-1, 2, exact.shape[1])
        reach = np.maximum(np.abs(pairs.sum(axis=1)).max(axis=0), np.abs(exact).max(axis=0))
        steps = reach / (onednn.MOST_IN_A_PAIR - 1)  # each of the two may be rounded up
        return _rounded(exact, steps).T, steps

    def _variables(self) -> list[tf.Variable]:
        by_unit, steps = self.by_unit()
        whole, self._largest_step = by_unit.T, float(steps.max()) or 1.0
        shares = np.where(steps > 0, steps / self._largest_step, 1).astype(np.float32)
        offsets = -self._zero * whole.sum(axis=0) * shares
        return list(map(tf.Variable, (whole, onednn.STEPS * shares, offsets.astype(np.float32))))

    def restored(self, values: Any, *others: Any) -> tf.Tensor:
        ranges = tf.convert_to_tensor(others[0])
        return tf.cast(values, tf.float32) * (ranges * (self._largest_step / onednn.STEPS))

    def product(self, x: tf.Tensor, factor: float = 1, peak: tf.Tensor | None = None) -> tf.Tensor:
        """`peak` [n, 1] is what each row's highest level stands for, if the caller knows it."""
        x, positive_levels = tf.cast(x, tf.float32), onednn.LEVELS - self._zero
        # A row of zeros becomes NaN here, some levels in the op, and zeros again below.
        peak = tf.reduce_max(tf.abs(x), axis=1, keepdims=True) if peak is None else peak
        rows = tf.raw_ops.QuantizeV2(
            input=x * tf.math.reciprocal(peak),
            min_range=-self._zero / positive_levels,
            max_range=1.0,
            T=tf.quint8,
        ).output
        sums = onednn.quantized_matmul(rows, *map(tf.convert_to_tensor, self.stored))
        return sums * (peak * (factor * self._largest_step / positive_levels))


class Int8TiedTable(Int8Matrix):
    """A token table that is also a masked LM's last kernel, and so is stored as a kernel is."""

    def exact(self) -> np.ndarray:
        return super().exact().T

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        whole, ranges, _ = map(tf.identity, self.stored)
        return tf.transpose(self.restored(tf.gather(whole, ids, axis=1), tf.gather(ranges, ids)))


def _rounded(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.rint(values / np.where(steps > 0, steps, 1)).astype(np.int8, order="C")


_MATRICES: dict[str, type[Matrix]] = {
    "float32": Matrix,
    "bfloat16": Bfloat16Matrix,
    "int8": Int8Matrix,
}


def kernel_in(precision: str, weight: Any, *arguments: Any, **options: Any) -> Matrix:
    return _MATRICES[precision](weight, *arguments, **options)


def table_in(precision: str, weight: Any, is_tied: bool) -> Matrix:
    if precision != "int8":
        return _MATRICES[precision](weight, transposed=True)
    return Int8TiedTable(weight) if is_tied else Int8Table(weight, transposed=True)
