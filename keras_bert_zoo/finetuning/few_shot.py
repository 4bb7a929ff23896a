"""A classifier's head from a few rows a label, and from the labels' own names.

The head is solved for before training, so that the first steps do not wreck the encoder to suit a
random one, and again after it.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.finetuning import head_inputs
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.layers import heads
from keras_bert_zoo.specs.labels import Label
from keras_bert_zoo.training import linear_probe

NO_ROWS = arrays.ExampleColumns({"text": []}, [])


def is_on(task: TrainableModel) -> bool:
    return getattr(task.settings, "few_shot", False)


def make_head(task: TrainableModel) -> heads.Head:
    kind = heads.MeanHead if is_on(task) else heads.SentenceHead
    return kind(task.encoder.config, len(task.labels))


def as_text(label: Label) -> str:
    """Empty if the name says nothing, as 3 and LABEL_3."""
    words = re.sub(r"_+|(?<=[a-z])(?=[A-Z][a-z])", " ", str(label)).strip()
    return "" if re.fullmatch(r"(?i)(label|class)?[\W\d]*", words) else words


def check(task: TrainableModel, rows: arrays.ExampleColumns) -> None:
    require("text_pair" not in rows.x, "few_shot is for single texts, not for pairs.")
    counts = task.evaluator.count_labels(rows.y or [])
    unknown = [label for label in task.labels if label not in counts and not as_text(label)]
    require(
        not unknown,
        f"few_shot has nothing to learn the labels {listing(unknown)} from. Give rows for them, or "
        "names that say what they mean.",
    )


def solve_head(
    task: TrainableModel,
    rows: arrays.ExampleColumns,
    class_weights: Mapping[Any, float] | None = None,
) -> None:
    check(task, rows)
    named = {index: text for index, text in enumerate(map(as_text, task.labels)) if text}
    is_exclusive, count = task.link.is_exclusive, len(task.labels)
    encoded = task.encode_labels(rows, strict=True)
    of_names = tf.one_hot(tf.constant([*named], tf.int32), count)
    of_rows = tf.one_hot(encoded, count) if encoded.dtype.is_integer else encoded
    present = np.vstack([of_rows, of_names])
    if not is_exclusive and not class_weights:  # or a rare label would never pass the threshold
        positives = dict(zip(task.labels, present.sum(axis=0), strict=True))
        class_weights = task.link.balance(positives, len(present))
    by_class = np.array(task.label_index.weights(class_weights or {}))
    by_row = np.array([*(rows.weights or [1.0] * rows.size), *[1.0] * len(named)])
    weights = by_row[:, None] * np.where(present, by_class, 1)
    vectors = head_inputs.Reader(task).vectors_of({"text": [*rows.x["text"], *named.values()]})
    kernel, bias = linear_probe.solve(vectors, present, weights, is_exclusive)
    task.head.logits.kernel.assign(kernel)
    task.head.logits.bias.assign(bias)
