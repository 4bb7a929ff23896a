"""Runs a batch a few rows at a time, those of like length together.

So memory does not grow with the batch, and attention pads no short row to a long one's width.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_bert_zoo.text.batch import Batch, is_given


def in_slices(
    function: Callable[[Batch], Sequence[tf.Tensor]],
    batch: Batch,
    most_tokens: int,
    dtypes: Sequence[Any] = (tf.float32,),
) -> list[tf.Tensor]:
    """What `function(batch)` would give. A slice is one row, or has `most_tokens` with its padding.

    Each output is [rows, n], or [rows, places, n] for each token or each of the `positions`.
    """
    count = tf.size(batch.lengths)
    places = tf.shape(batch.positions if is_given(batch.positions) else batch.input_ids)[1]
    filler = 1 - tf.minimum(count, 1)  # so that there is a slice to take the outputs' shapes from
    batch = tf.nest.map_structure(lambda values: _with_rows(values, filler), batch)
    lengths, order = tf.math.top_k(batch.lengths, count + filler)
    shapes: list[list[int | None]] = []

    def one_slice(begin: tf.Tensor, number: tf.Tensor, found: list[tf.TensorArray]) -> Any:
        width = tf.maximum(lengths[begin], 1)
        end = begin + tf.maximum(most_tokens // width, 1)
        rows = order[begin:end]
        part = tf.nest.map_structure(lambda values: tf.gather(values, rows), batch)
        outputs = function(_narrowed(part, width))
        shapes[:] = [[None] * (own.shape.rank - 1) + [own.shape[-1]] for own in outputs]
        widened = (_with_places(own, places) for own in outputs)
        return end, number + 1, [a.write(number, v) for a, v in zip(found, widened, strict=True)]

    empty = [tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False) for dtype in dtypes]
    _, _, found = tf.while_loop(
        lambda begin, *_: begin < count + filler, one_slice, (0, 0, empty), parallel_iterations=2
    )
    way_back = tf.math.invert_permutation(order)[:count]
    return [
        tf.ensure_shape(tf.gather(parts.concat(), way_back), shape)
        for parts, shape in zip(found, shapes, strict=True)
    ]


def _with_rows(values: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return tf.pad(values, [[0, count]] + [[0, 0]] * (values.shape.rank - 1))


def _narrowed(batch: Batch, width: tf.Tensor) -> Batch:
    batch = batch.map_tokens(lambda values: values[..., :width])
    if not is_given(batch.positions):
        return batch
    # Positions are padded with 0, which only a row's first can really be.
    used = tf.math.count_nonzero(batch.positions[:, 1:], axis=1, dtype=tf.int32)
    return batch._replace(positions=batch.positions[:, : 1 + tf.reduce_max(used)])


def _with_places(values: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    if values.shape.rank == 2:
        return values
    return tf.pad(values, [[0, 0], [0, count - tf.shape(values)[1]], [0, 0]])
