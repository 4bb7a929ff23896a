"""The batches of a whole training, as tf.data.

A step's global batch follows from the seed and the step alone. So a run can resume anywhere, and
each replica can fetch its own rows and no others.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import tensorflow as tf

from keras_bert_zoo.batches import window_stores
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.batches.shapes import RowSizes, padded_width
from keras_bert_zoo.text.batch import NO_TARGET


class Share(NamedTuple):
    """The replicas that one process feeds, out of how many."""

    local: range = range(1)
    replicas: int = 1
    static: bool = False  # whether all batches must have one shape
    multiple: int = 1  # of which a replica's rows are then


class Order(NamedTuple):
    """The batch size and the shuffling that assign rows to steps."""

    batch_size: int
    batches_per_step: int = 1
    shuffle: bool = True
    seed: int = 0
    steps_per_epoch: int | None = None  # by default, those of one pass


class BatchShape(NamedTuple):
    rows: int
    windows: int  # or choices, of a row
    width: int

    @classmethod
    def holding(cls, shapes: Sequence["BatchShape"]) -> "BatchShape":
        """Returns one that is as wide as any of them, and has as many positions."""
        widest = max(shapes, key=lambda shape: shape.width)
        positions = max(map(math.prod, shapes))
        return widest._replace(rows=math.ceil(positions / (widest.windows * widest.width)))


class Feed(NamedTuple):
    """`from_step` is endless. It gives `(first row's number, element)` by step and own replica."""

    steps_per_epoch: int
    from_step: Callable[[int, Share], tf.data.Dataset]
    reopen_at: tuple[int, ...] = ()  # steps from which on the batches have another shape
    largest: BatchShape | None = None  # that a batch can have, if that is known
    sizes: RowSizes | None = None
    is_regular: bool = False  # whether each batch is sure to fit `largest`
    # Gives these three where learning them means reading rows, which only static shapes repay.
    measured: Callable[[], "Feed"] | None = None

    def steps_in(self, epochs: float) -> int:
        return max(int(epochs * self.steps_per_epoch), 1)

    def then(self, step: int, other: "Feed", skipped: int = 0) -> "Feed":
        """This feed before `step`, and from there on the other, without its first few steps."""

        def from_step(first: int, share: Share) -> tf.data.Dataset:
            if first < step:
                return self.from_step(first, share)
            return other.from_step(first - step + skipped, share)

        is_regular = self.is_regular and other.is_regular
        known = [feed.largest for feed in (self, other) if feed.largest]
        largest = BatchShape.holding(known) if known else None
        return Feed(
            self.steps_per_epoch, from_step, (*self.reopen_at, step), largest, None, is_regular
        )


def without_autotuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The tuner's thread can miss its signal to stop. Freeing an iterator then waits a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def shaped(element: Element, share: Share, batch_size: int, width: int) -> Element:
    if not share.static:
        return element.trimmed()
    rows = -(-batch_size // (share.replicas * share.multiple)) * share.multiple
    return element.filled(rows, width)


def from_table(count: int, fetch: Callable[[tf.Tensor], Element], width: int, order: Order) -> Feed:
    """Out of `count` rows that `fetch` gives by index. Each pass has an order of its own."""
    batch_size = order.batch_size * order.batches_per_step
    steps_per_pass = -(-count // batch_size)

    def from_step(first: int, share: Share) -> tf.data.Dataset:
        passes, skipped = divmod(first, steps_per_pass)

        def one_pass(number: tf.Tensor) -> tf.data.Dataset:
            rows = tf.range(count)
            if order.shuffle:
                rows = tf.random.experimental.stateless_shuffle(rows, [order.seed, number])

            def rows_of(turn: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                begin = turn // len(share.local) * batch_size
                end = tf.minimum(begin + batch_size, count)
                size = -((begin - end) // share.replicas)
                begin += (share.local.start + turn % len(share.local)) * size
                return number * count + begin, rows[begin : tf.minimum(begin + size, end)]

            turns = len(share.local) * tf.cast(tf.where(number == passes, skipped, 0), tf.int64)
            return tf.data.Dataset.range(turns, len(share.local) * steps_per_pass).map(rows_of)

        @tf.autograph.experimental.do_not_convert
        def take(number: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, Element]:
            return number, shaped(fetch(rows), share, batch_size, width)

        return tf.data.Dataset.counter(passes).flat_map(one_pass).map(take, num_parallel_calls=2)

    largest = BatchShape(min(order.batch_size, count), 1, width)
    steps = order.steps_per_epoch or steps_per_pass
    return Feed(steps, from_step, largest=largest, is_regular=True)


def from_windows(
    chunks: Iterable[Element], width: int, order: Order, are_sets: bool = False
) -> Feed:
    """Out of windows that were tokenized once. `are_sets` says that the targets are 0 or 1."""
    labels, sizes = 0, list[RowSizes]()

    def measured(chunk: Element) -> Element:
        sizes.append(RowSizes.of(chunk.batch))
        return chunk

    def with_places(chunk: Element) -> Element:
        """Stores multi-label targets sparsely, since thousands of labels would not fit densely."""
        nonlocal labels
        labels, most = chunk.targets.shape[1], tf.reduce_max(tf.reduce_sum(chunk.targets, axis=1))
        ones = tf.math.top_k(chunk.targets, max(int(most), 1))
        return chunk._replace(targets=tf.where(ones.values > 0, ones.indices, NO_TARGET))

    chunks = map(measured, chunks)
    table = window_stores.of(map(with_places, chunks) if are_sets else chunks)

    def fetch(rows: tf.Tensor) -> Element:
        fetched = table.fetch(rows)
        ones = tf.reduce_sum(tf.one_hot(fetched.targets, labels), 1) if labels else fetched.targets
        return fetched._replace(targets=ones)

    *windows, longest = table.shape
    width = min(width, padded_width(longest))
    largest = BatchShape(min(order.batch_size, table.size), math.prod(windows), longest)
    of_all = RowSizes.joined(sizes)
    return from_table(table.size, fetch, width, order)._replace(largest=largest, sizes=of_all)
