"""One trace for many blocks, against the same blocks run eagerly."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.layers.block import Block
from tests.layers.test_encoder import KINDS, SMALL, batch_of

BATCH = batch_of([[3, 4, 5, 6, 7, 8], [9, 10]])


def freeze_one(encoder):
    encoder.blocks[1].trainable = False


def adapt_unevenly(encoder):
    for alpha, layer in zip((2, 2, 8), encoder.blocks[1:], strict=False):
        layer.expand.enable_lora(2, alpha)
        layer.expand.adapter.up.assign(keras.random.normal(layer.expand.adapter.up.shape))


def recompute(encoder):
    encoder.recomputes = True


@pytest.mark.parametrize(
    ("kind", "change", "traces"),
    [
        ("both ways", None, 1),
        ("both ways", freeze_one, 2),
        ("both ways", adapt_unevenly, 3),
        ("distances", recompute, 1),
        ("rotary and local", None, 3),  # the first block has no norm, and two views take turns
    ],
)
def test_each_block_keeps_its_own_weights_and_dropout(monkeypatch, kind, change, traces):
    encoder = zoo.Encoder(SMALL.override(**KINDS[kind], num_layers=5), pooler=False)
    if change:
        change(encoder)

    def states_and_gradients():
        with tf.GradientTape() as tape:
            last = encoder.encode(BATCH, tf.constant([1, 2], tf.int64)).states[-1]
        upstream = tf.random.stateless_normal(tf.shape(last), [3, 4])
        gradients = tape.gradient(last, encoder.trainable_variables, upstream)
        return [last, *map(tf.convert_to_tensor, gradients)]

    expected, calls, fed = states_and_gradients(), [], Block._expanded
    monkeypatch.setattr(
        Block, "_expanded", lambda *given, **named: calls.append(1) or fed(*given, **named)
    )
    for actual, own in zip(tf.function(states_and_gradients)(), expected, strict=True):
        np.testing.assert_allclose(actual, own, rtol=1e-4, atol=1e-4)
    assert len(calls) == traces


def test_a_regularizer_within_a_block_still_adds_its_loss():
    encoder = zoo.Encoder(SMALL.override(dropout_rate=0.0, attention_dropout_rate=0.0))
    encoder.blocks[1].expand.activity_regularizer = keras.regularizers.L2()

    def losses():
        encoder(BATCH, training=True)
        return encoder.losses

    (expected,) = losses()
    np.testing.assert_allclose(tf.function(losses)(), [expected], rtol=1e-5)
