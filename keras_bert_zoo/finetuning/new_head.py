"""Starts a new head from the data: a linear probe, and then fine-tuning (Kumar et al. 2022).

A step moves a weight by about the rate, so a random head needs thousands of steps to grow to the
size at which it tells labels apart. Only the last dense layer is solved for, so the model stays the
one that transformers loads.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import strategies
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.finetuning import defaults, head_inputs
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.specs.settings import Labelled, SentenceSettings
from keras_bert_zoo.training import linear_probe
from keras_bert_zoo.training.losses import IDENTITY

MOST_LABELS = 1024  # the solver's time and memory grow with labels times rows
_ROWS_PER_LABEL = 64
_FEWEST_ROWS, _MOST_ROWS = 1024, 8192
_STEPS_TO_GROW = 32  # in an epoch, so about a hundred or more in all
# On the kernel, against the mean loss times the number of labels. It is far stronger than a probe
# alone would want: a head that already fits the rows leaves the encoder nothing to learn.
_PENALTY = 0.002
# Dropout adds noise in proportion to a vector's whole length, its constant part included.
_DROPOUT_NOISE = 0.1


def is_untrained(task: TrainableModel) -> bool:
    """Whether the last layer is as it was drawn. The weights tell, however they were loaded."""
    if not hasattr(task.head, "logits"):
        return False
    kernel, bias = (variable.numpy() for variable in task.head.logits.weights)
    # The truncated normal ends at two deviations.
    return not bias.any() and np.abs(kernel).max() <= 2.001 * task.encoder.config.initializer_range


def can_be_solved(task: TrainableModel) -> bool:
    """A span or a choice head scores positions against each other, and has no labels to fit."""
    settings = task.settings
    return (
        isinstance(settings, Labelled | SentenceSettings)
        and len(getattr(settings, "labels", ())) <= MOST_LABELS
        and getattr(settings, "score_activation", "identity") in ("identity", "sigmoid")
        and not getattr(settings, "bilstm_layers", 0)  # whose outputs are still random
        and all(variable.trainable for variable in task.head.logits.weights)
    )


def gains_from_solving(task: TrainableModel, steps_per_epoch: int) -> bool:
    """Not a classifier of pairs: how two texts relate is hardly in the vector before training.

    The solved head would point at whatever else goes with the labels, and lead the encoder there.
    That is still better than a random one which has too few steps to grow.
    """
    settings = task.settings
    label_count = len(getattr(settings, "labels", ()))
    relates_texts = getattr(settings, "pairs", False) and 0 < label_count < defaults.MANY_LABELS
    can_grow = task.encoder.trainable_weights and steps_per_epoch >= _STEPS_TO_GROW
    return not (relates_texts and can_grow)


def solve(
    task: TrainableModel, feed: feeds.Feed, class_weights: Mapping[Any, float] | None
) -> None:
    layer, link = task.head.logits, task.item_loss().link
    outputs = layer.bias.shape[0]
    rows = int(np.clip(_ROWS_PER_LABEL * outputs, _FEWEST_ROWS, _MOST_ROWS))
    inputs = head_inputs.Reader(task).collect(feed, rows)
    vectors, targets, weights = inputs
    if len(vectors) < 2 or not np.isfinite(targets).all():  # the first step reports the latter
        return
    centre = vectors.mean(axis=0)
    length = np.sqrt(vectors.var(axis=0).sum() + _DROPOUT_NOISE * centre @ centre) or 1.0
    scaled, penalty = (vectors - centre) / length, _PENALTY * len(vectors) / outputs

    if link is IDENTITY:
        kernel, bias = linear_probe.solve_least_squares(
            scaled, targets, weights / weights.mean(), penalty
        )
    else:
        if class_weights:
            by_label = np.array(task.label_index.weights(class_weights))
            weights = inputs.loss_weights(by_label, link.is_exclusive)
        weights = np.broadcast_to(weights / weights.mean(), targets.shape)
        # An undecided row at the centre keeps the bias of a label with no rows finite.
        undecided = np.full(outputs, 1 / outputs if link.is_exclusive else 0.5)
        kernel, bias = linear_probe.solve(
            np.vstack([scaled, np.zeros_like(centre)]),
            np.vstack([targets, undecided]),
            np.vstack([weights, np.ones(outputs)]),
            link.is_exclusive,
            penalty=penalty,
        )
    kernel = kernel / length
    for variable, values in ((layer.kernel, kernel), (layer.bias, bias - centre @ kernel)):
        # Workers on different processors would round differently.
        variable.assign(
            strategies.from_chief(task.distribute_strategy, tf.constant(values, tf.float32))
        )
