import hypothesis.strategies as st
import numpy as np
import pytest
from hypothesis import given

from keras_bert_zoo.metrics.confidence import Verdicts

ROWS = st.lists(st.tuples(st.integers(1, 101).map(lambda n: n / 101), st.booleans()), min_size=1)


def verdicts(rows):
    return Verdicts(*map(np.array, zip(*rows, strict=True)))


@given(ROWS)
def test_the_calibration_error_is_the_mean_gap_of_fifteen_bins(rows):
    bins = [[(s, r) for s, r in rows if low / 15 < s <= (low + 1) / 15] for low in range(15)]
    gaps = [abs(sum(score - is_right for score, is_right in own)) for own in bins]
    assert verdicts(rows).calibration_error() == pytest.approx(sum(gaps) / len(rows))


@given(ROWS)
def test_each_threshold_is_the_lowest_that_gives_its_precision(rows):
    taken = {least: [right for score, right in rows if score >= least] for least, _ in rows}
    for precision, found in verdicts(rows).unattended().items():
        enough = [least for least, own in taken.items() if np.mean(own) >= float(precision)]
        least = min(enough, default=None)
        assert found == {"threshold": least, "share": len(taken.get(least, [])) / len(rows)}
