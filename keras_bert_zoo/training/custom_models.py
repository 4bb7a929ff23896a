"""Our training step for a model that a user has built on `Encoder`."""

import random
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend.values import with_plain_numbers
from keras_bert_zoo.batches import elements, feeds
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import require
from keras_bert_zoo.specs.training import Execution
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.training.losses import IDENTITY, ItemLoss
from keras_bert_zoo.training.objective import LossSums, Objective
from keras_bert_zoo.training.train import Plan, train


@with_plain_numbers
def fit(
    model: keras.Model,
    dataset: tf.data.Dataset,
    epochs: int = 1,
    steps_per_epoch: int | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    verbose: Any = "auto",
    gradient_accumulation_steps: int = 1,
) -> keras.callbacks.History:
    """Trains a compiled model of your own, with the same result on any number of replicas.

    Use it under a distribution strategy: Keras's `fit` is inexact there, and does not run on
    several workers.

    Args:
        model: Maps a `Tokenizer`'s batch to one output, with a row for each example.
        dataset: Global batches, `(batch, y)` or `(batch, y, weights)`, alike on every worker.
        epochs: The number of passes over the dataset.
        steps_per_epoch: The steps of an epoch, which an endless dataset needs.
        callbacks: Keras's.
        verbose: As in Keras.
        gradient_accumulation_steps: The number of batches whose gradients are accumulated for one
            update.

    Returns:
        The history of the loss and the compiled metrics.

    >>> batch = zoo.Tokenizer.from_pretrained("bert-tiny")(["Win a prize", "See you at noon"])
    >>> shapes = {"input_ids": (None,), "segment_ids": (None,), "lengths": ()}
    >>> x = {name: keras.Input(shape, dtype="int32", name=name) for name, shape in shapes.items()}
    >>> pooled = zoo.Encoder.from_pretrained("bert-tiny")(x)["pooled_output"]
    >>> model = keras.Model(x, keras.layers.Dense(1)(pooled))
    >>> model.compile(zoo.AdamW(2e-5), "mse")
    >>> history = zoo.fit(model, tf.data.Dataset.from_tensors((batch, [1.0, 0.0])), verbose=0)
    """
    x, y, _ = keras.utils.unpack_x_y_sample_weight(dataset.element_spec)
    require(elements.is_preprocessed(x) and y is not None, "the dataset must give (batch, y).")
    require(model.compiled and model.loss, "compile the model with an optimizer and a loss.")
    require(not isinstance(model.loss, dict | list), "zoo.fit takes a model with one loss.")

    def measure(element: Element, seed: Any, global_counts: Any) -> LossSums:
        batch, targets, weights = element
        output = model(Batch(*batch[:3]).as_dict(), training=True)
        output, real = tf.cast(output, tf.float32), batch.real_rows()
        targets = tf.where(tf.reshape(real, [-1] + [1] * (targets.shape.rank - 1)) > 0, targets, 0)
        if targets.shape.rank == 1 and output.shape[1:] == [1]:  # or they would be broadcast
            targets = targets[:, None]
        elif output.shape.rank == 1 and targets.shape[1:] == [1]:
            output = output[:, None]
        losses = ItemLoss(IDENTITY, model.loss).losses(targets, output)
        losses = tf.reduce_mean(losses, range(1, losses.shape.rank))
        rows, penalty = tf.reduce_sum(real), tf.add_n([0.0, *model.losses])
        total = tf.reduce_sum(losses * weights * real) + penalty * rows
        return LossSums(
            {"loss": total, "items": rows, "rows": rows}, (targets, output, weights, real)
        )

    execution = Execution(gradient_accumulation_steps=gradient_accumulation_steps)
    order = feeds.Order(0, gradient_accumulation_steps, steps_per_epoch=steps_per_epoch)
    feed = feeds.from_dataset(dataset, tf.identity, 0, order)
    steps, seed = feed.steps_in(epochs), random.randrange(2**31)
    plan = Plan(
        steps=steps, seed=seed, execution=execution, callbacks=callbacks or (), verbose=verbose
    )
    return train(model, feed, Objective(measure), plan)
