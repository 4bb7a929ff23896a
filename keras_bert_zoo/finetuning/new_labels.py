"""Where a label starts that was added to a trained head.

Gradient steps move a weight by about the rate, so a short training would bend the encoder to a new
label long before that label's own weights had grown. These are solved for first, on the training's
first batches, while all others stay as they are.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.inference import long_texts
from keras_bert_zoo.specs.labels import places_in
from keras_bert_zoo.training import probe, soft_labels

_MOST_BATCHES = 256
_MOST_ITEMS = 32_768


def start(task: Any, feed: feeds.Feed, class_weights: Mapping[Any, float] | None) -> None:
    added = places_in(task.labels, task.inherited.added) if task.inherited.added else []
    task.inherited = task.inherited._replace(added=())
    if not added or long_texts.has_windows(task.settings):  # whose logits have no one vector
        return
    found = _items(task, feed, added, np.array(task.label_index.weights(class_weights or {})))
    vectors, present, weights, logits = map(np.concatenate, zip(*found, strict=True))
    if not len(vectors):
        return
    length = np.sqrt(np.square(vectors).sum(axis=1).mean())
    is_exclusive = task.link.is_exclusive
    how = (is_exclusive, logits, int(is_exclusive))
    kernel, bias = probe.solve(vectors / length, present, weights / weights.mean(), *how)
    for variable, change in zip(task.head.logits.weights, (kernel / length, bias), strict=True):
        values = variable.numpy().copy()
        values[..., added] += change
        variable.assign(values)


def _items(
    task: Any, feed: feeds.Feed, added: list[int], by_class: np.ndarray
) -> Iterator[tuple[np.ndarray, ...]]:
    """Vectors, targets, weights and logits. Under a softmax the old labels count as one, last."""
    from scipy import special  # slow to import

    @Traced
    def items_of(element: Element) -> tuple[tf.Tensor, tf.Tensor]:
        vectors = tf.cast(task.head.vectors(element.batch, task.encoder, None), tf.float32)
        return task.items(element.batch, element.targets, vectors)[:2]

    kernel, bias = (variable.numpy() for variable in task.head.logits.weights)
    is_exclusive, count = task.link.is_exclusive, 0
    batches = feed.from_step(0, feeds.Share()).take(min(feed.steps_per_epoch, _MOST_BATCHES))
    for _, element in batches:
        targets, vectors = items_of(element)
        targets, vectors = soft_labels.dense(targets, len(bias)).clip(0), vectors.numpy()
        by_row = np.repeat(element.weights, len(targets) // len(element.weights))[:, None]
        known = targets.any(axis=1) | (not is_exclusive)
        targets, vectors, by_row = targets[known], vectors[known], by_row[known]
        logits, present = vectors @ kernel + bias, targets[:, added]
        if is_exclusive:
            others = special.logsumexp(np.delete(logits, added, axis=1), axis=1)
            present = np.column_stack([present, 1 - present.sum(axis=1)])
            weights = by_row * (targets @ by_class)[:, None]
            yield vectors, present, weights, np.column_stack([logits[:, added], others])
        else:
            weights = by_row * (1 + present * (by_class[added] - 1))
            yield vectors, present, weights, logits[:, added]
        if (count := count + len(vectors)) > _MOST_ITEMS:
            return
