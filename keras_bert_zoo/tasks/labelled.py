"""What the tasks with a set of labels have in common."""

import collections
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.data.labels import UNKNOWN, Label, LabelIndex
from keras_bert_zoo.errors import listing, log, require
from keras_bert_zoo.tasks.base import Settings
from keras_bert_zoo.tasks.task import Task


@dataclass(frozen=True)
class LabelSettings(Settings):
    labels: tuple[Label, ...] = ()

    def __post_init__(self) -> None:
        require(self.labels, "the checkpoint has no head for this task. Give labels=[...].")
        require(
            len(self.labels) > 1, f'there is only one label, "{self.labels[0]}". Give two or more.'
        )
        index_of(self.labels)


index_of = functools.lru_cache(maxsize=16)(LabelIndex)


class LabelledTask(Task):
    @property
    def labels(self) -> list[Label]:
        """In the order of the model's outputs."""
        return list(self.settings.labels)

    @property
    def label_index(self) -> LabelIndex:
        return index_of(self.settings.labels)

    def label_names(self) -> tf.Tensor:
        return tf.constant([str(label) for label in self.labels])

    def count_labels(self, y: Sequence[Any]) -> dict[Any, int]:
        values = (value for row in y for value in (row if isinstance(row, list) else [row]))
        counts = collections.Counter(self.label_index.find(value) for value in values)
        return {label: counts[index] for index, label in enumerate(self.labels) if counts[index]}

    def class_weights(self, by_label: Mapping[Any, float]) -> tf.Tensor:
        weights = np.ones(len(self.labels), np.float32)
        weights[self.label_index.find_all(list(by_label), strict=True)] = list(by_label.values())
        return tf.constant(weights)

    def known_indices(self, values: Sequence[Any]) -> list[int]:
        """For scoring. A label that the model lacks is reported, and can only count as a mistake."""
        indices = self.label_index.find_all(values, strict=False)
        unknown = sorted({str(v) for v, i in zip(values, indices, strict=True) if i == UNKNOWN})
        if unknown:
            message = (
                f"the model lacks the labels {listing(unknown)}. It has {listing(self.labels)}."
            )
            require(set(indices) != {UNKNOWN}, message)
            log.warning("Counted as mistakes, since %s", message)
        return indices
