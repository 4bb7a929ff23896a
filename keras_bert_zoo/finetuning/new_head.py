"""Solves for a new head: a linear probe, and then fine-tuning (Kumar et al. 2022).

A step moves a weight by about the rate, so a random head needs thousands of steps to grow to the
size at which it tells labels apart. For the same reason it cannot follow the encoder, and so a
classifier's or a regression's is solved for again at the end.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import strategies
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.finetuning.head_inputs import HeadInputs, Reader
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.specs.settings import (
    Labelled,
    RegressorSettings,
    SentenceSettings,
    SlidingSettings,
    pools_mean,
)
from keras_bert_zoo.training import linear_probe
from keras_bert_zoo.training.losses import IDENTITY, SIGMOID

MANY_LABELS = 10
MOST_LABELS = 1024  # the solver's time and memory grow with labels times rows
_ROWS_PER_LABEL = 64
_FEWEST_ROWS, MOST_ROWS = 1024, 8192
_STEPS_TO_GROW = 32  # in an epoch, so about a hundred or more in all
# On the kernel, against the mean loss times the number of labels. It also keeps a small run's
# probabilities from saturating.
_PENALTY = 0.002
# A head on the mean would fit the rows at once, and leave the encoder nothing to learn.
_PENALTY_BEFORE_TRAINING = 0.008
_PENALTY_PER_LABEL = 2  # a factor on those two for each label of an average multi-label row
# Dropout adds noise in proportion to a vector's whole length, its constant part included.
_DROPOUT_NOISE = 0.1
_LEAST_LENGTH = 0.01  # under which the vectors differ by little more than int8's rounding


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
    activation = (
        settings.score_activation if isinstance(settings, RegressorSettings) else "identity"
    )
    has_bilstm = isinstance(settings, SlidingSettings) and settings.bilstm_layers
    return (
        isinstance(settings, Labelled | SentenceSettings)
        and len(settings.labels) <= MOST_LABELS
        and activation in ("identity", "sigmoid")
        and not has_bilstm  # whose outputs are still random
        and all(variable.trainable for variable in task.head.logits.weights)
    )


def can_be_solved_again(task: TrainableModel, rows: float) -> bool:
    """Whether the head can be refitted on all the rows.

    On more of them, the head has had steps enough to follow the encoder.
    """
    settings = task.settings
    has_one_vector = isinstance(settings, SentenceSettings) and settings.long_text != "windows"
    return has_one_vector and 0 < rows <= MOST_ROWS


def gains_from_solving(task: TrainableModel, steps_per_epoch: int) -> bool:
    """Whether a linear probe is a better start than a random head. For pairs it mostly is not.

    The solved head would point at whatever else goes with the labels, and lead the encoder there.
    That is still better than a random one which has too few steps to grow.
    """
    settings = task.settings
    label_count = len(settings.labels)
    relates_texts = settings.pairs and 0 < label_count < MANY_LABELS
    can_grow = task.encoder.trainable_weights and steps_per_epoch >= _STEPS_TO_GROW
    return not (relates_texts and can_grow)


def first_inputs(reader: Reader, feed: feeds.Feed) -> HeadInputs:
    outputs = reader.task.head.logits.bias.shape[0]
    return reader.collect(feed, int(np.clip(_ROWS_PER_LABEL * outputs, _FEWEST_ROWS, MOST_ROWS)))


def with_names(reader: Reader, inputs: HeadInputs) -> HeadInputs:
    """A label's name has about the mean vector of its texts, and so is worth a row."""
    settings = reader.task.settings
    if not (pools_mean(settings) and settings.labels) or settings.pairs:
        return inputs
    names = reader.of_names()
    return HeadInputs.joined(inputs, names._replace(weights=names.weights * inputs.weights.mean()))


def solve(
    task: TrainableModel,
    inputs: HeadInputs,
    class_weights: Mapping[Any, float] | None,
    leaves_room: bool = False,
) -> None:
    """Sets the head by a linear probe. `leaves_room` raises the penalty, so the encoder learns."""
    link, (vectors, targets, weights) = task.item_loss().link, inputs
    if len(vectors) < 2 or not np.isfinite(targets).all():  # the first step reports the latter
        return
    outputs, centre = targets.shape[1], vectors.mean(axis=0)
    noise = 0.0 if pools_mean(task.settings) else _DROPOUT_NOISE
    length = max(np.sqrt(vectors.var(axis=0).sum() + noise * centre @ centre), _LEAST_LENGTH)
    scaled = (vectors - centre) / length
    penalty = (_PENALTY_BEFORE_TRAINING if leaves_room else _PENALTY) * len(vectors) / outputs
    if task.link is SIGMOID:  # the loss grows with a row's labels, and so must the penalty
        penalty *= max(_PENALTY_PER_LABEL * targets.sum(axis=1).mean(), 1)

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
    assign(task, kernel / length, bias - centre @ kernel / length)


def assign(task: TrainableModel, kernel: np.ndarray, bias: np.ndarray) -> None:
    for variable, values in zip(task.head.logits.weights, (kernel, bias), strict=True):
        # Workers on different processors would round differently.
        variable.assign(
            strategies.from_chief(task.distribute_strategy, tf.constant(values, tf.float32))
        )
