"""95% confidence intervals of scores.

`groups` numbers the rows so that those with equal inputs have one number. Such rows are right or
wrong together, so a group is the unit that was drawn, and copies do not narrow an interval.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

SUFFIX = "_interval"  # after a score's name, in metrics.json
Z = 1.959964  # the normal distribution's 97.5% point
_FEWEST_FOR_A_VARIANCE = 30  # groups. Fewer are taken to vary as much as they could


class Interval(list[float]):
    """The two ends, and how far each group moves the score, by which two models can be paired."""

    def __init__(self, ends: Iterable[float], influences: ArrayLike = ()) -> None:
        super().__init__(map(float, ends))
        self.influences = np.asarray(influences, np.float32)


def of_ratio(parts: ArrayLike, wholes: ArrayLike, groups: np.ndarray | None = None) -> Interval:
    """Returns the interval of `sum(parts) / sum(wholes)`: an accuracy, an F1 or a mean in [0, 1].

    It is Wilson's interval, at the number of coin flips that would vary as much as the groups do
    (Korn and Graubard 1998). For an accuracy on distinct rows, that is their number.
    """
    parts = np.asarray(parts, float)
    wholes = np.broadcast_to(np.asarray(wholes, float), parts.shape)
    if groups is not None:
        parts, wholes = np.bincount(groups, parts), np.bincount(groups, wholes)
    if not (total := wholes.sum()):
        return Interval([0, 1], np.zeros(len(parts)))
    ratio = min(parts.sum() / total, 1.0)
    influences = (parts - ratio * wholes) / total
    variance = np.square(influences).sum()
    flips = total**2 / np.square(wholes).sum()  # where nothing varies, as at a score of 0 or 1
    if variance > 1e-18 and np.count_nonzero(wholes) >= _FEWEST_FOR_A_VARIANCE:
        flips = ratio * (1 - ratio) / variance
    shift = Z**2 / flips
    centre = (ratio + shift / 2) / (1 + shift)
    margin = math.sqrt(shift * ratio * (1 - ratio) + shift**2 / 4) / (1 + shift)
    ends = np.clip([centre - margin, centre + margin], [0, ratio], [ratio, 1])
    return Interval(ends, influences)


def of_correlation(one: ArrayLike, other: ArrayLike, groups: np.ndarray | None = None) -> Interval:
    """Returns the interval of Pearson's correlation, by Fisher's transformation.

    The usual variance holds for normal data alone, so the rows' own is taken where it is larger.
    """
    one, other = np.asarray(one, float), np.asarray(other, float)
    groups = np.arange(len(one)) if groups is None else groups
    count = int(groups.max()) + 1
    if count <= 3 or not (np.ptp(one) and np.ptp(other)):
        return Interval([-1, 1], np.zeros(count))
    one, other = ((side - side.mean()) / side.std() for side in (one, other))
    correlation = float(np.clip(np.mean(one * other), -1 + 1e-9, 1 - 1e-9))
    influences = np.bincount(groups, one * other - correlation * (one**2 + other**2) / 2) / len(one)
    variance = np.square(influences).sum() / (1 - correlation**2) ** 2
    margin = Z * math.sqrt(max(variance, 1 / (count - 3)))
    ends = [math.tanh(math.atanh(correlation) + side * margin) for side in (-1, 1)]
    return Interval(ends, influences)


def of_difference(difference: float, first: Interval, second: Interval) -> list[float]:
    """Returns the paired interval of two models' difference on the same rows.

    A row on which both fail says nothing, and cancels.

    Two imagined groups, one in favour of each model, keep it wide where few rows differ (as in
    Bonett and Price 2012).
    """
    gaps = second.influences.astype(float) - first.influences
    margin = Z * math.sqrt(np.square(gaps).sum() + 2 / len(gaps) ** 2)
    widest = 2 if min(*first, *second) < 0 else 1  # a correlation can be negative
    return [max(difference - margin, -widest), min(difference + margin, widest)]


def of_mean(mean: float, means_of_parts: Sequence[float]) -> list[float]:
    """Student's, from the means of two or more parts of like size."""
    from scipy import stats  # slow to import

    margin = stats.t.ppf(0.975, len(means_of_parts) - 1) * stats.sem(means_of_parts)
    return [float(mean - margin), float(mean + margin)]
