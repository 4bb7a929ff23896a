"""Entities out of tags, and entity-level F1, by the rules of CoNLL's conlleval."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

OUTSIDE = "O"
_POSITIONS = {"B": "B", "I": "I", "E": "E", "S": "S", "L": "E", "U": "S"}


class Entity(NamedTuple):
    start: int
    end: int  # exclusive; both count words or both count characters
    type: str


def parse_tag(tag: str) -> tuple[str, str]:
    """`B-PER` is ("B", "PER"). A bare `PER` is inside its type, and `O` is ("O", "")."""
    if tag == OUTSIDE:
        return OUTSIDE, ""
    if tag[:1] in _POSITIONS and tag[1:2] in ("-", "_"):
        return _POSITIONS[tag[0]], tag[2:]
    return (tag, "") if tag in ("B", "I") else ("I", tag)


def from_tags(tags: Sequence[str]) -> list[Entity]:
    """Reads IOB1, IOB2, BIOES and BILOU alike."""
    entities: list[Entity] = []
    is_open = False
    for index, (position, kind) in enumerate(map(parse_tag, tags)):
        if is_open and position in ("I", "E") and kind == entities[-1].type:
            entities[-1] = entities[-1]._replace(end=index + 1)
        elif position != OUTSIDE:
            entities.append(Entity(index, index + 1, kind))
        is_open = position in ("B", "I")
    return entities


def to_iob2(tags: Sequence[str]) -> list[str]:
    """Tags without a prefix, such as parts of speech, stay as they are."""
    result = list(tags)
    for start, end, kind in from_tags(tags):
        if kind not in ("", tags[start]):
            result[start:end] = [f"B-{kind}"] + [f"I-{kind}"] * (end - start - 1)
    return result


def _rates(right: int, found: int, wanted: int) -> dict[str, float]:
    return {
        "precision": right / max(found, 1),
        "recall": right / max(wanted, 1),
        "f1": 2 * right / max(found + wanted, 1),
    }


def score(
    gold: Iterable[Iterable[Entity]], predicted: Iterable[Iterable[Entity]]
) -> dict[str, Any]:
    """An entity is right if its span and type both are."""
    right, found, wanted = (collections.Counter[str]() for _ in range(3))
    for expected, given in zip(map(set, gold), map(set, predicted), strict=True):
        right.update(entity.type for entity in expected & given)
        found.update(entity.type for entity in given)
        wanted.update(entity.type for entity in expected)
    per_label = {
        kind: _rates(right[kind], found[kind], wanted[kind]) | {"examples": wanted[kind]}
        for kind in sorted(found | wanted)
    }
    return {
        **_rates(right.total(), found.total(), wanted.total()),
        "macro_f1": sum(rates["f1"] for rates in per_label.values()) / max(len(per_label), 1),
        "per_label": per_label,
    }


def score_tags(gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> dict[str, Any]:
    """Entity scores, and the share of words with the right tag."""
    same = [
        expected == given
        for tags, guesses in zip(gold, predicted, strict=True)
        for expected, given in zip(to_iob2(tags), to_iob2(guesses), strict=True)
    ]
    accuracy = {"accuracy": sum(same) / max(len(same), 1)}
    return accuracy | score(map(from_tags, gold), map(from_tags, predicted))
