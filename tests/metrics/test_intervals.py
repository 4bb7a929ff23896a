"""Intervals, against SciPy's and against the share of simulated samples whose truth they hold."""

import hypothesis.strategies as st
import numpy as np
import pytest
from hypothesis import given
from scipy import stats

from keras_bert_zoo.metrics import intervals

SAMPLES = 1000


def coverage(truth, interval_of_a_sample):
    draws = np.random.default_rng(0)
    ends = np.array([interval_of_a_sample(draws) for _ in range(SAMPLES)])
    return np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]))


@given(st.lists(st.booleans(), min_size=1, max_size=200), st.integers(1, 4))
def test_an_accuracys_is_wilsons_and_copies_do_not_narrow_it(are_right, copies):
    wilson = stats.binomtest(sum(are_right), len(are_right)).proportion_ci(method="wilson")
    groups = np.tile(np.arange(len(are_right)), copies)
    assert intervals.of_ratio(are_right * copies, 1, groups) == pytest.approx(wilson, abs=1e-6)


@pytest.mark.parametrize("rows", [20, 300])
def test_an_f1s_holds_the_truth_where_a_rows_entities_fail_together(rows):
    def sample(draws):
        wanted = draws.poisson(2, rows)
        right = wanted * (draws.random(rows) < 0.7)
        return intervals.of_ratio(2 * right, wanted + right + draws.poisson(0.3, rows))

    assert 0.93 < coverage(2 * 1.4 / (2 + 1.4 + 0.3), sample) < 0.99


def test_a_correlations_is_scipys_on_normal_data():
    one, noise = np.random.default_rng(0).normal(size=(2, 2000))
    theirs = stats.pearsonr(one, one + noise).confidence_interval()
    assert intervals.of_correlation(one, one + noise) == pytest.approx(theirs, abs=2e-3)


def test_a_correlations_holds_the_truth_where_errors_grow_with_the_value():
    def sample(draws):
        one, noise = draws.normal(size=(2, 400))
        return intervals.of_correlation(one, one + one * noise)

    assert coverage(0.5**0.5, sample) > 0.92


@pytest.mark.parametrize("rows", [20, 400])
def test_the_paired_interval_covers_the_true_difference(rows):
    random, covered = np.random.default_rng(0), 0
    for _ in range(2000):
        kinds = random.choice(4, rows, p=[0.75, 0.02, 0.07, 0.16])  # both right, one, other, none
        first, second = np.isin(kinds, [0, 1]), np.isin(kinds, [0, 2])
        each = (intervals.of_ratio(side, 1) for side in (first, second))
        low, high = intervals.of_difference(second.mean() - first.mean(), *each)
        covered += low <= 0.05 <= high
    assert 0.94 <= covered / 2000 <= (0.97 if rows == 400 else 1)


def test_the_paired_interval_of_two_correlations_is_the_bootstraps():
    random = np.random.default_rng(0)
    gold, shared = random.normal(size=(2, 800))
    first, second = (gold + shared + size * random.normal(size=800) for size in (0.8, 0.4))

    def gap(gold, first, second):
        return np.corrcoef(gold, second)[0, 1] - np.corrcoef(gold, first)[0, 1]

    drawn = [gap(gold[r], first[r], second[r]) for r in random.integers(800, size=(2000, 800))]
    each = (intervals.of_correlation(gold, side) for side in (first, second))
    ours = intervals.of_difference(gap(gold, first, second), *each)
    assert ours == pytest.approx(np.quantile(drawn, [0.025, 0.975]), abs=0.004)
