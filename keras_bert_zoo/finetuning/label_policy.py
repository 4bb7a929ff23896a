"""Decides a run's labels, from the training file, the flags and a trained head's own labels."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.formats import adaptation, relabelling
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs import labels
from keras_bert_zoo.specs.declaring import field_names


def settings_from(
    task: type[TrainableModel],
    checkpoint: Checkpoint,
    training: Sequence[Example],
    overrides: Mapping[str, Any],
    file_name: str,
) -> dict[str, Any]:
    """Returns the settings that follow from the training file, and above all the labels."""
    if "labels" in overrides or not training:
        return {}
    trained = relabelling.trained_labels(checkpoint, task.task_name)
    changes = {n: overrides[n] for n in field_names(task.settings_class) if n in overrides}
    keeps_head = trained and adaptation.head_fits(task.settings_class, checkpoint.settings, changes)
    if "keep_labels" in overrides or not keeps_head:
        return task.settings_for(training, adds=overrides.get("keep_labels", False))

    old = overrides.get("rename_labels") or trained
    settings = task.settings_for(training, adds=True)
    added, absent = labels.lacking(settings["labels"], old), labels.lacking(old, settings["labels"])
    if len(absent) == len(old) and added:  # another task altogether, which gets a new head
        return task.settings_for(training)
    require(
        not (added and absent),
        f"{file_name}: has the new labels {listing(added)}, and lacks the "
        f"trained model's {listing(absent)}. Give --keep_labels for a model with the old labels "
        "and the new, or --nokeep_labels for one with this file's alone.",
    )
    return settings | {"labels": labels.united(old, settings["labels"])}


def check_overrides(overrides: Mapping[str, Any], checkpoint: Checkpoint, task: str) -> None:
    if overrides.get("keep_labels") and "labels" in overrides:
        old = overrides.get("rename_labels") or relabelling.trained_labels(checkpoint, task)
        lost = labels.lacking(old, overrides["labels"])
        require(not lost, f"--labels leaves out {listing(lost)}, which --keep_labels would keep.")
