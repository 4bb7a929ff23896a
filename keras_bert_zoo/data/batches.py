"""Training batches as tf.data: `(batch, targets, weights)`, padded to their own longest row."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.errors import require

NO_TARGET = -1
Element = tuple[dict[str, tf.Tensor], tf.Tensor, tf.Tensor]


class Feed(NamedTuple):
    steps_per_epoch: int
    from_epoch: Callable[[int], tf.data.Dataset]  # endless, and the same for the same epoch


def is_preprocessed(x: Any) -> bool:
    return isinstance(x, Mapping) and "input_ids" in x


def complete(batch: Mapping[str, tf.Tensor], targets: Any = None, weights: Any = None) -> Element:
    """Fills in what an element leaves out."""
    ones = tf.ones(tf.shape(batch["lengths"])[:1])
    targets = tf.zeros_like(ones, tf.int32) if targets is None else targets
    return dict(batch), targets, ones if weights is None else tf.cast(weights, tf.float32)


def stacked(chunks: Sequence[tf.Tensor], fill: int) -> tf.Tensor:
    """Joins chunks of rows, padding their other axes to the largest."""
    shape = np.max([chunk.shape for chunk in chunks], axis=0)
    padded = []
    for chunk in chunks:
        growth = [(0, 0), *((0, n) for n in shape[1:] - chunk.shape[1:].as_list())]
        padded.append(np.pad(chunk, growth, constant_values=fill))
    return tf.constant(np.concatenate(padded))


def from_windows(
    chunks: Sequence[Element], batch_size: int, shuffle: bool, seed: int, steps: int | None
) -> Feed:
    """Batches out of windows that were tokenized once. Each pass has an order of its own."""
    batches, targets, weights = zip(*chunks, strict=True)
    inputs = {name: stacked([batch[name] for batch in batches], 0) for name in batches[0]}
    table = inputs, stacked(targets, NO_TARGET), stacked(weights, 0)
    count = len(table[2])
    steps_per_pass = -(-count // batch_size)

    def batches_of_pass(number: tf.Tensor) -> tf.data.Dataset:
        order = tf.range(count)
        if shuffle:
            order = tf.random.experimental.stateless_shuffle(order, [seed, number])
        return tf.data.Dataset.from_tensor_slices(order).batch(batch_size)

    def take(rows: tf.Tensor) -> Element:
        batch, targets, weights = tf.nest.map_structure(lambda t: tf.gather(t, rows), table)
        width = tf.reduce_max(batch["lengths"])
        trimmed = {name: batch[name][..., :width] for name in ("input_ids", "segment_ids")}
        return batch | trimmed, targets, weights

    def from_epoch(epoch: int) -> tf.data.Dataset:
        passes, skipped = divmod(epoch * (steps or steps_per_pass), steps_per_pass)
        return tf.data.Dataset.counter(passes).flat_map(batches_of_pass).skip(skipped).map(take)

    return Feed(steps or steps_per_pass, from_epoch)


def in_batches(dataset: tf.data.Dataset, ranks: Mapping[str, int], size: int) -> tf.data.Dataset:
    """Batches a dataset of single examples. `ranks` are the inputs' ranks in a batch."""
    x = keras.utils.unpack_x_y_sample_weight(dataset.element_spec)[0]
    if is_preprocessed(x):
        return dataset
    specs = x if isinstance(x, Mapping) else {"text": x}
    name = next((name for name in ranks if name in specs), None)
    is_single = name is not None and specs[name].shape.rank == ranks[name] - 1
    return dataset.ragged_batch(size) if is_single else dataset


def from_dataset(
    dataset: tf.data.Dataset, preprocess: Callable[..., Any], steps: int | None
) -> Feed:
    """A user's batches, in the user's order."""
    if steps is None:
        steps = int(dataset.cardinality())
        require(
            steps != tf.data.INFINITE_CARDINALITY, "the dataset is endless. Give steps_per_epoch."
        )
        if steps == tf.data.UNKNOWN_CARDINALITY:  # the schedule has to know, so it costs a pass
            steps = int(dataset.reduce(0, lambda count, _: count + 1))
    require(steps, "the dataset is empty.")
    if not is_preprocessed(keras.utils.unpack_x_y_sample_weight(dataset.element_spec)[0]):
        dataset = dataset.map(preprocess, num_parallel_calls=tf.data.AUTOTUNE)
    return Feed(steps, lambda epoch: dataset.map(complete).repeat())
