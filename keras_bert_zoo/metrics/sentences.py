"""Scores for one label, several labels or one number per example."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

# scikit-learn and SciPy take a second to import, so each is imported where it is first needed.

Scores = dict[str, Any]


def _by_label(gold: Any, predicted: Any, names: Sequence[Any]) -> Scores:
    from sklearn import metrics

    columns = metrics.precision_recall_fscore_support(
        gold, predicted, labels=range(len(names)), zero_division=0
    )
    return {
        str(name): {"precision": float(p), "recall": float(r), "f1": float(f), "examples": int(n)}
        for name, p, r, f, n in zip(names, *columns, strict=True)
    }


def classification(
    gold: Sequence[int], predicted: Sequence[int], names: Sequence[Any], positive: int | None
) -> Scores:
    """A gold index of -1 is a label that the model lacks, and counts as a mistake."""
    from sklearn import metrics

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # on few rows or labels
        per_label = _by_label(gold, predicted, names)
        scores: Scores = {"accuracy": float(metrics.accuracy_score(gold, predicted))}
        if positive is not None:
            of_positive = per_label[str(names[positive])]
            scores |= {name: of_positive[name] for name in ("precision", "recall", "f1")}
        return scores | {
            "macro_f1": float(metrics.f1_score(gold, predicted, average="macro", zero_division=0)),
            "matthews": float(metrics.matthews_corrcoef(gold, predicted)),
            "per_label": per_label,
        }


def multi_label(gold: np.ndarray, predicted: np.ndarray, names: Sequence[Any]) -> Scores:
    """Both are bool [examples, labels]. `f1` is the micro average; `accuracy` wants a whole row."""
    from sklearn import metrics

    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        gold, predicted, average="micro", zero_division=0
    )
    per_label = _by_label(gold, predicted, names)
    return {
        "accuracy": float(metrics.accuracy_score(gold, predicted)),
        "precision": float(precision),
        "recall": float(recall),
        "f1": float(f1),
        "macro_f1": float(np.mean([scores["f1"] for scores in per_label.values()])),
        "per_label": per_label,
    }


def correlations(gold: Sequence[float], predicted: Sequence[float]) -> Scores:
    """Where either side is constant there is no correlation: 0, since JSON has no NaN."""
    from scipy import stats

    if len(set(gold)) < 2 or len(set(predicted)) < 2:
        return {"pearson": 0.0, "spearman": 0.0}
    return {
        "pearson": float(stats.pearsonr(gold, predicted).statistic),
        "spearman": float(stats.spearmanr(gold, predicted).statistic),
    }
