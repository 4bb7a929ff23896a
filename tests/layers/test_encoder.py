import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras.src.backend.common.global_state import GLOBAL_STATE_TRACKER
from tensorflow.python.eager import context

import keras_bert_zoo as zoo
from keras_bert_zoo.exporting.quantization import QuantizedWeights
from keras_bert_zoo.formats.catalog import MODELS
from keras_bert_zoo.layers import attention, attention_patterns, parts
from keras_bert_zoo.layers.layout import Layout

SMALL = zoo.EncoderConfig("bert", 50, 16, 2, 2, 32, initializer_range=0.3)
ROWS = st.lists(st.lists(st.integers(0, 49), max_size=9), min_size=1, max_size=5)


MODERN = {"rotary_base": 100.0, "window": 4, "global_every": 2, "norms_first": True, "gated": True}
KINDS = {
    "both ways": {},
    "causal": {"causal": True},
    "distances": {"distance_buckets": 32, "embedding_size": 8},
    "rotary and local": MODERN | {"max_positions": 8192},
}


@pytest.fixture(scope="module", params=KINDS)
def encoder(request):
    return zoo.Encoder(SMALL.override(**KINDS[request.param]))


def batch_of(rows, padding=0):
    ids = tf.ragged.constant([[*row, padding] for row in rows]).to_tensor(padding)
    return {"input_ids": ids, "segment_ids": ids % 2, "lengths": tf.constant(list(map(len, rows)))}


@settings(max_examples=15)
@given(rows=ROWS, padding=st.integers(0, 49))
def test_a_row_does_not_depend_on_its_neighbours_or_the_padding(encoder, rows, padding):
    together = encoder(batch_of(rows, padding))["sequence_output"].numpy()
    for row, output in zip(rows, together, strict=True):
        alone = encoder(batch_of([row]))["sequence_output"][0, : len(row)]
        np.testing.assert_allclose(output[: len(row)], alone, atol=1e-5)
        assert not output[len(row) :].any()


def test_only_real_tokens_go_through_the_layers(encoder):
    states, _ = encoder.encode(batch_of([[1] * 9, [2], [3, 4]]))
    assert [state.shape for state in states] == [(12, 16)] * 3


def test_the_last_block_gives_the_same_where_it_is_asked(encoder):
    batch, positions = batch_of([[1, 2, 3, 4], [5, 6]]), tf.constant([[3, 1], [0, 1]])
    whole = tf.gather(encoder(batch)["sequence_output"], positions, batch_dims=1)
    asked = encoder.encode(batch, positions=positions).states[-1]
    np.testing.assert_allclose(asked, tf.reshape(whole, [4, 16]), atol=1e-5)


def test_filler_tokens_change_nothing(encoder):
    batch = batch_of([[1, 2, 3], [4]])
    filled = encoder(batch | {"capacity": tf.constant(16)})["sequence_output"]
    np.testing.assert_allclose(filled, encoder(batch)["sequence_output"], atol=1e-5)


def test_an_export_meets_few_token_counts_and_wastes_at_most_an_eighth():
    counts = np.arange(1, 1025)
    layouts = tf.function(lambda n: tf.size(Layout(n[None], n, rounds=True).token_rows))
    rounded = np.array([layouts(tf.constant(count, tf.int32)) for count in counts])
    assert (rounded >= counts).all() and (rounded <= counts * 9 / 8).all()
    assert len(set(rounded)) == 72


def test_only_a_causal_encoder_ignores_later_tokens(encoder):
    first, second = encoder(batch_of([[1, 2, 3], [1, 2, 9]]))["sequence_output"][:, :2]
    assert np.allclose(first, second, atol=1e-6) == encoder.config.causal


@pytest.mark.parametrize("at_once", [1, 20, 81, 250])
def test_attention_in_slices_gives_the_same(monkeypatch, at_once):
    encoder, batch = zoo.Encoder(SMALL.override(max_positions=513)), batch_of([[1, 2] * 4, [3], []])
    sliced = encoder(batch)["sequence_output"]
    monkeypatch.setattr(attention, "_SCORES_AT_ONCE", at_once)
    np.testing.assert_allclose(encoder(batch)["sequence_output"], sliced, atol=1e-6)
    monkeypatch.setattr(attention, "_SHORT", 513)
    np.testing.assert_allclose(encoder(batch)["sequence_output"], sliced, atol=1e-5)


@settings(max_examples=20)
@given(lengths=st.lists(st.integers(0, 150), min_size=1, max_size=4), window=st.integers(1, 140))
def test_a_band_shows_each_token_those_near_it_in_its_row(lengths, window):
    layout = Layout(tf.constant(lengths), tf.constant(max(*lengths, 1)))
    band = attention_patterns.SlidingWindowAttention(
        layout, SMALL.override(window=window, global_every=2)
    )
    numbers = tf.tile(tf.range(tf.size(layout.token_rows), dtype=tf.float32)[:, None], [1, 16])
    _, _, values = band.group(numbers, numbers, numbers)
    sums = band.merge(tf.cast(band.bias == 0, tf.float32) @ values)[: sum(lengths), -1]
    rows = np.split(np.arange(sum(lengths)), np.cumsum(lengths))
    assert sums.numpy().tolist() == [r[abs(r - t) <= window // 2].sum() for r in rows for t in r]
    assert band.bias.shape[-1] <= 64 + window


def test_recomputing_keeps_every_gradient(encoder):
    def gradients(recomputes):
        encoder.recomputes = recomputes
        with tf.GradientTape() as tape:
            last = encoder.encode(batch_of([[1, 2, 3], [4]]), tf.constant([1, 2], tf.int64)).states[
                -1
            ]
            loss = tf.reduce_sum(tf.sin(encoder.pool(last)))
        return map(tf.convert_to_tensor, tape.gradient(loss, encoder.trainable_variables))

    for recomputed, kept in zip(gradients(True), gradients(False), strict=True):
        np.testing.assert_allclose(recomputed, kept, atol=1e-5)


def test_dropout_drops_its_share_keeps_the_mean_and_follows_the_seed():
    ones, seed = tf.ones([200, 200]), tf.constant([1, 2], tf.int64)
    dropped = parts.dropout(ones, 0.25, seed).numpy()
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    assert np.array_equal(dropped, parts.dropout(ones, 0.25, seed))
    assert not np.array_equal(dropped, parts.dropout(ones, 0.25, parts.next_seed(seed, 1)))


@pytest.mark.parametrize("shape", [[0, 4], [1], [3, 5], [1, 3, 7]])
@pytest.mark.parametrize("rate", [1e-9, 0.1, 1 - 1e-9])
def test_dropout_takes_any_size_and_rate(shape, rate):
    dropped = parts.dropout(tf.ones(shape), rate, tf.constant([1, 2], tf.int64)).numpy()
    assert list(dropped.shape) == shape
    np.testing.assert_allclose(dropped[dropped != 0], 1 / (1 - rate), rtol=1e-4)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_graph_optimizer_fuses_a_matmul_only_where_weights_are_frozen(is_frozen):
    layer = parts.Linear(64, 64, 0.1, "dense")
    served = QuantizedWeights(keras.Sequential([layer]), "float32", 512)

    @tf.function(input_signature=[tf.TensorSpec([None, 64])])
    def traced(x):
        with served.tracing() if is_frozen else contextlib.nullcontext():
            return tf.tanh(layer(x))

    context.enable_run_metadata()
    try:
        traced(tf.ones([8, 64]))
        functions = context.export_run_metadata().function_graphs
    finally:
        context.disable_run_metadata()
    nodes = [node for f in functions for graph in f.partition_graphs for node in graph.node]
    (product,) = [node.op for node in nodes if "MatMul" in node.op]
    assert ("Fused" in product) == is_frozen


PUBLISHED = {
    "bert-tiny": 4_385_920,
    "bert-mini": 11_170_560,
    "bert-small": 28_763_648,
    "bert-medium": 41_373_184,
    "bert-base-uncased": 109_482_240,
    "bert-base-cased": 108_310_272,
    "bert-large-uncased": 335_141_888,
    "roberta-base": 124_645_632,
    "roberta-large": 355_359_744,
    "xlm-roberta-base": 278_043_648,
    "ModernBERT-base": 149_014_272,
    "electra-small-discriminator": 13_483_008,
}


@pytest.mark.parametrize(("name", "count"), PUBLISHED.items())
def test_parameter_counts_are_the_published_ones(name, count, monkeypatch):
    # Keras would allocate the weights on this list at the end of a later test's scope: 6 GB.
    monkeypatch.setattr(GLOBAL_STATE_TRACKER, "uninitialized_variables", [], raising=False)
    with keras.StatelessScope(initialize_variables=False):  # which allocates nothing
        config = MODELS[name].config
        built = zoo.Encoder(config, config.head_style.is_released_with_pooler, initialize=False)
    assert built.count_params() == config.parameter_count == count
