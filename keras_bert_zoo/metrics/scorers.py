"""Scores for one label, several labels or one number per example."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from keras_bert_zoo.metrics import intervals

Scores = dict[str, Any]


def rates(right: int, predicted: int, wanted: int) -> dict[str, float]:
    return {
        "precision": float(right / max(predicted, 1)),
        "recall": float(right / max(wanted, 1)),
        "f1": float(2 * right / max(predicted + wanted, 1)),
    }


def _by_label(names: Sequence[Any], *counts: np.ndarray) -> Scores:
    """The counts are those of `rates`. scikit-learn's tables do not fit thousands of labels."""
    rows = zip(names, *counts, strict=True)
    return {
        str(name): rates(*label_counts) | {"examples": int(label_counts[2])}
        for name, *label_counts in rows
    }


def classification(
    gold: Sequence[int],
    predicted: Sequence[int],
    names: Sequence[Any],
    positive: int | None,
    groups: np.ndarray | None = None,
) -> Scores:
    """A gold index of -1 is a label that the model lacks, and counts as a mistake."""
    expected, guesses = np.array(gold) + 1, np.array(predicted) + 1
    sides = (guesses[guesses == expected], guesses, expected)
    right, guessed, wanted = (np.bincount(side, minlength=len(names) + 1) for side in sides)
    accuracy, seen = right.sum() / len(gold), guessed + wanted > 0
    scores: Scores = {"accuracy": float(accuracy)}
    scores["accuracy_interval"] = intervals.of_ratio(guesses == expected, 1, groups)
    if positive is not None:
        scores["positive_label"] = str(names[positive])
        scores |= rates(*(counts[positive + 1] for counts in (right, guessed, wanted)))
        is_found, is_wanted = (1.0 * (side == positive + 1) for side in (guesses, expected))
        hits = 2 * is_found * is_wanted
        scores["f1_interval"] = intervals.of_ratio(hits, is_found + is_wanted, groups)
    shares = np.stack([guessed, wanted]) / len(gold)
    chance = shares @ shares.T  # that two draws from the sides have the same label
    spread = (1 - chance[0, 0]) * (1 - chance[1, 1])
    scores["macro_f1"] = float(np.mean(2 * right[seen] / (guessed + wanted)[seen]))
    scores["matthews"] = float((accuracy - chance[0, 1]) / spread**0.5) if spread else 0.0
    if len(names) == 2 and not wanted[0]:  # where it is the correlation of the two sides
        scores["matthews_interval"] = intervals.of_correlation(expected, guesses, groups)
    return scores | {"per_label": _by_label(names, right[1:], guessed[1:], wanted[1:])}


def multi_label(
    chunks: Iterable[tuple[np.ndarray, np.ndarray]],
    names: Sequence[Any],
    groups: np.ndarray | None = None,
) -> Scores:
    """Scores chunks of gold and predicted labels, both bool [examples, labels].

    `f1` is the micro average, and `accuracy` wants a whole row.
    """
    counts, right, total = np.zeros((3, len(names)), int), 0, 0
    by_row = []
    for gold, predicted in chunks:
        by_row.append(
            [2 * (gold & predicted).sum(axis=1), gold.sum(axis=1) + predicted.sum(axis=1)]
        )
        counts += [side.sum(axis=0) for side in (gold & predicted, predicted, gold)]
        right, total = right + (gold == predicted).all(axis=1).sum(), total + len(gold)
    per_label = _by_label(names, *counts)
    hits, sizes = np.concatenate(by_row, axis=1)
    return {
        "accuracy": float(right / total),
        **rates(*map(np.sum, counts)),
        "f1_interval": intervals.of_ratio(hits, sizes, groups),
        "macro_f1": float(np.mean([scores["f1"] for scores in per_label.values()])),
        "per_label": per_label,
    }


def correlations(gold: ArrayLike, predicted: ArrayLike, groups: np.ndarray | None = None) -> Scores:
    """Returns Pearson's and Spearman's, or 0 if a side is constant, since JSON has no NaN."""
    from scipy import stats  # slow to import

    varies = np.ptp(gold) and np.ptp(predicted)
    return {
        "pearson": float(stats.pearsonr(gold, predicted).statistic) if varies else 0.0,
        "pearson_interval": intervals.of_correlation(gold, predicted, groups),
        "spearman": float(stats.spearmanr(gold, predicted).statistic) if varies else 0.0,
        "spearman_interval": intervals.of_correlation(
            stats.rankdata(gold), stats.rankdata(predicted), groups
        ),
    }
