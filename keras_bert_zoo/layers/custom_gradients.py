"""Ops for training whose gradients make fewer passes, and keep fewer tensors, than autodiff's."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

Differentiated = tuple[tf.Tensor, Callable[[tf.Tensor], Any]]


@tf.custom_gradient
def gelu(x: tf.Tensor) -> Differentiated:
    """Keeps only its slope."""
    scaled = x * math.sqrt(0.5)
    share = (tf.math.erf(scaled) + 1.0) * 0.5
    slope = tf.exp(-tf.square(scaled)) * scaled * (1 / math.sqrt(math.pi)) + share
    with tf.control_dependencies([slope]):  # or its three inputs might be kept in its place
        return x * share, lambda upstream: upstream * slope


def standardized(x: tf.Tensor, epsilon: float) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each row at mean 0 and variance 1, and the inverse of its standard deviation."""
    centered = x - tf.reduce_mean(x, axis=1, keepdims=True)
    factor = tf.math.rsqrt(tf.reduce_mean(tf.square(centered), axis=1, keepdims=True) + epsilon)
    return centered * factor, factor


def standardize(x: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Keeps only its output."""

    @tf.custom_gradient
    def forward(x: tf.Tensor) -> Differentiated:
        standard, factor = standardized(x, epsilon)

        def backward(upstream: tf.Tensor) -> tf.Tensor:
            mean = tf.reduce_mean(upstream, axis=1, keepdims=True)
            along = tf.reduce_mean(upstream * standard, axis=1, keepdims=True)
            return (upstream - (standard * along + mean)) * factor

        return standard, backward

    return forward(x)


def attend(scores: tf.Tensor, is_kept: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """The values' sum by those softmax weights that are kept. Keeps one tensor of them, not two."""

    @tf.custom_gradient
    def forward(scores: tf.Tensor, value: tf.Tensor) -> Differentiated:
        weights = tf.nn.softmax(scores)

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            with tf.control_dependencies([upstream]):  # or the forward pass's would be reused
                kept = tf.where(is_kept, weights, 0.0)
            shares = tf.cast(tf.matmul(upstream, value, transpose_b=True), kept.dtype) * kept
            return (
                shares - weights * tf.reduce_sum(shares, axis=-1, keepdims=True),
                tf.matmul(tf.cast(kept, value.dtype), upstream, transpose_a=True),
            )

        return tf.matmul(tf.cast(tf.where(is_kept, weights, 0.0), value.dtype), value), backward

    return forward(scores, value)


@tf.custom_gradient
def rearrange(rows: tf.Tensor, indices: tf.Tensor, way_back: tf.Tensor) -> Differentiated:
    """A gather whose gradient is a gather too, which is much faster than a scatter.

    `way_back` names one place in the result for each row. Other places must get no gradient.
    """

    def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, None, None]:
        flat = tf.reshape(upstream, [-1, rows.shape[1]])
        return tf.gather(flat, way_back), None, None

    return tf.gather(rows, indices), backward


@tf.custom_gradient
def with_dense_gradient(values: tf.Tensor) -> Differentiated:
    """A gather's gradient comes as rows, which `tf.recompute_grad` cannot take in a graph."""

    def backward(upstream: Any) -> tf.Tensor:
        if not isinstance(upstream, tf.IndexedSlices):
            return upstream
        return tf.math.unsorted_segment_sum(upstream.values, upstream.indices, tf.shape(values)[0])

    return tf.identity(values), backward
