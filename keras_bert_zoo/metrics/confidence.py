"""Whether a classifier's score can be taken at its word, and what follows from that."""

from typing import Any, NamedTuple

import numpy as np

_BINS = 15  # as in Guo et al. 2017
_PRECISIONS = (0.9, 0.95, 0.99)
_THRESHOLDS = 20  # that are tried: one for each further 5% of the rows
_RISK = 0.05


class CalibrationData(NamedTuple):
    """Each example's score for its predicted label, and whether that label was right."""

    scores: np.ndarray
    are_right: np.ndarray

    def bins(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the count, mean score and accuracy of each non-empty bin of the score."""
        numbers = np.minimum((self.scores * _BINS).astype(int), _BINS - 1)
        counts, scores, right = (np.bincount(numbers, values, _BINS) for values in (None, *self))
        held = counts > 0
        return counts[held], scores[held] / counts[held], right[held] / counts[held]

    def calibration_error(self) -> float:
        counts, scores, accuracies = self.bins()
        return float(np.average(np.abs(scores - accuracies), weights=counts))

    def unattended(self, groups: np.ndarray | None = None) -> dict[str, dict[str, Any]]:
        """Returns, by precision, the lowest threshold that is shown to reach it, and its coverage.

        A threshold passes if the lower bound of its precision does (Clopper and Pearson). The risk
        is divided among those that are tried, so all that pass hold with 95% confidence.
        """
        from scipy import stats  # slow to import

        # Copies of a row are no further evidence.
        rows = slice(None) if groups is None else np.unique(groups, return_index=True)[1]
        order = np.argsort(-self.scores[rows])
        scores, right_so_far = self.scores[rows][order], np.cumsum(self.are_right[rows][order])
        places = np.ceil(np.arange(1, _THRESHOLDS + 1) * len(scores) / _THRESHOLDS).astype(int)
        thresholds = scores[places - 1]
        counts = np.searchsorted(-scores, -thresholds, side="right")
        right = right_so_far[counts - 1]
        bounds = stats.beta.ppf(_RISK / _THRESHOLDS, np.maximum(right, 1), counts - right + 1)
        table = {}
        for wanted in _PRECISIONS:
            passing = thresholds[(right > 0) & (bounds >= wanted)]
            threshold = float(passing.min()) if len(passing) else None
            share = 0.0 if threshold is None else float(np.mean(self.scores >= threshold))
            table[str(wanted)] = {"share": share, "threshold": threshold}
        return table
