"""An NLI model's checkpoint as that of a zero-shot classifier, and back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from keras_bert_zoo.backend.values import to_python
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.specs import labels
from keras_bert_zoo.specs.declaring import field_names
from keras_bert_zoo.specs.entailment import Entailment, is_nli, labels_are_exclusive
from keras_bert_zoo.specs.overrides import ZeroShot
from keras_bert_zoo.specs.tasks import ZERO_SHOT

_ONE_LABEL, _MANY_LABELS = "text-classification", "multi-label-classification"


def _has_nli_head(checkpoint: Checkpoint) -> bool:
    is_plain = checkpoint.task == _ONE_LABEL and not checkpoint.has_mean_head
    return is_plain and is_nli(checkpoint.settings["labels"])


def is_meant(checkpoint: Checkpoint, task: str | None, overrides: Mapping[str, Any]) -> bool:
    """Whether zero-shot is asked for: by the task, or by giving an NLI model other labels."""
    if task or checkpoint.entailment:
        return task in (None, ZERO_SHOT)
    new_labels = to_python(overrides.get("labels")) or ()
    return bool(new_labels) and _has_nli_head(checkpoint) and not is_nli(new_labels)


def of(checkpoint: Checkpoint, overrides: Mapping[str, Any]) -> tuple[Checkpoint, dict[str, Any]]:
    """Returns the zero-shot classifier's checkpoint, and the overrides that are left."""
    changes = {
        name: to_python(overrides[name]) for name in field_names(ZeroShot) if name in overrides
    }
    settings, entailment = dict(checkpoint.settings), checkpoint.entailment
    if entailment:
        was = {"labels": settings["labels"], "multi_label": checkpoint.task == _MANY_LABELS}
        changes = was | {"hypothesis_template": entailment.hypothesis_template} | changes
    else:
        require(
            _has_nli_head(checkpoint),
            f"{checkpoint.source}: {ZERO_SHOT} needs an NLI model, one of whose labels is "
            f"entailment. This one has {listing(settings.get('labels', ())) or 'none'}. Try "
            "nli-deberta-v3-xsmall, or name the labels with `convert --rename_labels`.",
        )
    options = ZeroShot(**changes)
    require(options.labels, f"{ZERO_SHOT} needs labels, as in --labels=billing,delivery.")
    task = (
        _ONE_LABEL
        if labels_are_exclusive(options.multi_label, len(options.labels))
        else _MANY_LABELS
    )
    nli_labels = entailment.nli_labels if entailment else settings["labels"]
    if (
        not entailment
        or task != checkpoint.task
        or labels.lacking(settings["labels"], options.labels)
    ):
        settings = {name: settings[name] for name in settings.keys() & {"max_seq_length"}}
    made = dataclasses.replace(
        checkpoint,
        task=task,
        settings=settings | {"labels": tuple(options.labels)},
        entailment=Entailment(tuple(nli_labels), options.hypothesis_template),
        off_topic=None,
    )
    return made, {name: value for name, value in overrides.items() if name not in changes}


def as_teacher(
    checkpoint: Checkpoint, task: str | None, overrides: Mapping[str, Any]
) -> Checkpoint:
    """Returns an NLI model as a zero-shot classifier for the student's task. Others stay."""
    if task != ZERO_SHOT and not is_meant(checkpoint, None, overrides):
        return checkpoint
    implied = {"multi_label": True} if task == "multi-label-classification" else {}
    return of(checkpoint, implied | dict(overrides))[0]


def as_nli(checkpoint: Checkpoint) -> Checkpoint:
    """The model that its weights are. Any other checkpoint stays as it is."""
    if not checkpoint.entailment:
        return checkpoint
    settings = {"labels": checkpoint.entailment.nli_labels, "pairs": True}
    return dataclasses.replace(checkpoint, task=_ONE_LABEL, settings=settings, entailment=None)


def described(checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns what a model folder notes beside the NLI model, all that transformers sees."""
    assert checkpoint.entailment
    template = checkpoint.entailment.hypothesis_template
    return {"task": checkpoint.task, "settings": dict(checkpoint.settings), "template": template}


def restored(nli: Checkpoint, noted: Mapping[str, Any]) -> Checkpoint:
    entailment = Entailment(tuple(nli.settings["labels"]), noted["template"])
    return dataclasses.replace(
        nli, task=noted["task"], settings=noted["settings"], entailment=entailment
    )
