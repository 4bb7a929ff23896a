"""A trained head under another list of labels."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_bert_zoo.backend.values import to_python
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.formats.checkpoint import Checkpoint, Weight
from keras_bert_zoo.specs.labels import UNKNOWN, Label, index_of, lacking, places_in

_STORED_KEYS = ("kept", "added", "dropped", "is_guarded")  # as `.keras` files have the fields


class LabelHistory(NamedTuple):
    """The labels of a trained head that were kept, added and dropped."""

    kept: Sequence[Label] = ()
    added: Sequence[Label] = ()  # until `fit` has given them their start
    dropped: Sequence[Label] = ()
    keep_labels: bool | None = None  # the override, if it was given

    @classmethod
    def of(
        cls, source: Checkpoint, adapted: Checkpoint, task: str, overrides: Mapping[str, Any]
    ) -> "LabelHistory":
        old = to_python(overrides.get("rename_labels")) or trained_labels(source, task)
        new = adapted.settings.get("labels", ())
        # A few-shot head is solved anew when labels are added, and so has no weights yet.
        is_few_shot = all(checkpoint.settings.get("few_shot") for checkpoint in (source, adapted))
        if not old or not (is_few_shot or "head/logits/kernel" in adapted.weights):
            return cls(dropped=old)
        added = lacking(new, old)
        kept = lacking(new, added)
        return cls(kept, added, lacking(old, new), overrides.get("keep_labels"))

    def to_json(self) -> dict[str, Any]:
        return dict(zip(_STORED_KEYS, self, strict=True))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "LabelHistory":
        return cls(*(stored[key] for key in _STORED_KEYS)) if stored else cls()


def trained_labels(checkpoint: Checkpoint, task: str) -> Sequence[Label]:
    """Returns the checkpoint's labels if it has a head for this task, and otherwise none."""
    return checkpoint.settings.get("labels", ()) if checkpoint.task == task else ()


def renamed(checkpoint: Checkpoint, names: Sequence[Label] | None) -> Checkpoint:
    if not names:
        return checkpoint
    settings, old = dict(checkpoint.settings), checkpoint.settings.get("labels")
    require(old, f"{checkpoint.source}: has no head with labels to rename.")
    require(
        len(names) == len(old or ()),
        f"rename_labels has {len(names)} names, but {checkpoint.source} has {len(old or ())} "
        f"labels: {listing(old or ())}.",
    )
    require(all(str(name).strip() for name in names), "rename_labels has an empty name.")
    settings["labels"] = index_of(tuple(names)).labels
    if (positive := settings.get("positive_label")) is not None:
        settings["positive_label"] = names[index_of(tuple(old or ())).find(positive)]
    if by_label := settings.get("thresholds"):
        settings["thresholds"] = renamed_keys(by_label, old or (), names)
    return dataclasses.replace(checkpoint, settings=settings)


def renamed_keys(
    by_label: Mapping[str, Any], old: Sequence[Label], new: Sequence[Label]
) -> dict[str, Any]:
    return {str(new[index_of(tuple(old)).find(name)]): value for name, value in by_label.items()}


def rows_for(
    weights: Mapping[str, Weight], old: Sequence[Label], new: Sequence[Label]
) -> dict[str, Weight]:
    """The last layer. A new label gets the old ones' mean, so it wins nothing untrained."""
    places = [len(old) if place == UNKNOWN else place for place in places_in(old, new)]

    def changed(weight: Weight) -> Weight:
        def read() -> np.ndarray:
            values = weight.read()
            return np.concatenate([values, values.mean(axis=-1, keepdims=True)], axis=-1)[
                ..., places
            ]

        return weight._replace(read=read)

    return {name: changed(w) for name, w in weights.items() if name.startswith("head/logits/")}
