"""Decides what of a checkpoint carries over to the model that is asked for."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from keras_bert_zoo.backend.values import to_python
from keras_bert_zoo.errors import require, suggestion
from keras_bert_zoo.formats import added_tokens, relabelling, vocabularies, zero_shot
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.specs import labels
from keras_bert_zoo.specs.declaring import declaration, field_names
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.overrides import Adapters, LabelChanges, TokenizerChanges
from keras_bert_zoo.specs.settings import MultiLabelSettings


def adapt(
    checkpoint: Checkpoint, task: str, settings_class: Any, overrides: Mapping[str, Any]
) -> Checkpoint:
    """The checkpoint with the overrides applied, and without a head that no longer fits."""
    checkpoint = zero_shot.as_nli(checkpoint)
    config_names, setting_names = field_names(EncoderConfig), field_names(settings_class)
    known = [*config_names, *setting_names, *field_names(TokenizerChanges), *field_names(Adapters)]
    if "labels" in setting_names:
        known += field_names(LabelChanges)
    for name in overrides:
        require(name in known, f"{name} does not apply to {task}.{suggestion(name, known)}")
    checkpoint = with_tokenizer_changes(checkpoint, overrides)
    checkpoint = relabelling.renamed(checkpoint, to_python(overrides.get("rename_labels")))
    config = checkpoint.config.override(**{n: overrides[n] for n in config_names if n in overrides})
    changes = {name: to_python(overrides[name]) for name in setting_names if name in overrides}
    changes = _with_implied(changes)
    old = relabelling.trained_labels(checkpoint, task)
    if overrides.get("keep_labels"):
        require(old, f"{checkpoint.source}: has no {task} head whose labels could be kept.")
        changes["labels"] = labels.united(old, changes.get("labels", old))

    dropped = range(config.num_layers, checkpoint.config.num_layers)
    upper = tuple(f"encoder/block_{number}/" for number in dropped)
    weights = {
        name: weight for name, weight in checkpoint.weights.items() if not name.startswith(upper)
    }
    settings: dict[str, Any] = {"max_seq_length": settings_class.usual_length(config.max_length)}
    unplaced, new = checkpoint.unplaced, changes.get("labels", old)
    if checkpoint.task == task and head_fits(settings_class, checkpoint.settings, changes):
        is_same = not (labels.lacking(new, old) or labels.lacking(old, new))
        if is_same and not settings_class.slides:  # a head from elsewhere reads all that it can
            settings["max_seq_length"] = config.max_length
        settings |= checkpoint.settings
        if "labels" in changes:
            weights |= relabelling.rows_for(weights, old, new)
            if "positive_label" in settings and labels.lacking([settings["positive_label"]], new):
                del settings["positive_label"]
            if by_label := settings.get("thresholds"):
                dropped_labels = labels.lacking(list(by_label), new)
                settings["thresholds"] = {n: by_label[n] for n in by_label.keys() - dropped_labels}
        is_solved_anew = settings.get("few_shot") and not overrides.get("keep_labels")
        if is_solved_anew and labels.lacking(new, old):
            weights = {name: weight for name, weight in weights.items() if name[:5] != "head/"}
    else:
        require(
            not overrides.get("keep_labels"),
            f"{checkpoint.source}: its head was made for other settings, so no label can be kept.",
        )
        head = [name for name in weights if name.startswith("head/")]
        unplaced += tuple(stored for name in head for stored in weights.pop(name).stored_as)
    _check_needs(settings_class, settings | changes, changes)
    reads_alike = not overrides.keys() & {"num_layers", "do_lower_case", "activation", "causal"}
    return dataclasses.replace(
        checkpoint,
        config=config,
        weights=weights,
        settings=settings | changes,
        unplaced=unplaced,
        off_topic=checkpoint.off_topic if reads_alike and "head/logits/kernel" in weights else None,
    )


def with_spaced_layers(checkpoint: Checkpoint, count: int) -> Checkpoint:
    """Moves `count` evenly spaced blocks to the bottom, where `num_layers` keeps them."""
    config, weights = checkpoint.config, dict(checkpoint.weights)
    if config.global_every > 1:  # a block would get another block's attention pattern
        return checkpoint
    for place in range(count):
        old, new = (f"encoder/block_{n}/" for n in (place * config.num_layers // count, place))
        moved = (name for name in checkpoint.weights if name.startswith(old))
        weights |= {new + name.removeprefix(old): checkpoint.weights[name] for name in moved}
    return dataclasses.replace(checkpoint, weights=weights)


def _with_implied(changes: dict[str, Any]) -> dict[str, Any]:
    if changes.get("few_shot"):
        require(
            changes.get("pooling") != "cls", "few_shot uses mean pooling, so leave out pooling."
        )
    # One threshold that is given holds for every label.
    return {"thresholds": None} | changes if "threshold" in changes else changes


def with_tokenizer_changes(checkpoint: Checkpoint, overrides: Mapping[str, Any]) -> Checkpoint:
    vocabulary = vocabularies.with_case(checkpoint.vocabulary, overrides.get("do_lower_case"))
    cased = dataclasses.replace(checkpoint, vocabulary=vocabulary)
    return added_tokens.grown(cased, overrides.get("add_tokens"))


def head_fits(cls: Any, stored: Mapping[str, Any], changes: Mapping[str, Any]) -> bool:
    def fits(name: str, new: Any, old: Any) -> bool:
        return len(labels.lacking(new, old)) < len(new) if name == "labels" else new == old

    # A pre-training objective adds a head beside this one.
    shaping = (n for n in changes if declaration(cls, n).shapes_head and n != "objective")
    return all(fits(n, changes[n], stored.get(n, getattr(cls, n))) for n in shaping)


def _check_needs(cls: Any, settings: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        if value is not None and (needs := declaration(cls, name).needs):
            require(settings.get(needs[0]) == needs[1], "{} goes with {}={}.".format(name, *needs))


def hashable(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {n: tuple(v) if isinstance(v, list) else v for n, v in to_python(settings).items()}


def changed(
    task: str, cls: Any, now: Any, changes: Mapping[str, Any], config: EncoderConfig
) -> Any:
    """The settings of a model with these changes. `now` is None until it has a head."""
    for name in changes:
        known = field_names(cls)
        require(name in known, f"{task} has no {name}.{suggestion(name, known)}")
    changes = _with_implied(hashable(changes))
    has_thresholds = isinstance(now, MultiLabelSettings) and now.thresholds
    if has_thresholds and len(changes.get("labels", ())) == len(now.labels):
        changes.setdefault(
            "thresholds", relabelling.renamed_keys(now.thresholds, now.labels, changes["labels"])
        )
    settings = dataclasses.replace(now, **changes) if now else cls(**changes)
    _check_needs(cls, vars(settings), changes if now else {})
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
