"""XLA compiles anew for each shape, so these give a batch one of few."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from keras_bert_zoo.text.batch import Batch

_CAPACITY_STEP, _WIDTH_STEP = 64, 32
_DEVIATIONS = 3  # above the mean, which few shuffled batches exceed
_CHEAP_WIDTH = 128  # up to which attention is too small a share of a step to compile again for
_SHARES_OF_BATCHES = (0.95, 0.6)  # that fit each narrower width


class RowSizes(NamedTuple):
    """How long the training rows are, from which follows the room that a batch needs."""

    tokens: np.ndarray
    widths: np.ndarray  # of each row's longest window
    unseen: int = 0  # the most tokens that another row can have, if these are only a sample

    @classmethod
    def of(cls, batch: Batch) -> Self:
        lengths = np.asarray(batch.lengths).reshape(-1, math.prod(batch.lengths.shape[1:]))
        return cls(lengths.sum(axis=1, dtype=np.int32), lengths.max(axis=1, initial=0))

    @classmethod
    def joined(cls, parts: Sequence["RowSizes"]) -> Self:
        tokens, widths, _ = zip(*parts, strict=True)
        return cls(np.concatenate(tokens), np.concatenate(widths))

    def most_tokens(self, rows: int) -> int:
        """Returns a capacity that no batch of so many rows can overflow."""
        most = rows * self.unseen or np.sort(self.tokens)[-rows:].sum()
        return _next_multiple(most, _CAPACITY_STEP)

    def likely_tokens(self, rows: int) -> int:
        """Returns a capacity that nearly all shuffled batches fit, and any one row does."""
        likely = rows * self.tokens.mean() + _DEVIATIONS * math.sqrt(rows) * self.tokens.std()
        enough = _next_multiple(max(likely, self.tokens.max(), self.unseen), _CAPACITY_STEP)
        return min(enough, self.most_tokens(rows))

    def few_widths(self, rows: int, widest: int) -> list[int]:
        """Returns up to three, each at most half the next, so that a rare long row costs little."""
        widths = [widest]
        for share in _SHARES_OF_BATCHES:
            needed = padded_width(np.quantile(self.widths, share ** (1 / rows)))
            if widths[0] > _CHEAP_WIDTH and 2 * needed <= widths[0]:
                widths.insert(0, needed)
        return widths


def padded_width(longest: float) -> int:
    """Returns the width that static shapes give rows of up to this length."""
    return _next_multiple(longest, _WIDTH_STEP)


def _next_multiple(size: float, step: int) -> int:
    return max(math.ceil(size / step), 1) * step


def with_fixed_capacity(batch: Batch, capacity: int | None = None) -> Batch:
    """By default, a batch gets room for a token at every position."""
    return batch._replace(capacity=tf.constant(capacity) if capacity else tf.size(batch.input_ids))


def parts_within(batch: Batch, capacity: int) -> tf.Tensor:
    """[rows]: the part that each row goes to, counting from 0, so that none overflows."""
    tokens = tf.reduce_sum(batch.lengths, range(1, batch.lengths.shape.rank))
    # The rows that begin within so many tokens of each other all end within the capacity.
    stretch = tf.cumsum(tokens, exclusive=True) // (capacity - tf.reduce_max(tokens) + 1)
    overflows = tf.reduce_sum(tokens) > capacity
    is_first = (stretch[1:] > stretch[:-1]) & overflows
    return tf.cumsum(tf.pad(tf.cast(is_first, tf.int32), [[1, 0]]))


def narrowed(batch: Batch, widths: Sequence[int]) -> Batch:
    """Cuts the padding back to the first of these widths that holds the longest row."""
    width = _first_to_hold(tf.reduce_max(batch.lengths), widths)
    return batch.map_tokens(lambda values: values[..., :width])


def in_branches(function: Callable[[Batch], Any], batch: Batch, widths: Sequence[int]) -> Any:
    """`function(narrowed(batch, widths))` for use within XLA, where no shape may vary."""

    def branch(width: int) -> Callable[[], Any]:
        return lambda: function(batch.map_tokens(lambda values: values[..., :width]))

    place = tf.reduce_sum(tf.cast(tf.reduce_max(batch.lengths) > widths[:-1], tf.int32))
    return tf.switch_case(place, [*map(branch, widths)])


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
    return _first_to_hold(size, sizes)


def _first_to_hold(size: tf.Tensor, sizes: Sequence[int]) -> tf.Tensor:
    return tf.gather(sizes, tf.searchsorted(sizes, [size])[0])
