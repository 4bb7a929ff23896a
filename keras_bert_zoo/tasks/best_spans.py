"""The search for the best answer spans over all windows of each context."""

from typing import NamedTuple

import tensorflow as tf

from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.windows import Windows

IMPOSSIBLE = -1e9


class Spans(NamedTuple):
    """Each field is [examples, n], best first."""

    starts: tf.Tensor  # characters
    ends: tf.Tensor
    start_logits: tf.Tensor  # IMPOSSIBLE where there are fewer than n spans
    end_logits: tf.Tensor
    probabilities: tf.Tensor  # of the start times that of the end, within the span's window


def log_probabilities(windows: Windows, logits: tf.Tensor) -> tf.Tensor:
    """[windows, width, 2], normalized over `[CLS]` and the context."""
    allowed = (windows.piece >= 0) | (tf.range(tf.shape(logits)[1]) == 0)
    return tf.nn.log_softmax(tf.where(allowed[:, :, None], logits, IMPOSSIBLE), axis=1)


def search(windows: Windows, logits: tf.Tensor, max_length: int, count: int) -> Spans:
    """A span starts in the window that gives its first piece the most context, so none repeats."""
    slides, width = windows.slides, tf.shape(logits)[1]
    # Byte BPE has pieces that are only blanks. They cover nothing, and can bound no answer.
    solid = (windows.piece >= 0) & (windows.ends > windows.starts)
    start_logits = tf.where(solid & slides.owns(windows.piece), logits[..., 0], IMPOSSIBLE)
    end_logits = tf.where(solid, logits[..., 1], IMPOSSIBLE)

    lasts = tf.range(width)[:, None] + tf.range(max_length)  # [width, max_length]
    reach = tf.pad(end_logits, [[0, 0], [0, max_length]], constant_values=IMPOSSIBLE)
    sums = start_logits[:, :, None] + tf.gather(reach, lasts, axis=1)
    sums = tf.reshape(sums, [-1, width * max_length])
    sums = tf.pad(sums, [[0, 0], [0, count]], constant_values=2 * IMPOSSIBLE)
    sums, flat = tf.math.top_k(sums, count)
    first = tf.minimum(flat // max_length, width - 1)
    last = tf.minimum(first + flat % max_length, width - 1)

    by_example = ragged.grid(slides.splits)  # [examples, most windows]
    candidates = tf.where(
        by_example[:, :, None] >= 0, tf.gather(sums, tf.maximum(by_example, 0)), 3 * IMPOSSIBLE
    )
    best, chosen = tf.math.top_k(
        tf.reshape(candidates, [-1, tf.shape(by_example)[1] * count]), count
    )
    window = tf.maximum(tf.gather(by_example, chosen // count, batch_dims=1), 0)
    found = best > IMPOSSIBLE / 2

    def at(values: tf.Tensor, positions: tf.Tensor, fill: float) -> tf.Tensor:
        position = tf.gather_nd(positions, tf.stack([window, chosen % count], axis=-1))
        return tf.where(found, tf.gather_nd(values, tf.stack([window, position], axis=-1)), fill)

    normalized = log_probabilities(windows, logits)
    return Spans(
        starts=at(windows.starts, first, 0),
        ends=at(windows.ends, last, 0),
        start_logits=at(logits[..., 0], first, IMPOSSIBLE),
        end_logits=at(logits[..., 1], last, IMPOSSIBLE),
        probabilities=tf.exp(
            at(normalized[..., 0], first, IMPOSSIBLE) + at(normalized[..., 1], last, IMPOSSIBLE)
        ),
    )
