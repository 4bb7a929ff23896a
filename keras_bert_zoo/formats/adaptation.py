"""Decides what of a checkpoint carries over to the model that is asked for."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from keras_bert_zoo.backend.values import to_python
from keras_bert_zoo.errors import require, suggestion
from keras_bert_zoo.formats import added_tokens, vocabularies
from keras_bert_zoo.formats.checkpoint import Checkpoint, Weight
from keras_bert_zoo.specs.declaring import declaration, field_names
from keras_bert_zoo.specs.encoder import EncoderConfig


def adapt(
    checkpoint: Checkpoint, task: str, settings_class: Any, overrides: Mapping[str, Any]
) -> Checkpoint:
    """The checkpoint with the overrides applied, and without a head that no longer fits."""
    config_names, setting_names = field_names(EncoderConfig), field_names(settings_class)
    known = [*config_names, *setting_names, "do_lower_case", "add_tokens"]
    for name in overrides:
        require(name in known, f"{name} does not apply to {task}.{suggestion(name, known)}")
    checkpoint = with_tokenizer_changes(checkpoint, overrides)
    config = checkpoint.config.override(**{n: overrides[n] for n in config_names if n in overrides})
    changes = {name: to_python(overrides[name]) for name in setting_names if name in overrides}

    weights, unplaced = dict(checkpoint.weights), checkpoint.unplaced
    settings = {"max_seq_length": min(settings_class.max_seq_length, config.max_length)}
    if checkpoint.task == task and _head_fits(settings_class, checkpoint.settings, changes):
        if not settings_class.slides:  # a head that was trained elsewhere reads all that it can
            settings["max_seq_length"] = config.max_length
        settings |= checkpoint.settings
        if "labels" in changes:
            weights |= _in_label_order(weights, settings["labels"], changes["labels"])
    else:
        head = [name for name in weights if name.startswith("head/")]
        unplaced += tuple(stored for name in head for stored in weights.pop(name).stored_as)
    return dataclasses.replace(
        checkpoint, config=config, weights=weights, settings=settings | changes, unplaced=unplaced
    )


def with_tokenizer_changes(checkpoint: Checkpoint, overrides: Mapping[str, Any]) -> Checkpoint:
    vocabulary = vocabularies.with_case(checkpoint.vocabulary, overrides.get("do_lower_case"))
    cased = dataclasses.replace(checkpoint, vocabulary=vocabulary)
    return added_tokens.grown(cased, overrides.get("add_tokens"))


def _head_fits(cls: Any, stored: Mapping[str, Any], changes: Mapping[str, Any]) -> bool:
    def shape(name: str, value: Any) -> Any:
        return set(map(str, value)) if name == "labels" else value  # whose order can follow

    # A pre-training objective adds a head beside this one.
    shaping = (n for n in changes if declaration(cls, n).shapes_head and n != "objective")
    return all(shape(n, changes[n]) == shape(n, stored.get(n, getattr(cls, n))) for n in shaping)


def _in_label_order(weights: Mapping[str, Weight], old: Any, new: Any) -> dict[str, Weight]:
    index = {str(label): number for number, label in enumerate(old)}
    order = [index[str(label)] for label in new]

    def reordered(weight: Weight) -> Weight:
        return weight._replace(read=lambda: weight.read()[..., order])

    return {name: reordered(w) for name, w in weights.items() if name.startswith("head/logits/")}


def hashable(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {n: tuple(v) if isinstance(v, list) else v for n, v in to_python(settings).items()}


def changed(
    task: str, cls: Any, now: Any, changes: Mapping[str, Any], config: EncoderConfig
) -> Any:
    """The settings of a model with these changes. `now` is None until it has a head."""
    for name in changes:
        known = field_names(cls)
        require(name in known, f"{task} has no {name}.{suggestion(name, known)}")
    changes = hashable(changes)
    settings = dataclasses.replace(now, **changes) if now else cls(**changes)
    for name in changes if now else ():
        old, new = getattr(now, name), getattr(settings, name)
        # New names leave the rows as they are. The old ones in another order would not.
        is_renaming = name == "labels" and len(old) == len(new) and {*old} != {*new}
        require(
            old == new or is_renaming or not declaration(cls, name).shapes_head,
            f"the head was made for {name}={old!r:.80}. Give another to from_pretrained.",
        )
    require(
        5 <= settings.max_seq_length <= config.max_length,
        f"max_seq_length is {settings.max_seq_length}, but this model takes 5 to "
        f"{config.max_length} tokens. Choose a length in that range.",
    )
    return settings
