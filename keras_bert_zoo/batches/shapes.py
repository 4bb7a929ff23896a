"""XLA compiles anew for each shape, so these give a batch one of few."""

import tensorflow as tf

from keras_bert_zoo.text.batch import Batch


def with_fixed_capacity(batch: Batch) -> Batch:
    """Gives a batch of static shape room for a token at every position."""
    return batch._replace(capacity=tf.constant(batch.input_ids.shape.num_elements()))


def bucketed(batch: Batch) -> Batch:
    """Rounds the width and the token count up."""
    width = tf.shape(batch.input_ids)[-1]
    padding = [[0, 0]] * batch.lengths.shape.rank + [[0, _round_up(width, 32, 1) - width]]
    widened = batch.map_tokens(lambda values: tf.pad(values, padding))
    return widened._replace(capacity=_round_up(tf.reduce_sum(batch.lengths), 64, 3))


def _round_up(size: tf.Tensor, least: int, per_doubling: int) -> tf.Tensor:
    sizes = sorted(
        {round(least * 2 ** (n / per_doubling) / 8) * 8 for n in range(20 * per_doubling)}
    )
    return tf.gather(sizes, tf.searchsorted(sizes, [size])[0])
