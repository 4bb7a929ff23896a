"""A batch that is taken in slices gives the step of the whole batch."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_bert_zoo.batches import feeds
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.training import slices, sparse_adam
from tests.samples import SAMPLES, model_for
from tests.training import trials

pytestmark = pytest.mark.integration


@settings(max_examples=25)
@given(st.lists(st.integers(0, 40), max_size=12), st.integers(1, 3))
def test_each_row_is_in_one_slice_and_only_a_single_row_may_exceed_it(lengths, fewest):
    footprint, taken = slices.Footprint(0.01, 0.001), []
    ids = tf.zeros([len(lengths), 40], tf.int32)
    element = Element.of(Batch(ids, ids, tf.constant(lengths, tf.int32)), tf.range(len(lengths)))

    def of_slice(part, number):
        assert number == len(taken)
        taken.append(part)
        return tf.reduce_sum(part.batch.lengths), None

    assert slices.summed(of_slice, element, footprint, fewest) == (sum(lengths), None)
    assert sorted(row for part in taken for row in part.targets.numpy()) == [*range(len(lengths))]
    for part in taken:
        rows, width = np.count_nonzero(part.batch.lengths), part.batch.input_ids.shape[1]
        assert rows <= 1 or rows * footprint.share(width) <= 1.001
        assert len(part.weights) <= -(-len(lengths) // fewest)


@pytest.mark.traced
@pytest.mark.parametrize(
    ("task", "optimizer", "slice_bytes"),
    [
        ("text-classification", "adamw", 1e5),
        ("token-classification", "sgd", 1e5),
        ("pre-training", "sgd", 3e4),
        ("taught windows", "sgd", 1e4),  # which no row fits, so activations are recomputed
    ],
)
def test_the_step_is_the_whole_batchs(nano, monkeypatch, task, optimizer, slice_bytes):
    monkeypatch.setattr(sparse_adam, "KEPT_AS_ROWS", 1)
    whole, calls = trials.train(task, nano, optimizer), []
    monkeypatch.setattr(slices, "_SLICE_BYTES", slice_bytes)
    summed = slices.summed
    monkeypatch.setattr(slices, "summed", lambda *given: calls.append(1) or summed(*given))
    sliced = trials.train(task, nano, optimizer)
    assert calls
    np.testing.assert_allclose(sliced["norms"], whole["norms"], rtol=1e-3)
    np.testing.assert_allclose(sliced["moved"], whole["moved"], atol=1e-5)


@pytest.mark.traced
def test_so_is_that_of_rows_whose_scores_fit_only_head_by_head(micro, monkeypatch):
    (_, x, y), moved = SAMPLES["text-classification"], []
    for slice_bytes in (slices._SLICE_BYTES, 1e3):
        monkeypatch.setattr(slices, "_SLICE_BYTES", slice_bytes)
        source = micro("modernbert")
        keras.utils.set_random_seed(0)
        model = model_for(
            "text-classification", source, dropout_rate=0.0, attention_dropout_rate=0.0
        )
        model.compile(keras.optimizers.SGD(0.1))
        model.fit(x, y, verbose=0, seed=0)
        moved.append(trials.flat_weights(model))
    np.testing.assert_allclose(*moved, atol=1e-5)


@pytest.mark.traced
def test_metrics_count_each_row_once(nano, monkeypatch):
    monkeypatch.setattr(slices, "_SLICE_BYTES", 1e5)
    model, (_, x, y) = model_for("text-classification", nano.model), SAMPLES["text-classification"]
    model.compile(keras.optimizers.SGD(0.0), metrics=[keras.metrics.TruePositives(thresholds=0.0)])
    assert model.fit(x, y, verbose=0).history["true_positives"] == [len(y)]


@pytest.mark.eager
def test_static_shapes_are_as_wide_as_the_data_and_not_as_the_model(nano):
    model = model_for("text-classification", nano.model)
    feed = model.feed(["good food", "bad"], ["good", "bad"], None, feeds.Order(2))
    spec = feed.from_step(0, feeds.Share(static=True)).element_spec[1]
    assert spec.batch.input_ids.shape == (2, 32) and model.settings.max_seq_length == 512


@pytest.mark.traced
def test_a_head_on_the_mean_takes_the_same_step_with_recomputed_activations(nano):
    (_, x, y), moved = SAMPLES["text-classification"], []
    for recomputes in (False, True):
        model = model_for("text-classification", nano.model, pooling="mean")
        model.compile(keras.optimizers.SGD(0.1), recompute_activations=recomputes)
        model.fit(x, y, verbose=0, seed=0)
        moved.append(trials.flat_weights(model))
    np.testing.assert_allclose(*moved, atol=1e-4)


def test_two_phases_are_planned_for_the_wider_rows_and_the_more_positions():
    phases = [feeds.BatchShape(256, 1, 128), feeds.BatchShape(32, 1, 512)]
    assert feeds.BatchShape.holding(phases) == (64, 1, 512)
