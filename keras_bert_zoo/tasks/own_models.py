"""Our training step for a model that a user has built on `Encoder`."""

import random
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.data import batches, feeds
from keras_bert_zoo.errors import require
from keras_bert_zoo.settings import Execution
from keras_bert_zoo.tasks.base import Items
from keras_bert_zoo.tasks.objective import users_losses
from keras_bert_zoo.text.windows import ENCODER_INPUTS, Batch
from keras_bert_zoo.training import loop
from keras_bert_zoo.training.objectives import Measured, Objective
from keras_bert_zoo.training.step import TrainingStep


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
    several workers. The model maps a `Tokenizer`'s batch to one output with a row per example.
    `dataset` gives global batches, `(batch, y)` or `(batch, y, weights)`, alike on every worker.
    """
    x, y, _ = keras.utils.unpack_x_y_sample_weight(dataset.element_spec)
    require(batches.is_preprocessed(x) and y is not None, "the dataset must give (batch, y).")
    require(model.compiled and model.loss, "compile the model with an optimizer and a loss.")
    require(not isinstance(model.loss, dict | list), "zoo.fit takes a model with one loss.")

    def measure(batch: Batch, targets: tf.Tensor, weights: tf.Tensor, seed: Any) -> Measured:
        output = model({name: batch[name] for name in ENCODER_INPUTS}, training=True)
        output, real = tf.cast(output, tf.float32), batches.real_rows(batch)
        targets = tf.where(tf.reshape(real, [-1] + [1] * (targets.shape.rank - 1)) > 0, targets, 0)
        losses = users_losses(model.loss, Items(targets, output), tf.identity)
        losses = tf.reduce_mean(losses, range(1, losses.shape.rank))
        rows, penalty = tf.reduce_sum(real), tf.add_n([0.0, *model.losses])
        total = tf.reduce_sum(losses * weights * real) + penalty * rows
        return Measured(
            {"loss": total, "items": rows, "rows": rows}, (targets, output, weights, real)
        )

    execution = Execution(gradient_accumulation_steps)
    feed = feeds.from_dataset(dataset, tf.identity, 0, gradient_accumulation_steps, steps_per_epoch)
    feed = feed._replace(from_step=lambda *at, of=feed.from_step: of(*at).map(lambda _, e: e))
    model._loss_tracker = None  # the loop keeps the loss
    step = TrainingStep(model, Objective(measure), random.randrange(2**31), execution)
    lengths = [feed.steps_per_epoch] * epochs
    return loop.Loop(step, feed, lengths, lambda *_: {}, callbacks, verbose).run()
