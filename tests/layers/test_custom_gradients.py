"""The hand-written gradients, against TensorFlow's own of the plain ops."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.layers import custom_gradients
from tests.layers.test_encoder import ROWS, SMALL, batch_of


def plain_standardize(x):
    mean, variance = tf.nn.moments(x, axes=[1], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, None, None, 1e-5)


def value_and_gradients(function, sources):
    with tf.GradientTape() as tape:
        tape.watch(sources)
        value = function()
    upstream = tf.random.stateless_normal(value.shape, [3, 4], dtype=value.dtype)
    return [value, *map(tf.convert_to_tensor, tape.gradient(value, sources, upstream))]


@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        (custom_gradients.gelu, tf.nn.gelu),
        (lambda x: custom_gradients.standardize(x, 1e-5), plain_standardize),
    ],
    ids=["gelu", "standardize"],
)
@settings(max_examples=20)
@given(rows=st.integers(1, 5), size=st.integers(1, 9), scale=st.sampled_from([0, 1e-3, 1, 50]))
def test_values_and_gradients_are_those_of_the_plain_op(ours, plain, rows, size, scale):
    x = scale * tf.random.stateless_normal([rows, size], [rows, size], dtype=tf.float64)
    actual, expected = (value_and_gradients(lambda f=f: f(x), [x]) for f in (ours, plain))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-7)


@settings(max_examples=20)
@given(queries=st.integers(1, 4), keys=st.integers(1, 5), rate=st.sampled_from([0, 0.3, 1]))
def test_attention_with_dropout_has_the_plain_ops_values_and_gradients(queries, keys, rate):
    scores = 3 * tf.random.stateless_normal([2, 3, queries, keys], [queries, keys])
    value = tf.random.stateless_normal([2, 3, keys, 4], [keys, queries])
    is_kept = tf.random.stateless_uniform(scores.shape, [5, 6]) >= rate
    actual = value_and_gradients(
        lambda: custom_gradients.attend(scores, is_kept, value), [scores, value]
    )
    expected = value_and_gradients(
        lambda: (tf.nn.softmax(scores) * tf.cast(is_kept, tf.float32)) @ value, [scores, value]
    )
    for ours, plain in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-5)


@pytest.fixture(scope="module", params=[False, True], ids=["both ways", "causal"])
def encoder(request):
    rates = {"dropout_rate": 1e-9, "attention_dropout_rate": 1e-9}  # on, but dropping nothing
    return zoo.Encoder(SMALL.override(causal=request.param, **rates))


@settings(max_examples=8)
@given(rows=ROWS, filler=st.sampled_from([0, 3]))
def test_an_encoder_that_trains_has_the_gradients_of_one_that_does_not(encoder, rows, filler):
    batch = batch_of([*rows, [7]])
    if filler:
        batch["capacity"] = tf.reduce_sum(batch["lengths"]) + filler
    variables = [v.value for v in encoder.weights if "pooler" not in v.path]
    actual, expected = (
        value_and_gradients(lambda t=t: encoder(batch, training=t)["sequence_output"], variables)
        for t in (True, False)
    )
    for ours, plain in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-4)
