"""`off_topic`: how unlike a classifier's training rows a text is.

It goes by the Mahalanobis distance from the text's vector to the nearest label's mean, under one
covariance for all labels (Podolskiy et al. 2021).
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
    centre: np.ndarray  # [hidden], which keeps the sums below small
    whitening: np.ndarray  # [hidden, hidden], after which the distance is the plain one
    means: np.ndarray  # [labels, hidden], whitened
    held_out: np.ndarray  # the held-out rows' squared distances, ascending

    def distances(self, vectors: tf.Tensor) -> tf.Tensor:
        """Squared."""
        whitened = tf.matmul(vectors - self.centre, self.whitening)
        beyond = tf.matmul(whitened, -2 * self.means.T) + np.square(self.means).sum(axis=1)
        return tf.reduce_sum(tf.square(whitened), axis=1) + tf.reduce_min(beyond, axis=1)

    def __call__(self, vectors: tf.Tensor) -> tf.Tensor:
        """The share of held-out rows that are nearer, smoothed so that rounding hardly shows."""
        distances, count = self.distances(vectors)[:, None], len(self.held_out)
        starts = np.append(0, self.held_out[:-1]).astype(np.float32)
        slopes = 1 / np.maximum(self.held_out - starts, 1e-3 * self.held_out + 1e-6)
        nearer = tf.clip_by_value((distances - starts) * slopes, 0.0, 1.0)
        return tf.reduce_sum(nearer, axis=1) / count

    def encoded(self) -> str:
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(self).items()}
        return base64.b64encode(safetensors.numpy.save(arrays)).decode()

    @classmethod
    def decoded(cls, encoded: str | None, source: str) -> Self | None:
        try:
            return cls(**safetensors.numpy.load(base64.b64decode(encoded))) if encoded else None
        except (ValueError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"{source}: its off_topic detector is damaged ({error}).") from None
