"""95% confidence intervals of scores.

`groups` numbers the rows so that those with equal inputs have one number. Such rows are right or
wrong together, so a group is the unit that was drawn, and copies do not narrow an interval.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

SUFFIX = "_interval"  # after a score's name, in metrics.json
Z = 1.959964  # the normal distribution's 97.5% point
_FEWEST_FOR_A_VARIANCE = 30  # groups. Fewer are taken to vary as much as they could


def of_ratio(parts: ArrayLike, wholes: ArrayLike, groups: np.ndarray | None = None) -> list[float]:
    """Of `sum(parts) / sum(wholes)`, which is from 0 to 1: an accuracy, an F1 or a mean.

    It is Wilson's interval, at the number of coin flips that would vary as much as the groups do
    (Korn and Graubard 1998). For an accuracy on distinct rows, that is their number.
    """
    parts = np.asarray(parts, float)
    wholes = np.broadcast_to(np.asarray(wholes, float), parts.shape)
    if groups is not None:
        parts, wholes = np.bincount(groups, parts), np.bincount(groups, wholes)
    if not (total := wholes.sum()):
        return [0.0, 1.0]
    ratio = min(parts.sum() / total, 1.0)
    variance = np.square(parts - ratio * wholes).sum() / total**2
    flips = total**2 / np.square(wholes).sum()  # where nothing varies, as at a score of 0 or 1
    if variance > 1e-18 and np.count_nonzero(wholes) >= _FEWEST_FOR_A_VARIANCE:
        flips = ratio * (1 - ratio) / variance
    shift = Z**2 / flips
    centre = (ratio + shift / 2) / (1 + shift)
    margin = math.sqrt(shift * ratio * (1 - ratio) + shift**2 / 4) / (1 + shift)
    return [float(np.clip(centre - margin, 0, ratio)), float(np.clip(centre + margin, ratio, 1))]


def of_correlation(
    one: ArrayLike, other: ArrayLike, groups: np.ndarray | None = None
) -> list[float]:
    """Of Pearson's, by Fisher's transformation.

    The usual variance holds for normal data alone, so the rows' own is taken where it is larger.
    """
    one, other = np.asarray(one, float), np.asarray(other, float)
    groups = np.arange(len(one)) if groups is None else groups
    count = int(groups.max()) + 1
    if count <= 3 or not (np.ptp(one) and np.ptp(other)):
        return [-1.0, 1.0]
    one, other = ((side - side.mean()) / side.std() for side in (one, other))
    correlation = float(np.clip(np.mean(one * other), -1 + 1e-9, 1 - 1e-9))
    influences = np.bincount(groups, one * other - correlation * (one**2 + other**2) / 2)
    variance = np.square(influences).sum() / (len(one) * (1 - correlation**2)) ** 2
    margin = Z * math.sqrt(max(variance, 1 / (count - 3)))
    return [math.tanh(math.atanh(correlation) + side * margin) for side in (-1, 1)]


def of_mean(mean: float, means_of_parts: Sequence[float]) -> list[float]:
    """Student's, from the means of two or more parts of like size."""
    from scipy import stats  # slow to import

    margin = stats.t.ppf(0.975, len(means_of_parts) - 1) * stats.sem(means_of_parts)
    return [float(mean - margin), float(mean + margin)]
