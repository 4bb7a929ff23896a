"""A batch's summed loss, with a user's loss and weights applied item by item."""

import re
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.data import batches
from keras_bert_zoo.tasks.base import Items, TaskDefinition
from keras_bert_zoo.text.windows import Batch
from keras_bert_zoo.training.objectives import Measured


def measure(
    task: TaskDefinition,
    batch: Batch,
    targets: tf.Tensor,
    row_weights: tf.Tensor,
    logits: tf.Tensor,
    class_weights: tf.Tensor | None = None,
) -> Measured:
    items = task.items(batch, targets, logits)
    rows = tf.range(tf.size(row_weights))
    per_row = tf.shape(items.logits)[0] // tf.maximum(tf.size(rows), 1)
    row_of_item = tf.reshape(tf.tile(rows[:, None], [1, per_row]), [-1])
    return measure_items(task, batch, items, row_of_item, row_weights, class_weights)


def measure_items(
    task: TaskDefinition,
    batch: Batch,
    items: Items,
    row_of_item: tf.Tensor,
    row_weights: tf.Tensor,
    class_weights: tf.Tensor | None = None,
) -> Measured:
    real_rows = batches.real_rows(batch)
    real = tf.gather(real_rows, row_of_item)
    are_indices = items.targets.dtype.is_integer
    if are_indices:
        real *= tf.cast(items.targets >= 0, tf.float32)
        items = items._replace(targets=tf.maximum(items.targets, 0))
    weights = tf.gather(row_weights, row_of_item) * real

    losses = users_losses(task.loss, items, task.activate) if task.loss else task.item_losses(items)
    if class_weights is not None and are_indices:
        losses *= tf.gather(class_weights, items.targets)
    elif class_weights is not None:  # several labels per row: a label's weight is for its presence
        by_label = 1 + items.targets * (class_weights - 1)
        losses *= by_label if losses.shape.rank == 2 else tf.reduce_mean(by_label, axis=1)
    if losses.shape.rank == 2:
        losses = tf.reduce_mean(losses, axis=1)

    sums = {
        "loss": tf.reduce_sum(losses * weights),
        "items": tf.reduce_sum(real),
        "rows": tf.reduce_sum(real_rows),
    }
    if task.item_accuracy:
        right = tf.argmax(items.logits, axis=1, output_type=tf.int32) == items.targets
        sums[task.item_accuracy] = tf.reduce_sum(tf.cast(right, tf.float32) * real)
    return Measured(sums, (items.targets, task.activate(items.logits), weights, real))


def users_losses(given: Any, items: Items, activate: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    loss: Any = keras.losses.get(given)
    is_object = isinstance(loss, keras.losses.Loss)
    targets, name = items.targets, loss.name if is_object else getattr(loss, "__name__", "")
    if targets.dtype.is_integer and re.match("categorical|binary|kl_", name):
        targets = tf.one_hot(targets, tf.shape(items.logits)[1])
    from_logits = getattr(loss, "from_logits", False)
    predictions = items.logits if from_logits else activate(items.logits)
    losses = (loss.call if is_object else loss)(targets, predictions)
    # A function that returns the batch's mean gives every item that mean, which sums up right.
    return losses if losses.shape.rank else tf.fill(tf.shape(items.logits)[:1], losses)
