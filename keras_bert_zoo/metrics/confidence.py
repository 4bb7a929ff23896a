"""Whether a classifier's score can be taken at its word, and what follows from that."""

from typing import Any, NamedTuple

import numpy as np

_BINS = 15  # as in Guo et al. 2017
_PRECISIONS = (0.9, 0.95, 0.99)


class Verdicts(NamedTuple):
    """Of each example: the score of the label that it was given, and whether that was right."""

    scores: np.ndarray
    are_right: np.ndarray

    def bins(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of equal ranges of the score that hold any: the count, mean score and accuracy."""
        numbers = np.minimum((self.scores * _BINS).astype(int), _BINS - 1)
        counts, scores, right = (np.bincount(numbers, values, _BINS) for values in (None, *self))
        held = counts > 0
        return counts[held], scores[held] / counts[held], right[held] / counts[held]

    def calibration_error(self) -> float:
        counts, scores, accuracies = self.bins()
        return float(np.average(np.abs(scores - accuracies), weights=counts))

    def unattended(self) -> dict[str, dict[str, Any]]:
        """By precision: the lowest threshold that reaches it, and the share at or above that."""
        order = np.argsort(-self.scores)
        scores, counts = self.scores[order], np.arange(1, len(order) + 1)
        precisions = np.cumsum(self.are_right[order]) / counts
        ends_tie = np.append(scores[:-1] > scores[1:], True)
        found = {}
        for wanted in _PRECISIONS:
            count = int(counts[ends_tie & (precisions >= wanted)].max(initial=0))
            threshold = float(scores[count - 1]) if count else None
            found[str(wanted)] = {"share": count / len(order), "threshold": threshold}
        return found
