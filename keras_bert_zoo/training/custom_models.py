"""Our training step for a model that a user has built on `Encoder`."""

import random
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend.values import with_plain_numbers
from keras_bert_zoo.batches import datasets, elements, feeds
from keras_bert_zoo.errors import require
from keras_bert_zoo.specs.training import Execution
from keras_bert_zoo.training.own_losses import OwnLosses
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

    A model may have several heads, with `loss` and `loss_weights` as in Keras. A row lacks a head's
    label where that is NaN or, under a cross-entropy, negative. Each head's loss is the mean over
    the rows that have one.

    Args:
        model: Maps a `Tokenizer`'s batch to one output, or to a dict or a list of them, each with
            a row for each example.
        dataset: Global batches, `(batch, y)` or `(batch, y, weights)`, alike on every worker.
        epochs: The number of passes over the dataset.
        steps_per_epoch: The steps of an epoch, which an endless dataset needs.
        callbacks: Keras's.
        verbose: As in Keras.
        gradient_accumulation_steps: The number of batches whose gradients are accumulated for one
            update.

    Returns:
        The history of the loss, of each head's, and of the compiled metrics.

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
    losses = OwnLosses(model, y)

    execution = Execution(gradient_accumulation_steps=gradient_accumulation_steps)
    order = feeds.Order(0, gradient_accumulation_steps, steps_per_epoch=steps_per_epoch)
    feed = datasets.feed(dataset.map(losses.packed), tf.identity, 0, order)
    steps, seed = feed.steps_in(epochs), random.randrange(2**31)
    plan = Plan(
        steps=steps, seed=seed, execution=execution, callbacks=callbacks or (), verbose=verbose
    )
    return train(model, feed, losses.objective, plan)
