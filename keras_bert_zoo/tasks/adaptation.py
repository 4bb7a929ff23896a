"""Decides what of a checkpoint carries over to the model that is asked for."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from keras_bert_zoo.checkpoints import vocabularies
from keras_bert_zoo.checkpoints.checkpoint import Checkpoint, Weight
from keras_bert_zoo.data.arrays import to_python
from keras_bert_zoo.errors import require, suggestion
from keras_bert_zoo.settings import EncoderConfig, field_names

# A head fits only while these stay as they were. Each is given with its default.
_HEAD_SHAPE = {"feature_layers": "last", "bilstm_layers": 0, "bilstm_size": 768}


def adapt(
    checkpoint: Checkpoint, task: str, settings_class: Any, overrides: Mapping[str, Any]
) -> Checkpoint:
    """The checkpoint with the overrides applied, and without a head that no longer fits."""
    config_names, setting_names = field_names(EncoderConfig), field_names(settings_class)
    known = [*config_names, *setting_names, "do_lower_case"]
    for name in overrides:
        require(name in known, f"{name} does not apply to {task}.{suggestion(name, known)}")
    config = checkpoint.config.override(**{n: overrides[n] for n in config_names if n in overrides})
    changes = {name: to_python(overrides[name]) for name in setting_names if name in overrides}

    weights, unplaced = dict(checkpoint.weights), checkpoint.unplaced
    settings = {"max_seq_length": min(settings_class.max_seq_length, config.max_length)}
    if checkpoint.task == task and _head_fits(checkpoint.settings, changes):
        if not settings_class.slides:  # a head that was trained elsewhere reads all that it can
            settings["max_seq_length"] = config.max_length
        settings |= checkpoint.settings
        if "labels" in changes:
            weights |= _in_label_order(weights, settings["labels"], changes["labels"])
    else:
        head = [name for name in weights if name.startswith("head/")]
        unplaced += tuple(stored for name in head for stored in weights.pop(name).stored_as)
    vocabulary = vocabularies.with_case(checkpoint.vocabulary, overrides.get("do_lower_case"))
    return dataclasses.replace(
        checkpoint,
        config=config,
        vocabulary=vocabulary,
        weights=weights,
        settings=settings | changes,
        unplaced=unplaced,
    )


def _head_fits(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> bool:
    old, new = (set(map(str, s.get("labels", ()))) for s in (stored, {**stored, **changes}))
    shape = {name: stored.get(name, default) for name, default in _HEAD_SHAPE.items()}
    return old == new and all(changes.get(name, value) == value for name, value in shape.items())


def _in_label_order(weights: Mapping[str, Weight], old: Any, new: Any) -> dict[str, Weight]:
    index = {str(label): number for number, label in enumerate(old)}
    order = [index[str(label)] for label in new]

    def reordered(weight: Weight) -> Weight:
        return weight._replace(read=lambda: weight.read()[..., order])

    return {name: reordered(w) for name, w in weights.items() if name.startswith("head/logits/")}
