"""What a head's last layer reads in the first batches of a training, for solving its weights."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.backend.failures import explained_errors
from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.layers.micro_batches import in_slices
from keras_bert_zoo.specs.labels import as_text
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.training import soft_labels

_MOST_ITEMS = 32_768
_SLICE_TOKENS = 2048


class HeadInputs(NamedTuple):
    """A row for each item that has a target: a text, or a tagged word."""

    vectors: np.ndarray  # [items, hidden]
    targets: np.ndarray  # [items, outputs]: probabilities, or a regression's values
    weights: np.ndarray  # [items, 1]: the examples' own

    @classmethod
    def joined(cls, *parts: "HeadInputs | None") -> "HeadInputs":
        return cls(*map(np.concatenate, zip(*filter(None, parts), strict=True)))

    def loss_weights(self, by_label: np.ndarray, is_exclusive: bool) -> np.ndarray:
        """Multiplies in the class weights: [items, 1], or multi-label [items, outputs]."""
        if is_exclusive:
            return self.weights * (self.targets @ by_label)[:, None]
        return self.weights * (1 + self.targets * (by_label - 1))


class Reader:
    """Runs the encoder without dropout, and traces it once for training rows and raw examples."""

    def __init__(self, task: TrainableModel) -> None:
        self.task = task
        self._vectors = Traced(lambda batch: _vectors(task, batch))
        self._batch_of = Traced(lambda features: task.windows(features).batch)

    @explained_errors()
    def collect(self, feed: feeds.Feed, most_rows: int) -> HeadInputs:
        """Reads the head's inputs from a feed, in one pass at most."""
        return HeadInputs.joined(*self._batches(feed, most_rows))

    @explained_errors()
    def labelled_vectors(self, feed: feeds.Feed, most_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The same with only each row's likeliest label, which takes little room for any number."""
        each = ((b.vectors, b.targets.argmax(axis=1)) for b in self._batches(feed, most_rows))
        vectors, labels = map(np.concatenate, zip(*each, strict=True))
        return vectors, labels

    def vectors_of(self, x: dict[str, Any]) -> np.ndarray:
        """Returns the pooled vectors of raw examples."""
        features = (self.task.features(chunk.x) for chunk in ExampleColumns(x).chunks(256))
        none = np.zeros((0, self.task.head.logits.kernel.shape[0]), np.float32)
        return np.vstack([none, *(self._vectors(self._batch_of(chunk)) for chunk in features)])

    def of_rows(self, rows: ExampleColumns) -> HeadInputs:
        """Reads the head's inputs for the raw examples of a classifier or a regression."""
        outputs = self.task.head.logits.bias.shape[0]
        targets = soft_labels.dense(self.task.encode_labels(rows, strict=False), outputs)
        weights = np.array(rows.weights or np.ones(rows.size))[:, None]
        inputs = HeadInputs(self.vectors_of(rows.x), targets.reshape(-1, outputs), weights)
        counts = weights[:, 0] > 0
        if self.task.link.is_exclusive:
            counts &= inputs.targets.any(axis=1)
        return HeadInputs(*(values[counts] for values in inputs))

    def of_names(self) -> HeadInputs:
        """A row for each label whose name says something."""
        names = list(map(as_text, self.task.labels))
        places = np.flatnonzero(list(map(bool, names)))
        vectors = self.vectors_of({"text": [names[place] for place in places]})
        return HeadInputs(vectors, np.eye(len(names))[places], np.ones((len(places), 1)))

    def _batches(self, feed: feeds.Feed, most_rows: int) -> Iterator[HeadInputs]:
        task = self.task
        outputs, rows, items = task.head.logits.bias.shape[0], 0, 0
        one_pass = feed.from_step(0, feeds.Share()).take(feed.steps_per_epoch)
        for _, element in feeds.without_autotuning(one_pass):
            batch = element.batch
            item_targets, vectors = task.items(batch, element.targets, self._vectors(batch))[:2]
            if task.link.is_exclusive and (
                item_targets.dtype.is_integer or item_targets.shape.rank == 1
            ):
                item_targets = tf.cast(tf.reshape(item_targets, [-1]), tf.int32)
                targets = soft_labels.dense(item_targets, outputs)
            else:
                targets = item_targets.numpy().astype(np.float32).reshape(-1, outputs)
            items_per_row = len(targets) // len(element.weights)
            weights = np.repeat(element.weights * batch.real_rows(), items_per_row)
            counts = weights > 0
            if task.link.is_exclusive:  # padding, and a word's later pieces, have no target
                counts &= (targets > 0).any(axis=1)
            yield HeadInputs(vectors.numpy()[counts], targets[counts], weights[counts, None])
            rows, items = rows + len(element.weights), items + counts.sum()
            if rows >= most_rows or items >= _MOST_ITEMS:
                return


def _vectors(task: TrainableModel, batch: Batch) -> tf.Tensor:
    """A text that is read in several windows gets the mean of their vectors."""

    def of_slice(part: Batch) -> list[tf.Tensor]:
        return [tf.cast(task.head.vectors(part, task.encoder, None), tf.float32)]

    if batch.lengths.shape.rank == 1:
        return in_slices(of_slice, batch, _SLICE_TOKENS)[0]
    places = tf.where(batch.lengths > 0)
    windows = tf.nest.map_structure(lambda values: tf.gather_nd(values, places), batch)
    vectors = in_slices(of_slice, windows, _SLICE_TOKENS)[0]
    return tf.math.unsorted_segment_mean(vectors, places[:, 0], tf.shape(batch.lengths)[0])
