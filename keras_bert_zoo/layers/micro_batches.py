"""Runs a batch a few rows at a time, those of like length together.

So memory does not grow with the batch, and attention pads no short row to a long one's width.
Two slices run at once, so that one computes while the other's threads wait between ops.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

from keras_bert_zoo.backend import private
from keras_bert_zoo.text.batch import Batch, is_given

_LEAST_SHARE = 64  # tokens, under which reading the weights again costs more than sharing saves

SliceFunction = Callable[[Batch], Sequence[tf.Tensor]]
# Takes the place of `in_slices`, while the graph around another runtime's is traced.
SLICE_RUNNER = ContextVar[Callable[[SliceFunction, Batch], list[tf.Tensor]] | None](
    "SLICE_RUNNER", default=None
)


def in_slices(
    function: SliceFunction,
    batch: Batch,
    most_tokens: int,
    dtypes: Sequence[Any] = (tf.float32,),
) -> list[tf.Tensor]:
    """Runs `function` in micro-batches. A slice is one row, or has `most_tokens` with its padding.

    Each output is [rows, n], or [rows, places, n] for each token or each of the `positions`.
    """
    if runner := SLICE_RUNNER.get():
        return runner(function, batch)
    count = tf.size(batch.lengths)
    places = tf.shape(batch.positions if is_given(batch.positions) else batch.input_ids)[1]
    filler = 1 - tf.minimum(count, 1)  # so that there is a slice to take the outputs' shapes from
    batch = tf.nest.map_structure(lambda values: _with_rows(values, filler), batch)
    lengths, order = tf.math.top_k(batch.lengths, count + filler)
    shapes: list[list[Any]] = []

    def of_rows(rows: tf.Tensor) -> list[tf.Tensor]:
        """Flat, so that an absent slice needs no shape."""
        outputs = function(_narrowed(tf.nest.map_structure(lambda v: tf.gather(v, rows), batch)))
        shapes[:] = [[*[places] * (output.shape.rank - 2), output.shape[-1]] for output in outputs]
        return [tf.reshape(_with_places(output, places), [-1]) for output in outputs]

    run = of_rows if tf.executing_eagerly() else _traced_once(of_rows)

    def one_pair(begin: tf.Tensor, number: tf.Tensor, results: list[tf.TensorArray]) -> Any:
        middle, end = _next_pair(lengths, begin, most_tokens)
        first, nothing = run(order[begin:middle]), [tf.zeros([0], dtype) for dtype in dtypes]
        second = tf.cond(middle < end, lambda: run(order[middle:end]), lambda: nothing)
        both = zip(results, first, second, strict=True)
        return end, number + 1, [result.write(number, tf.concat(pair, 0)) for result, *pair in both]

    empty = [tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False) for dtype in dtypes]
    _, _, written = tf.while_loop(lambda begin, *_: begin < count + filler, one_pair, (0, 0, empty))
    way_back = tf.math.invert_permutation(order)[:count]
    return [
        tf.gather(tf.reshape(parts.concat(), [count + filler, *shape]), way_back)
        for parts, shape in zip(written, shapes, strict=True)
    ]


def _traced_once(of_rows: Callable[[tf.Tensor], Any]) -> Any:
    """Traces a function that is never inlined, or each of its two calls would pack the weights."""
    function = tf.function(of_rows, autograph=False, experimental_attributes=private.NEVER_INLINED)
    return function.get_concrete_function(tf.TensorSpec([None], tf.int32))


def _next_pair(lengths: tf.Tensor, begin: tf.Tensor, most_tokens: int) -> list[tf.Tensor]:
    """Returns where the next two slices end.

    All pairs to come share the tokens that are left evenly.
    """
    sums = tf.cumsum(lengths[begin:])
    slices = 2 * tf.maximum(-(-sums[-1] // most_tokens), 1)
    share = tf.maximum(-(-sums[-1] // slices), _LEAST_SHARE)
    ends, last = [begin], tf.size(lengths) - 1
    for wanted in tf.unstack(tf.searchsorted(sums, share * [1, 2], side="right"), 2):
        most_rows = most_tokens // tf.maximum(lengths[tf.minimum(ends[-1], last)], 1)
        rows = tf.maximum(tf.minimum(begin + wanted - ends[-1], most_rows), 1)
        ends.append(tf.minimum(ends[-1] + rows, last + 1))
    return ends[1:]


def _with_rows(values: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    return tf.pad(values, [[0, count]] + [[0, 0]] * (values.shape.rank - 1))


def _narrowed(batch: Batch) -> Batch:
    batch = batch.trimmed()
    if not is_given(batch.positions):
        return batch
    # Positions are padded with 0, which only a row's first can really be.
    used = tf.math.count_nonzero(batch.positions[:, 1:], axis=1, dtype=tf.int32)
    return batch._replace(positions=batch.positions[:, : 1 + tf.reduce_max(used)])


def _with_places(values: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    if values.shape.rank == 2:
        return values
    return tf.pad(values, [[0, 0], [0, count - tf.shape(values)[1]], [0, 0]])
