"""Finds likely wrong labels, by what a classifier that has not seen the row makes of it."""

import numpy as np

from keras_bert_zoo import progress
from keras_bert_zoo.training import linear_probe

_FOLDS = 10
_MOST_ROWS_TO_FIT = 20_000
_ROWS_AT_ONCE = 4096
_PENALTY = 0.1


def out_of_fold(
    vectors: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each row's probability of its label, and the likeliest other with its probability.

    Rows of one group, as those with equal texts, are left out together.
    """
    from scipy import special  # slow to import

    centred = vectors - vectors.mean(axis=0)
    scaled = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
    rng, count = np.random.default_rng(0), int(labels.max()) + 1
    # A label's rows are dealt round the folds, so that a rare one is in all the others.
    first_rows = np.unique(groups, return_index=True)[1]
    order = np.lexsort((rng.random(len(first_rows)), labels[first_rows]))
    folds = (np.argsort(order) % _FOLDS)[groups]
    own, other, of_other = np.zeros(len(labels)), np.zeros_like(labels), np.zeros(len(labels))
    for fold in progress.counted(np.unique(folds), "Checking", "folds"):
        fitted = _even_sample(rng.permutation(np.flatnonzero(folds != fold)), labels)
        present = np.eye(count)[labels[fitted]]
        kernel, bias = linear_probe.solve(
            scaled[fitted], present, np.ones_like(present), True, penalty=_PENALTY
        )
        left_out = np.flatnonzero(folds == fold)
        for rows in np.array_split(left_out, -(-len(left_out) // _ROWS_AT_ONCE)):
            probabilities = special.softmax(scaled[rows] @ kernel + bias, axis=1)
            own[rows] = probabilities[np.arange(len(rows)), labels[rows]]
            probabilities[np.arange(len(rows)), labels[rows]] = -1
            other[rows], of_other[rows] = probabilities.argmax(axis=1), probabilities.max(axis=1)
    return own, other, of_other


def _even_sample(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Samples rows if there are too many, leaving out those of the commonest labels."""
    order = np.argsort(labels[rows], kind="stable")
    ranks = np.arange(len(rows)) - np.searchsorted(labels[rows][order], labels[rows][order])
    return rows[order[np.argsort(ranks, kind="stable")[:_MOST_ROWS_TO_FIT]]]
