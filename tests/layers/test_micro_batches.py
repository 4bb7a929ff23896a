import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_bert_zoo.layers.micro_batches import in_slices
from keras_bert_zoo.text.batch import Batch


@pytest.mark.eager
@settings(max_examples=60)
@given(lengths=st.lists(st.integers(0, 9), max_size=8), most=st.integers(1, 30))
def test_slices_give_each_row_its_own_outputs_within_the_bound(lengths, most):
    ids = np.arange(len(lengths) * 9, dtype=np.int32).reshape(-1, 9) + 1
    ids *= np.arange(9) < np.array(lengths, int)[:, None]
    shapes = []

    def outputs(part):
        shapes.append(part.input_ids.shape)
        assert part.input_ids.shape[1] == max(*part.lengths.numpy(), 1)
        return [part.input_ids[:, :, None], part.lengths[:, None]]

    batch = Batch(tf.constant(ids), tf.constant(ids), tf.constant(lengths, tf.int32))
    by_token, by_row = in_slices(outputs, batch, most, [tf.int32] * 2)
    assert by_token[:, :, 0].numpy().tolist() == ids.tolist()
    assert by_row[:, 0].numpy().tolist() == lengths
    assert all(rows == 1 or rows * width <= most for rows, width in shapes)
    assert sum(rows for rows, _ in shapes) == max(len(lengths), 1)


@pytest.mark.eager
def test_a_batch_is_shared_evenly_between_two_slices_and_a_small_one_is_not():
    def tokens_of_slices(lengths):
        ids, found = tf.ones([len(lengths), max(lengths)], tf.int32), []

        def outputs(part):
            found.append(int(sum(part.lengths)))
            return [part.lengths[:, None]]

        in_slices(outputs, Batch(ids, ids, tf.constant(lengths)), 1024, [tf.int32])
        return found

    assert tokens_of_slices([40] * 10 + [20] * 20) == [400, 400]
    assert tokens_of_slices([100] * 12) == [300] * 4
    assert tokens_of_slices([20, 10, 10]) == [40]
