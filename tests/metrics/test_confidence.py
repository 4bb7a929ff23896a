import hypothesis.strategies as st
import numpy as np
import pytest
from hypothesis import given

from keras_bert_zoo.metrics.confidence import CalibrationData

ROWS = st.lists(st.tuples(st.integers(1, 101).map(lambda n: n / 101), st.booleans()), min_size=1)


def calibration_data(rows):
    return CalibrationData(*map(np.array, zip(*rows, strict=True)))


@given(ROWS)
def test_the_calibration_error_is_the_mean_gap_of_fifteen_bins(rows):
    bins = [[(s, r) for s, r in rows if low / 15 < s <= (low + 1) / 15] for low in range(15)]
    gaps = [abs(sum(score - is_right for score, is_right in own)) for own in bins]
    assert calibration_data(rows).calibration_error() == pytest.approx(sum(gaps) / len(rows))


@given(ROWS)
def test_each_threshold_has_its_precision_and_its_share(rows):
    for precision, found in calibration_data(rows * 60).unattended().items():
        taken = [right for score, right in rows if score >= (found["threshold"] or 2)]
        assert found["share"] == pytest.approx(len(taken) / len(rows))
        assert not taken or np.mean(taken) > float(precision)


@pytest.mark.parametrize(
    ("count", "shown"), [(16, []), (57, ["0.9"]), (597, ["0.9", "0.95", "0.99"])]
)
def test_right_answers_promise_only_what_so_many_can_show(count, shown):
    rows = [(1 - row / 1000, True) for row in range(count)]
    table = calibration_data(rows * 3).unattended(np.tile(np.arange(count), 3))
    assert [precision for precision, own in table.items() if own["share"] == 1] == shown


def test_a_promise_holds_for_19_samples_of_20():
    """The scores are true and even from 0.7 to 1, so a threshold's precision is halfway to 1."""
    draws, are_kept, shares = np.random.default_rng(0), [], []
    for _ in range(300):
        scores = draws.uniform(0.7, 1, 1500)
        table = CalibrationData(scores, draws.random(1500) < scores).unattended()
        thresholds = {float(precision): own["threshold"] or 1 for precision, own in table.items()}
        are_kept.append(all((1 + least) / 2 >= wanted for wanted, least in thresholds.items()))
        shares.append(table["0.9"]["share"])
    assert np.mean(are_kept) >= 0.95 and np.mean(shares) > 0.35  # of the 0.67 that is possible
