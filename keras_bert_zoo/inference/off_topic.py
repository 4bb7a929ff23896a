"""`off_topic`: how unlike a classifier's training rows a text is.

It goes by the Mahalanobis distance from the text's vector to the nearest label's mean (Podolskiy et
al. 2021), less most of that to the mean of all rows (Ren et al. 2021). The first alone misses texts
that are near in topic, and with the whole of the second taken off, a model of two labels is blind.
"""

import base64
from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy
import tensorflow as tf

from keras_bert_zoo.errors import InputError


@dataclass(frozen=True, eq=False)
class OffTopicDetector:
    centre: np.ndarray  # [hidden]
    whitening: np.ndarray  # [hidden, hidden], after which the distance to a label is the plain one
    means: np.ndarray  # [labels, hidden], whitened
    weights: np.ndarray  # [hidden]: what is left of each square once the second distance is off
    held_out: np.ndarray  # the held-out rows' `distances`, ascending

    def distances(self, vectors: tf.Tensor) -> tf.Tensor:
        """Differences of squares, so they can be negative."""
        whitened = tf.matmul(vectors - self.centre, self.whitening)
        to_means = tf.matmul(whitened, -2 * self.means.T) + np.square(self.means).sum(axis=1)
        own = tf.reduce_sum(tf.square(whitened) * self.weights, axis=1)
        return own + tf.reduce_min(to_means, axis=1)

    def __call__(self, vectors: tf.Tensor) -> tf.Tensor:
        """The share of held-out rows that are nearer, smoothed so that rounding hardly shows."""
        least_gap = 1e-3 * np.ptp(self.held_out) + 1e-3
        gaps = np.maximum(np.diff(self.held_out, prepend=self.held_out[0]), least_gap)
        past = (tf.expand_dims(self.distances(vectors), 1) - (self.held_out - gaps)) * (1 / gaps)
        return tf.reduce_mean(tf.clip_by_value(past, 0.0, 1.0), axis=1)

    def encoded(self) -> str:
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(self).items()}
        return base64.b64encode(safetensors.numpy.save(arrays)).decode()

    @classmethod
    def decoded(cls, encoded: str | None, source: str) -> Self | None:
        try:
            return cls(**safetensors.numpy.load(base64.b64decode(encoded))) if encoded else None
        except (ValueError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"{source}: its off_topic detector is damaged ({error}).") from None
