"""From logits to a batch's summed loss, with a user's loss and weights applied item by item."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.training.objective import LossSums, Objective


class Items(NamedTuple):
    """The things that a loss is taken over: rows, words, masked tokens or the ends of spans."""

    targets: tf.Tensor  # [items] indices, -1 for none; or [items, outputs] values or soft labels
    logits: tf.Tensor  # [items, outputs]
    rows: tf.Tensor | None = None  # [items], unless each row gives the same number of them


def _equal_shares(counts: Mapping[Any, int], rows: int) -> dict[Any, float]:
    return {label: sum(counts.values()) / len(counts) / n for label, n in counts.items()}


def _cross_entropy(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    if targets.dtype.is_integer:
        return tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
    return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=1)


def mean(logits: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.add_n(logits) / len(logits)


def _odds_of_mean(logits: Sequence[tf.Tensor]) -> tf.Tensor:
    each = tf.stack(logits)
    yes, no = (tf.reduce_logsumexp(tf.math.log_sigmoid(side), axis=0) for side in (each, -each))
    return yes - no


class Link(NamedTuple):
    """The link function between logits and predictions."""

    activate: Callable[[tf.Tensor], tf.Tensor]  # Keras's own keep the logits for its losses
    losses: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # of targets and logits
    combine: Callable[[Sequence[tf.Tensor]], tf.Tensor]  # an ensemble's logits from its members'
    balance: Callable[[Mapping[Any, int], int], dict[Any, float]] = _equal_shares  # class weights
    is_exclusive: bool = False  # whether an item has one label of all
    averages_windows: bool = False  # else a text has, for each label, their soft maximum


SOFTMAX = Link(
    keras.activations.softmax,
    _cross_entropy,
    lambda logits: tf.reduce_logsumexp(tf.nn.log_softmax(tf.stack(logits)), axis=0),
    is_exclusive=True,
)
SIGMOID = Link(
    keras.activations.sigmoid,
    tf.nn.sigmoid_cross_entropy_with_logits,
    _odds_of_mean,
    # Each label is a question of its own, so its presence is weighed against its absence.
    lambda counts, rows: {label: max(rows - n, 1) / n for label, n in counts.items()},
)
IDENTITY = Link(
    lambda values: values,
    lambda targets, values: tf.square(values - targets),
    mean,
    averages_windows=True,
)


class ItemLoss(NamedTuple):
    link: Link
    custom: Any = None  # a user's loss, in place of the link's
    accuracy: str | None = None  # what to call the share of right items in the logs
    class_weights: Sequence[float] | None = None

    def objective(
        self, logits_of: Callable[..., tf.Tensor], items_of: Callable[..., Items]
    ) -> Objective:
        """Takes a task's `logits` and `items`."""

        def measure(element: Element, seed: Any, global_counts: Any) -> LossSums:
            logits = logits_of(element.batch, seed)
            return self.measure(element, items_of(element.batch, element.targets, logits))

        return Objective(measure)

    def measure(self, element: Element, items: Items) -> LossSums:
        items = items._replace(targets=self._shaped(items.targets))
        real_rows, row_of_item = element.batch.real_rows(), items.rows
        if row_of_item is None:
            rows = tf.range(tf.size(element.weights))
            per_row = tf.shape(items.logits)[0] // tf.maximum(tf.size(rows), 1)
            row_of_item = tf.reshape(tf.tile(rows[:, None], [1, per_row]), [-1])
        real, (targets, logits, _) = tf.gather(real_rows, row_of_item), items
        are_indices = targets.dtype.is_integer
        are_soft = self.link.is_exclusive and not are_indices
        if are_indices or are_soft:
            is_known = tf.reduce_any(targets > 0, axis=1) if are_soft else targets >= 0
            real *= tf.cast(is_known, tf.float32)
            targets = tf.maximum(targets, 0)
        weights = tf.gather(element.weights, row_of_item) * real

        losses = self.losses(targets, logits)
        if self.class_weights and are_indices:
            losses *= tf.gather(self.class_weights, targets)
        elif self.class_weights and are_soft:
            losses *= tf.linalg.matvec(targets, tf.constant(self.class_weights))
        elif self.class_weights:  # several labels per row: a label's weight is for its presence
            by_label = 1 + targets * (tf.constant(self.class_weights) - 1)
            losses *= by_label if losses.shape.rank == 2 else tf.reduce_mean(by_label, axis=1)
        if losses.shape.rank == 2:
            losses = tf.reduce_mean(losses, axis=1)

        if are_soft:  # the scores go by the likeliest label
            targets = tf.argmax(targets, axis=1, output_type=tf.int32)
        sums = {
            "loss": tf.reduce_sum(losses * weights),
            "items": tf.reduce_sum(real),
            "rows": tf.reduce_sum(real_rows),
        }
        if self.accuracy:
            right = tf.argmax(logits, axis=1, output_type=tf.int32) == targets
            sums[self.accuracy] = tf.reduce_sum(tf.cast(right, tf.float32) * real)
        return LossSums(sums, (targets, self.link.activate(logits), weights, real))

    def _shaped(self, targets: tf.Tensor) -> tf.Tensor:
        """A user's own may be [n] or [n, 1], which must never be broadcast into [n, n]."""
        if not self.link.is_exclusive:
            return tf.cast(targets[:, None] if targets.shape.rank == 1 else targets, tf.float32)
        if targets.shape.rank == 2 and targets.dtype.is_floating:
            return tf.cast(targets, tf.float32)
        return tf.cast(targets if targets.shape.rank == 1 else tf.squeeze(targets, 1), tf.int32)

    def losses(self, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        if not self.custom:
            return self.link.losses(targets, logits)
        loss: Any = keras.losses.get(self.custom)
        is_object = isinstance(loss, keras.losses.Loss)
        name = loss.name if is_object else getattr(loss, "__name__", "")
        if targets.dtype.is_floating and name.startswith("sparse_categorical_cross"):
            return self.link.losses(targets, logits)
        if targets.dtype.is_integer and re.match("categorical|binary|kl_", name):
            targets = tf.one_hot(targets, tf.shape(logits)[1])
        predictions = logits if getattr(loss, "from_logits", False) else self.link.activate(logits)
        losses = (loss.call if is_object else loss)(targets, predictions)
        # A function that returns the batch's mean gives every item that mean, which sums up right.
        return losses if losses.shape.rank else tf.fill(tf.shape(logits)[:1], losses)
