"""A run compiles a few times, whatever the lengths of its rows."""

import itertools

import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.batches import shapes
from keras_bert_zoo.text.batch import Batch

pytestmark = [pytest.mark.traced, pytest.mark.integration]


def test_many_lengths_and_batch_sizes_take_no_more_traces_than_one(nano, monkeypatch):
    encode, traces = zoo.Encoder.encode, []

    def counted(*arguments, **options):
        traces.append(tf.inside_function())
        return encode(*arguments, **options)

    monkeypatch.setattr(zoo.Encoder, "encode", counted)

    def count(lengths):
        x, y = ["good " * length for length in lengths], [n % 2 for n in range(len(lengths))]
        model = zoo.TextClassifier.from_pretrained(nano.model, labels=[0, 1])
        traces.clear()
        model.fit(x, y, batch_size=2, epochs=2, validation_data=(x, y), verbose=0)
        model.predict(x, batch_size=2, verbose=0)
        return sum(traces)

    # The head's start, the step, the validation, the off-topic detector, and predictions with it.
    assert 2 <= count(range(1, 120, 5)[:23]) == count([4, 4]) <= 5


@pytest.mark.parametrize(("longest", "most"), [(128, 50), (512, 110)])
def test_xla_sees_few_shapes_which_hold_every_token(longest, most):
    seen = set()
    for width, share in itertools.product(range(1, longest + 1, 9), (0, 0.1, 0.2, 0.4, 0.7, 1)):
        lengths, ids = [width] + [int(width * share)] * 31, tf.ones([32, width], tf.int32)
        batch = shapes.bucketed(Batch(ids, ids, tf.constant(lengths)))
        capacity, wider = int(batch.capacity), batch.input_ids.shape[1]
        assert sum(lengths) <= capacity <= max(64, 1.35 * sum(lengths)) and wider >= width
        seen.add((capacity, wider))
    assert len(seen) <= most
