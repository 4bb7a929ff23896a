"""Exact match and F1, as SQuAD's official script defines them."""

import collections
import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_bert_zoo.metrics import intervals

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")
# Han characters, and Japanese kana at full and at half width.
_UNSPACED = re.compile(
    "[\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]"
)


def _words(answer: str) -> list[str]:
    return _ARTICLES.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split()


def _characters_as_words(answer: str) -> list[str]:
    """Splits Chinese into characters, as MLQA's scorer does."""
    unpunctuated = "".join(c for c in answer if not unicodedata.category(c).startswith("P"))
    return _words(_UNSPACED.sub(r" \g<0> ", unpunctuated))


def _splitter(answers: Sequence[Sequence[str]]) -> Callable[[str], list[str]]:
    """SQuAD itself has a few answers with Chinese in them, and its scores must not change."""
    unspaced = sum(any(map(_UNSPACED.search, texts)) for texts in answers)
    return _characters_as_words if unspaced > len(answers) / 100 else _words


def _overlap(gold: list[str], predicted: list[str]) -> float:
    shared = (collections.Counter(gold) & collections.Counter(predicted)).total()
    return 2 * shared / (len(gold) + len(predicted)) if shared else 0.0


def _compare(
    answers: Sequence[str],
    prediction: str | None,
    version_2: bool,
    split: Callable[[str], list[str]],
) -> tuple[float, float]:
    """Exact match and F1 against the nearest answer. A missing prediction scores nothing."""
    if prediction is None:
        return 0.0, 0.0
    predicted, golds = split(prediction), [split(answer) for answer in answers]
    if version_2:  # it drops answers that are only punctuation, and rewards a right silence
        golds = [gold for gold in golds if gold]
        if not golds:
            return float(not predicted), float(not predicted)
    return float(predicted in golds), max(_overlap(gold, predicted) for gold in golds)


def score(
    answers: Sequence[Sequence[str]],
    predictions: Sequence[str | None],
    groups: np.ndarray | None = None,
) -> dict[str, Any]:
    """Scores as SQuAD 2.0 does if any question has no answer, and otherwise as 1.1 does."""
    version_2, split = not all(answers), _splitter(answers)
    pairs = zip(answers, predictions, strict=True)
    each = np.fromiter((_compare(*pair, version_2, split) for pair in pairs), (float, 2))
    exact_match, f1 = each.mean(axis=0)
    return {
        "exact_match": float(exact_match),
        "exact_match_interval": intervals.of_ratio(each[:, 0], 1, groups),
        "f1": float(f1),
        "f1_interval": intervals.of_ratio(each[:, 1], 1, groups),
    }


def best_threshold(
    answers: Sequence[Sequence[str]], best_spans: Sequence[str], null_odds: Sequence[float]
) -> float:
    """The threshold with the best F1, if a question is answered when its odds are at most that."""
    split = _splitter(answers)
    gains = [
        _compare(gold, span, True, split)[1] - _compare(gold, "", True, split)[1]
        for gold, span in zip(answers, best_spans, strict=True)
    ]
    odds, group = np.unique(null_odds, return_inverse=True)
    answered = int(np.argmax(np.cumsum([0, *np.bincount(group, gains)])))
    # Halfway between two questions, so that rounding cannot move either across it.
    edges = [odds[0] - 2, *odds, odds[-1] + 2]
    return float(edges[answered] + edges[answered + 1]) / 2
