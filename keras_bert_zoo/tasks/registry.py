"""Finds a task's class by name. The classes are imported late, since each imports `Task`."""

import importlib
from typing import Any

from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.specs.tasks import ZERO_SHOT, spec_of


def task_class(name: str) -> Any:
    path = "zero_shot.ZeroShotClassifier" if name == ZERO_SHOT else spec_of(name).path
    module, _, class_name = path.partition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), class_name)


def own_class(checkpoint: Checkpoint) -> Any:
    """Returns the task's class for a checkpoint that has a head."""
    return task_class(ZERO_SHOT if checkpoint.entailment else str(checkpoint.task))
