"""Bounds a step's memory by its tokens: a large batch is taken in slices, rows of like length
together, and their gradients are summed. The update is that of the whole batch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import tensorflow as tf

from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.specs.encoder import EncoderConfig

_SLICE_BYTES = 1.9e9  # for what the backward pass needs
_SLICE_OF_A_GPU = 0.2
# A batch of up to so many slices stays whole, as BERT-base's 32 rows of 128 do, since it then
# needs no room for the sum of the gradients.
WHOLE_SLICES = 2
_STATES_PER_BLOCK = 12  # float32 vectors of the hidden size, beside two of the intermediate one
_BYTES_PER_SCORE = 6


class Footprint(NamedTuple):
    """The share of a slice's memory that a window takes."""

    per_token: float
    per_pair_of_tokens: float

    @classmethod
    def of(cls, config: EncoderConfig, gpu_bytes: int = 0) -> Self:
        room = max(_SLICE_BYTES, _SLICE_OF_A_GPU * gpu_bytes)
        inner = config.intermediate_size * (1 + config.gated)
        per_token = 4 * (_STATES_PER_BLOCK * config.hidden_size + 2 * inner) * config.num_layers
        global_layers = sum(not config.is_local(index) for index in range(config.num_layers))
        per_pair = _BYTES_PER_SCORE * config.num_heads * global_layers
        return cls(per_token / room, per_pair / room)

    def share(self, width: Any) -> Any:
        return width * (self.per_token + width * self.per_pair_of_tokens)


def summed(
    of_slice: Callable[[Element, tf.Tensor], Any],
    element: Element,
    footprint: Footprint,
    fewest_slices: int,
) -> Any:
    """Adds up what `of_slice` gives for each slice and its number. A slice has a row at least."""
    lengths = element.batch.lengths
    lengths = lengths[:, None] if lengths.shape.rank == 1 else lengths
    count = tf.shape(lengths)[0]
    widths, order = tf.math.top_k(tf.reduce_max(lengths, axis=1), count)
    windows = tf.gather(tf.math.count_nonzero(lengths, axis=1, dtype=tf.float32), order)
    shares = footprint.share(tf.cast(widths, tf.float32))

    def end_after(begin: tf.Tensor) -> tf.Tensor:
        taken = tf.cumsum(windows[begin:]) * shares[begin : begin + 1]  # the first is the widest
        rows = tf.math.count_nonzero(taken <= 1, dtype=tf.int32)
        return begin + tf.maximum(tf.minimum(rows, -(-count // fewest_slices)), 1)

    def of_rows(rows: tf.Tensor, number: tf.Tensor) -> Any:
        taken = tf.nest.map_structure(lambda values: tf.gather(values, rows), element)
        return of_slice(taken.trimmed(), number)

    run = of_rows
    if not tf.executing_eagerly():
        specs = (tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.int32))
        run = tf.function(of_rows, autograph=False).get_concrete_function(*specs)

    # The first slice is outside the loop, so that a batch which is one slice adds up nothing.
    first_end = end_after(tf.constant(0))
    first = run(order[:first_end], tf.constant(0))

    def add(begin: tf.Tensor, number: tf.Tensor, totals: list[Any]) -> tuple[Any, ...]:
        end = end_after(begin)
        return end, number + 1, list(map(_sum, totals, _present(run(order[begin:end], number))))

    with tf.control_dependencies(tf.nest.flatten(_present(first), expand_composites=True)):
        start = (tf.identity(first_end), tf.constant(1), _present(first))  # or two would overlap
    totals = iter(tf.while_loop(lambda begin, *_: begin < count, add, start, None, 1)[2])
    return tf.nest.map_structure(lambda value: None if value is None else next(totals), first)


def _present(values: Any) -> list[Any]:
    return [value for value in tf.nest.flatten(values) if value is not None]


def _sum(one: Any, other: Any) -> Any:
    if not isinstance(one, tf.IndexedSlices):
        return one + other
    values = tf.concat([one.values, other.values], axis=0)
    return tf.IndexedSlices(values, tf.concat([one.indices, other.indices], 0), one.dense_shape)
