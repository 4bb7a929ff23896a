"""Where a label starts that was added to a trained head.

Gradient steps move a weight by about the rate, so a short training would bend the encoder to a new
label long before that label's own weights had grown. These are solved for first, on the training's
first batches, while all others stay as they are.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_bert_zoo.batches import feeds
from keras_bert_zoo.finetuning import head_inputs
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.inference import long_texts
from keras_bert_zoo.specs.labels import places_in
from keras_bert_zoo.training import linear_probe

_MOST_ROWS = 8192


def start(
    task: TrainableModel, feed: feeds.Feed, class_weights: Mapping[Any, float] | None
) -> None:
    added = places_in(task.labels, task.label_history.added) if task.label_history.added else []
    task.label_history = task.label_history._replace(added=())
    if not added or long_texts.has_windows(task.settings):  # whose logits have no one vector
        return
    from scipy import special  # slow to import

    inputs = head_inputs.Reader(task).collect(feed, _MOST_ROWS)
    vectors, targets, _ = inputs
    if not len(vectors):
        return
    kernel, bias = (variable.numpy() for variable in task.head.logits.weights)
    by_label = np.array(task.label_index.weights(class_weights or {}))
    logits, present = vectors @ kernel + bias, targets[:, added]
    offsets, is_exclusive = logits[:, added], task.link.is_exclusive
    weights = inputs.loss_weights(by_label, is_exclusive)
    if is_exclusive:  # the old labels count as one, the last
        others = special.logsumexp(np.delete(logits, added, axis=1), axis=1)
        offsets = np.column_stack([offsets, others])
        present = np.column_stack([present, 1 - present.sum(axis=1)])
    else:
        weights = weights[:, added]
    length = np.sqrt(np.square(vectors).sum(axis=1).mean())
    kernel_change, bias_change = linear_probe.solve(
        vectors / length,
        present,
        weights / weights.mean(),
        is_exclusive,
        offsets,
        int(is_exclusive),
    )
    changes = (kernel_change / length, bias_change)
    for variable, change in zip(task.head.logits.weights, changes, strict=True):
        values = variable.numpy().copy()
        values[..., added] += change
        variable.assign(values)
