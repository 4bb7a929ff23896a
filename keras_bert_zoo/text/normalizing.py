"""Steps that change a text's characters before it is split, and remember where each came from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_bert_zoo.text import characters, ragged
from keras_bert_zoo.text.pieces import Pieces


class Normalized(NamedTuple):
    points: tf.Tensor  # of several texts, end to end
    splits: tf.Tensor
    sources: tf.Tensor  # for each, the index of the code point that it stands for


Normalizer = Callable[[tf.Tensor, tf.Tensor], Normalized]  # of code points and their splits


def traced_back(pieces: Pieces, steps: Sequence[Normalized]) -> Pieces:
    """Turns offsets into the last step's code points into offsets into the first step's input."""
    first, last = tf.minimum(pieces.starts, pieces.ends - 1), pieces.ends - 1
    for step in reversed(steps):
        first, last = tf.unstack(ragged.take(step.sources, tf.stack([first, last]), -1), 2)
    starts = tf.where(pieces.starts < pieces.ends, first, last + 1)
    return pieces._replace(starts=starts, ends=last + 1)


class Replacing:
    """Turns each code point into none, one or a few, by one of the tables in `characters`."""

    def __init__(self, tables: characters.Tables) -> None:
        self.entries = tf.constant(tables["entries"])
        self._expansions = tf.constant(tables["expansions"])

    def __call__(self, points: tf.Tensor, splits: tf.Tensor) -> Normalized:
        return self.expand(tf.gather(self.entries, points), splits)

    def expand(
        self, entries: tf.Tensor, splits: tf.Tensor, absorbed: tf.Tensor | None = None
    ) -> Normalized:
        """`absorbed`: how many of the next code points each entry replaces along with its own."""
        size = tf.size(entries)
        payloads = tf.bitwise.right_shift(entries, characters.COUNT_BITS)
        counts = tf.bitwise.bitwise_and(entries, 2**characters.COUNT_BITS - 1)

        # Few characters become none or several. Theirs are appended, then moved into place.
        odd = ragged.indices_of(counts != 1)
        begins, odd_counts = tf.gather(payloads, odd), tf.gather(counts, odd)
        appended = tf.gather(self._expansions, ragged.ranges(begins, odd_counts))
        odd_splits = ragged.splits_of(odd_counts)
        run_begins = tf.pad(odd + 1, [[1, 0]])
        run_counts = tf.concat([odd, [size]], axis=0) - run_begins
        order = ragged.ranges(
            ragged.interleave(run_begins, size + odd_splits),
            ragged.interleave(run_counts, tf.pad(odd_counts, [[0, 1]])),
        )
        rows = ragged.rows_of(odd_splits)
        sources = tf.gather(odd, rows)
        if absorbed is not None:
            sources += tf.minimum(ragged.places_of(odd_splits, rows), tf.gather(absorbed, sources))
        odd_before = ragged.search(odd, splits)
        return Normalized(
            tf.gather(tf.concat([payloads, appended], axis=0), order),
            splits - odd_before + tf.gather(odd_splits, odd_before),
            tf.gather(tf.concat([tf.range(size), sources], axis=0), order),
        )
