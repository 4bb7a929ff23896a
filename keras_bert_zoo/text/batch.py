"""What the encoder is given."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

ABSENT: Any = ()  # unlike None, it passes through tf.data and tf.distribute
NO_TARGET = -1
ENCODER_INPUTS = ("input_ids", "segment_ids", "lengths")


class Batch(NamedTuple):
    """Padded, rows first. A row of length 0 is filler, and counts for nothing."""

    input_ids: tf.Tensor  # [rows, width], or [rows, choices or windows, width]
    segment_ids: tf.Tensor
    lengths: tf.Tensor
    positions: tf.Tensor = ABSENT  # [rows, n]: where a masked LM predicts, or pooling begins
    next_sentence_labels: tf.Tensor = ABSENT
    capacity: tf.Tensor = ABSENT  # a fixed number of flat tokens, as XLA needs

    @classmethod
    def of(cls, batch: "Batch | Mapping[str, Any]") -> "Batch":
        """Users and Keras see a batch as a dict."""
        if isinstance(batch, Batch):
            return batch
        return cls(**{name: batch[name] for name in cls._fields if name in batch})

    def as_dict(self) -> dict[str, tf.Tensor]:
        return {name: value for name, value in self._asdict().items() if is_given(value)}

    def map_tokens(self, function: Callable[[tf.Tensor], tf.Tensor]) -> "Batch":
        """Changes the two fields that have a value for each token."""
        ids, segments = function(self.input_ids), function(self.segment_ids)
        return self._replace(input_ids=ids, segment_ids=segments)

    def flat(self) -> "Batch":
        """[rows, texts, width] to a row for each text."""
        flat = self.map_tokens(lambda values: tf.reshape(values, [-1, tf.shape(values)[2]]))
        return flat._replace(lengths=tf.reshape(self.lengths, [-1]))

    def trimmed(self) -> "Batch":
        """No wider than its longest row."""
        width = tf.maximum(tf.reduce_max(self.lengths), 1)
        return self.map_tokens(lambda values: values[..., :width])

    def real_rows(self) -> tf.Tensor:
        """[rows]: 1.0, or 0.0 for filler."""
        is_real = tf.reduce_any(self.lengths > 0, range(1, self.lengths.shape.rank))
        return tf.cast(is_real, tf.float32)


def is_given(value: Any) -> bool:
    return not (isinstance(value, tuple) and not value)
