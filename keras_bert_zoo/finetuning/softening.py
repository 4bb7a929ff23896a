"""The temperature of a distillation (Hinton et al. 2015).

A teacher is sure of nearly every row that it was trained on, so its probabilities say little more
than labels do. How sure it is says much, and a temperature has the loss weigh that.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.batches import feeds
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.training.objective import Objective

_CONFIDENCE, _SAMPLE_BATCHES = 0.85, 32
_TEMPERATURES = np.arange(1, 8.25, 0.25)


def softened(probabilities: Any, temperature: float) -> tf.Tensor:
    """Returns the softmax of their logits over the temperature. Filler's zeros stay so."""
    powers = tf.pow(probabilities, 1 / temperature)
    return tf.math.divide_no_nan(powers, tf.reduce_sum(powers, axis=-1, keepdims=True))


def temperature_for(feed: feeds.Feed) -> float:
    """Returns the lowest at which the likeliest label has `_CONFIDENCE` on average, or less."""
    batches = feeds.without_autotuning(feed.from_step(0, feeds.Share()).take(_SAMPLE_BATCHES))
    targets = np.concatenate([element.targets for _, element in batches])
    for temperature in _TEMPERATURES.tolist():
        if np.max(softened(targets, temperature), axis=1).mean() <= _CONFIDENCE:
            break
    return temperature


def objective(
    student: TrainableModel, class_weights: Mapping[Any, float] | None, temperature: float
) -> Objective:
    """Both sides are softened, so the student still ends with its teacher's probabilities."""
    plain = student.item_loss(class_weights)

    def losses(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return plain.link.losses(softened(targets, temperature), logits / temperature)

    loss = plain._replace(link=plain.link._replace(losses=losses))
    return loss.objective(student.logits, student.items)
