"""AdamW for a large weight on a CPU, where the update is bound by memory traffic.

TensorFlow's ops make a pass each to widen the gradient, to clip it, to decay the weight and for
Adam. XLA fuses those, in half the time. It compiles once for each shape, which only pays for a
large weight.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

LARGE = 2**17  # weights


@dataclass
class ScaledGradient:
    """A gradient whose factor the update applies as it reads it."""

    values: tf.Tensor
    factor: tf.Tensor


def is_large(tensor: tf.Tensor | tf.Variable) -> bool:
    return (tensor.shape.num_elements() or 0) >= LARGE


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A plain call would warn of retracing, once it has met five shapes."""
    traced = tf.function(function, jit_compile=True, autograph=False)
    return functools.wraps(function)(lambda *args: traced.get_concrete_function(*args)(*args))


def _as_computed(gradient: tf.Tensor) -> tf.Tensor:
    """Under mixed precision, the 16-bit gradient. Its float32 copy is then never made."""
    is_widened = tf.is_symbolic_tensor(gradient) and gradient.op.type == "Cast"
    return gradient.op.inputs[0] if is_widened else gradient


@_compiled
def _norm(gradient: tf.Tensor) -> tf.Tensor:
    return tf.norm(tf.cast(gradient, tf.float32))


def global_norm(gradients: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.linalg.global_norm([_norm(_as_computed(g)) if is_large(g) else g for g in gradients])


def scaled(gradient: tf.Tensor, factor: tf.Tensor) -> ScaledGradient | tf.Tensor:
    return (
        ScaledGradient(_as_computed(gradient), factor) if is_large(gradient) else gradient * factor
    )


@dataclass
class Update:
    """One weight's step."""

    weight: tf.Variable
    means: tf.Variable
    squares: tf.Variable
    decay: tf.Tensor | None
    shared: Mapping[str, tf.Tensor]  # the arguments of Adam's op

    def apply(self, gradient: ScaledGradient | tf.Tensor) -> None:
        if isinstance(gradient, ScaledGradient):
            _fused(*vars(self).values(), gradient.values, gradient.factor)
            return
        if self.decay is not None:
            # Without the wait, a step would begin by making a decayed copy of every weight.
            with tf.control_dependencies([gradient]):
                self.weight.assign(self.weight * self.decay, read_value=False)
        handles = {"var": self.weight.handle, "m": self.means.handle, "v": self.squares.handle}
        tf.raw_ops.ResourceApplyAdam(**handles, grad=gradient, **self.shared)


@_compiled
def _fused(*arguments: Any) -> None:
    *fields, values, factor = arguments
    update = Update(*fields)
    update.apply(tf.broadcast_to(tf.cast(values, tf.float32) * factor, update.weight.shape))


@_compiled
def multiply(weight: tf.Variable, factor: tf.Tensor) -> None:
    """In place, which no op of TensorFlow's does as fast."""
    weight.assign(weight * factor, read_value=False)
