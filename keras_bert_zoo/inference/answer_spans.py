"""The search for the best answer spans over all windows of each context."""

from typing import NamedTuple

import tensorflow as tf

from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.windows import Windows

IMPOSSIBLE = -1e9


class Spans(NamedTuple):
    """The best answer spans. Each field is [examples, n], best first."""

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

    # The best spans begin at the starts whose own best span is best, so only those are tried.
    reach = tf.pad(end_logits, [[0, 0], [0, max_length - 1]], constant_values=IMPOSSIBLE)
    best_ends = tf.nn.max_pool1d(reach[:, :, None], max_length, 1, "VALID")[:, :, 0]
    tried = tf.sort(tf.math.top_k(start_logits + best_ends, tf.minimum(count, width)).indices)
    ends = tf.gather(reach, tried[:, :, None] + tf.range(max_length), batch_dims=1)
    sums = tf.gather(start_logits, tried, batch_dims=1)[:, :, None] + ends
    sums = tf.reshape(sums, [-1, tf.shape(tried)[1] * max_length])
    sums = tf.pad(sums, [[0, 0], [0, count]], constant_values=2 * IMPOSSIBLE)
    sums, flat = tf.math.top_k(sums, count)
    first = tf.gather(tried, tf.minimum(flat // max_length, tf.shape(tried)[1] - 1), batch_dims=1)
    last = tf.minimum(first + flat % max_length, width - 1)

    by_example = ragged.grid(slides.splits)  # [examples, most windows]
    candidates = tf.where(
        by_example[:, :, None] >= 0, tf.gather(sums, tf.maximum(by_example, 0)), 3 * IMPOSSIBLE
    )
    best, chosen = tf.math.top_k(
        tf.reshape(candidates, [-1, tf.shape(by_example)[1] * count]), count
    )
    window = tf.maximum(tf.gather(by_example, chosen // count, batch_dims=1), 0)
    is_possible = best > IMPOSSIBLE / 2

    def at(values: tf.Tensor, positions: tf.Tensor, fill: float) -> tf.Tensor:
        position = tf.gather_nd(positions, tf.stack([window, chosen % count], axis=-1))
        return tf.where(
            is_possible, tf.gather_nd(values, tf.stack([window, position], axis=-1)), fill
        )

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
