"""Entities out of tags, and entity-level F1, by the rules of CoNLL's conlleval."""

import array
import collections
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_bert_zoo.files import spill
from keras_bert_zoo.metrics import intervals
from keras_bert_zoo.metrics.scorers import rates

OUTSIDE = "O"
# Begins, is inside, ends, stands alone; and the other letters that schemes have for these.
_POSITIONS = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S", "W": "S"}
_PREFIXED = re.compile(f"(?P<position>[{''.join(_POSITIONS)}])[-_](?P<type>.*)", re.DOTALL)
_SUFFIXED = re.compile(f"(?P<type>.+)[-_](?P<position>[{''.join(_POSITIONS)}])", re.DOTALL)


class Entity(NamedTuple):
    start: int
    end: int  # exclusive; both count words or both count characters
    type: str


class Scheme:
    """A tagging scheme, inferred from a whole tag set.

    One tag cannot tell: `M` or `N-S` may be a part of speech.

    It reads IOB1, IOB2, BIOES, BILOU and BMES, with the position before the type, after it or
    alone; bare types beside `O`; and plain tags, of which each word's is an entity of its own.
    """

    def __init__(self, tags: Iterable[str]) -> None:
        known = list(dict.fromkeys(tags))
        others = [tag for tag in known if tag != OUTSIDE]
        before, after = (sum(map(bool, map(p.fullmatch, others))) for p in (_PREFIXED, _SUFFIXED))
        self._pattern = _SUFFIXED if after > max(before, len(others) / 2) else _PREFIXED
        self._is_untyped = "B" in others and set(others) <= set(_POSITIONS)
        self.is_marked = max(before, after) == len(others)  # each states its position and type
        begins = any(tag[:2] in ("B-", "I-", "B_", "I_") for tag in others)
        self.is_plain = not (OUTSIDE in known or self.is_marked or self._is_untyped or begins)
        self._tags = {self.parse(tag): tag for tag in known}
        self.types = sorted({kind for _, kind in self._tags} - {""})

    def parse(self, tag: str) -> tuple[str, str]:
        """`B-PER` is ("B", "PER"). A bare `PER` is inside its type, and `O` is ("O", "")."""
        if self.is_plain:
            return "S", tag
        if match := self._pattern.fullmatch(tag):
            return _POSITIONS[match["position"]], match["type"]
        if tag in ("B", "I") or (self._is_untyped and tag in _POSITIONS):
            return _POSITIONS[tag], ""
        return (OUTSIDE, "") if tag == OUTSIDE else ("I", tag)

    def tags_for(self, kind: str) -> list[str | None]:
        """Returns a type's tags for a lone, first, last and middle word, where the set has them."""
        return [
            next((self._tags[p, kind] for p in preferences if (p, kind) in self._tags), None)
            for preferences in ("SBI", "BIS", "EIBS", "IBS")
        ]

    def entities(self, tags: Sequence[str]) -> list[Entity]:
        spans: list[Entity] = []
        is_open = False
        for index, (position, kind) in enumerate(map(self.parse, tags)):
            if is_open and position in ("I", "E") and kind == spans[-1].type:
                spans[-1] = spans[-1]._replace(end=index + 1)
            elif position != OUTSIDE:
                spans.append(Entity(index, index + 1, kind))
            is_open = position in ("B", "I")
        return spans

    def to_iob2(self, tags: Sequence[str]) -> list[str]:
        """Tags that lack a position or a type stay as they are."""
        result = list(tags)
        for start, end, kind in self.entities(tags):
            if kind not in ("", tags[start]):
                result[start:end] = [f"B-{kind}"] + [f"I-{kind}"] * (end - start - 1)
        return result

    def respelled(self, tags: Sequence[str]) -> list[str]:
        """Another scheme's tags in this one, for each type that this one has."""
        result = list(tags)
        for start, end, kind in Scheme([OUTSIDE, *tags]).entities(tags):
            lone, first, last, middle = self.tags_for(kind)
            if lone and first and last and middle:
                inner = [middle] * (end - start - 2)
                result[start:end] = [lone] if end - start == 1 else [first, *inner, last]
        return result


def score(
    gold: Iterable[Iterable[Entity]],
    predicted: Iterable[Iterable[Entity]],
    groups: np.ndarray | None = None,
) -> dict[str, Any]:
    """An entity is right if its span and type both are."""
    right, guessed, wanted = (collections.Counter[str]() for _ in range(3))
    hits, sizes = array.array("i"), array.array("i")
    for expected, found in zip(map(set, gold), map(set, predicted), strict=True):
        hits.append(2 * len(expected & found))
        sizes.append(len(expected) + len(found))
        right.update(entity.type for entity in expected & found)
        guessed.update(entity.type for entity in found)
        wanted.update(entity.type for entity in expected)
    per_label = {
        kind: rates(right[kind], guessed[kind], wanted[kind]) | {"examples": wanted[kind]}
        for kind in sorted(guessed | wanted)
    }
    return {
        **rates(right.total(), guessed.total(), wanted.total()),
        "f1_interval": intervals.of_ratio(hits, sizes, groups),
        "macro_f1": sum(label_scores["f1"] for label_scores in per_label.values())
        / max(len(per_label), 1),
        "per_label": per_label,
    }


def score_tags(
    gold: Sequence[Sequence[str]],
    predicted: Sequence[Sequence[str]],
    groups: np.ndarray | None = None,
) -> dict[str, Any]:
    """Entity scores, and the share of words with the right tag. The schemes may differ."""
    gold, predicted = (spill.mapped(_scheme_of(side).to_iob2, side) for side in (gold, predicted))
    same = collections.Counter(
        expected == guess
        for tags, guesses in zip(gold, predicted, strict=True)
        for expected, guess in zip(tags, guesses, strict=True)
    )
    entities_in = _scheme_of(spill.joined(gold, predicted)).entities
    accuracy = {"accuracy": same[True] / max(same.total(), 1)}
    return accuracy | score(map(entities_in, gold), map(entities_in, predicted), groups)


def _scheme_of(sentences: Iterable[Sequence[str]]) -> Scheme:
    return Scheme(tag for tags in sentences for tag in tags)
