"""`few_shot`: the labels' own names stand in for the rows that a classifier lacks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.finetuning import head_inputs, new_head
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.specs.labels import as_text
from keras_bert_zoo.training import linear_probe

NO_ROWS = arrays.ExampleColumns({"text": []}, [])


def is_on(task: TrainableModel) -> bool:
    return task.settings.few_shot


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
    reader: head_inputs.Reader,
    inputs: head_inputs.HeadInputs | None = None,
    class_weights: Mapping[Any, float] | None = None,
) -> None:
    """Fits the head under an L2 penalty so weak that one name is enough to learn a label."""
    task, inputs = reader.task, head_inputs.HeadInputs.joined(inputs, reader.of_names())
    is_exclusive = task.link.is_exclusive
    if not is_exclusive and not class_weights:  # or a rare label would never pass the threshold
        positives = dict(zip(task.labels, inputs.targets.sum(axis=0).clip(1), strict=True))
        class_weights = task.link.balance(positives, len(inputs.targets))
    by_label = np.array(task.label_index.weights(class_weights or {}))
    weights = inputs.loss_weights(by_label, is_exclusive)
    new_head.assign(task, *linear_probe.solve(*inputs[:2], weights, is_exclusive))
