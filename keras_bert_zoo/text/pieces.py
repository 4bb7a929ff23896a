"""What a splitter makes of texts."""

from typing import NamedTuple

import tensorflow as tf


class Pieces(NamedTuple):
    """The pieces of several texts, end to end. Offsets count code points."""

    ids: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor
    opens_word: tf.Tensor
    splits: tf.Tensor  # [texts + 1]

    def shifted(self, by: tf.Tensor) -> "Pieces":
        return self._replace(starts=self.starts + by, ends=self.ends + by)
