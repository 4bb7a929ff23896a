"""A user's `tf.data.Dataset` as a feed: the user's batches, in the user's order."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.batches import elements, feeds
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.batches.feeds import BatchShape, Feed, Order, Share
from keras_bert_zoo.batches.shapes import RowSizes
from keras_bert_zoo.errors import require
from keras_bert_zoo.text.batch import NO_TARGET

_USUAL_WIDTH = 512
_SAMPLE_BATCHES = 64


def feed(given: tf.data.Dataset, preprocess: Callable[..., Any], width: int, order: Order) -> Feed:
    merged = order.batches_per_step
    steps = order.steps_per_epoch or -(-_count(given) // merged)
    require(steps, "the dataset is empty.")
    is_raw = not elements.is_preprocessed(
        keras.utils.unpack_x_y_sample_weight(given.element_spec)[0]
    )
    batches = given.map(preprocess, num_parallel_calls=tf.data.AUTOTUNE) if is_raw else given
    batches = batches.map(Element.of)
    dataset = _merged(batches, merged) if merged > 1 else batches

    @functools.cache
    def sample() -> list[Element]:
        return list(feeds.without_autotuning(batches.take(_SAMPLE_BATCHES)))

    def sampled_rows() -> int:
        return max(len(element.weights) for element in sample())

    def has_one_size() -> bool:
        """The op reads the size off `batch`, and misses a later `map` that adds rows."""
        size = tf.raw_ops.ComputeBatchSize(input_dataset=tf.data.experimental.to_variant(given))
        return int(size) == sampled_rows()

    @functools.cache
    def most_rows() -> int:
        if has_one_size():
            return merged * sampled_rows()
        return int(dataset.take(steps).reduce(0, lambda n, e: tf.maximum(n, tf.size(e.weights))))

    def from_step(first: int, share: Share) -> tf.data.Dataset:
        rows = most_rows() if share.static else 0

        @tf.autograph.experimental.do_not_convert
        def divide(first_row: tf.Tensor, element: Element) -> tf.data.Dataset:
            def take(replica: tf.Tensor) -> tuple[tf.Tensor, Element]:
                part, begin = element.part(replica, share.replicas)
                number = first_row + tf.cast(begin, tf.int64)
                return number, feeds.shaped(part, share, rows, width) if share.static else part

            return tf.data.Dataset.range(share.local.start, share.local.stop).map(take)

        def number(first_row: tf.Tensor, element: Element) -> tuple[tf.Tensor, Any]:
            return first_row + tf.size(element.weights, tf.int64), (first_row, element)

        unused = tf.constant(first * 2**24, tf.int64)  # past any row of the earlier steps
        return dataset.repeat().scan(unused, number).flat_map(divide)

    def measured() -> Feed:
        windows = dataset.element_spec.batch.lengths.shape[1:].as_list()
        if None in windows:
            return unmeasured
        largest = BatchShape(sampled_rows(), math.prod(windows), width)
        sizes = RowSizes.joined([RowSizes.of(element.batch) for element in sample()])
        return unmeasured._replace(
            largest=largest,
            sizes=sizes._replace(unseen=largest.windows * width),
            is_regular=is_raw and has_one_size(),  # a user's own tokens may be any number
        )

    # Its rows are unseen. Planning for ModernBERT's longest would slow down every usual one.
    usual = BatchShape(order.batch_size, 1, min(width, _USUAL_WIDTH))
    unmeasured = Feed(steps, from_step, largest=usual)
    return unmeasured._replace(measured=measured)


def _count(dataset: tf.data.Dataset) -> int:
    count = int(dataset.cardinality())
    require(count != tf.data.INFINITE_CARDINALITY, "the dataset is endless. Give steps_per_epoch.")
    if count == tf.data.UNKNOWN_CARDINALITY:  # the schedule has to know, so it costs a pass
        return int(dataset.reduce(0, lambda count, _: count + 1))
    return count


def _merged(batches: tf.data.Dataset, count: int) -> tf.data.Dataset:
    """Joins each `count` batches into one."""

    def end_to_end(tensor: tf.Tensor) -> tf.Tensor:
        joined, rows, *others = keras.ops.shape(tensor)
        return tf.reshape(tensor, [joined * rows, *others])

    fills = [
        tf.nest.map_structure(lambda spec, fill=fill: tf.constant(fill, spec.dtype), specs)
        for specs, fill in zip(batches.element_spec, (0, NO_TARGET, 0), strict=True)
    ]
    stacked = batches.padded_batch(count, padding_values=Element(*fills))
    return stacked.map(lambda element: tf.nest.map_structure(end_to_end, element))
