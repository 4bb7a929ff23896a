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

    def label_name(self, value: Any) -> str:
        """The model's spelling of a label, if it has the label."""
        index = self.label_index.find(value)
        return str(value if index == UNKNOWN else self.labels[index])

    def count_labels(self, y: Sequence[Any]) -> dict[Any, int]:
        counts = collections.Counter(map(self.label_index.find, self.label_values(y)))
        return {label: counts[index] for index, label in enumerate(self.labels) if counts[index]}

    def class_weights(self, by_label: Mapping[Any, float]) -> tf.Tensor:
        weights = np.ones(len(self.labels), np.float32)
        weights[self.label_index.find_all(list(by_label), strict=True)] = list(by_label.values())
        return tf.constant(weights)

    def label_values(self, y: Sequence[Any]) -> list[Any]:
        """Every label that `y` names, as often as it does."""
        return [value for row in y for value in (row if isinstance(row, list) else [row])]

    def check_eval_answers(self, y: Sequence[Any]) -> None:
        values = set(map(str, self.label_values(y)))
        if unknown := sorted(value for value in values if self.label_index.find(value) == UNKNOWN):
            lacks = f"the model lacks the labels {listing(unknown)}. It has {listing(self.labels)}."
            require(len(unknown) < len(values), lacks)
            log.warning("Some answers can only count as mistakes, since %s", lacks)
