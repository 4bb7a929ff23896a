"""A `y` that gives each label a probability: a row of them in the labels' order, or a dict."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.specs.labels import LabelIndex, lacking

_MOST_GIGABYTES = 4
_ROUNDING = 0.02  # by which probabilities that were written to a file may miss a sum of 1


def are_given(y: Sequence[Any] | None, index: LabelIndex, is_exclusive: bool) -> bool:
    first = y[0] if y else None
    if not isinstance(first, list):
        return isinstance(first, dict)
    if is_exclusive:
        return len(first) > 1
    # Here a row is a list of labels anyway, so it takes floats that name none.
    are_floats = len(first) == len(index.labels) and all(
        isinstance(value, float) for value in first
    )
    return are_floats and (bool(lacking(first, index.labels)) or len(set(first)) < len(first))


def matrix(y: Sequence[Any], index: LabelIndex, is_exclusive: bool) -> np.ndarray:
    """[rows, labels]."""
    shares = np.zeros((len(y), len(index.labels)), np.float32)
    for number, (row_shares, row) in enumerate(zip(shares, y, strict=True)):
        places = (
            index.find_all([*row], strict=True) if isinstance(row, dict) else range(len(row_shares))
        )
        try:
            values = np.array([*row.values()] if isinstance(row, dict) else row, np.float32)
            row_shares[list(places)] = values.reshape(len(places))
        except (TypeError, ValueError):
            wanted = f"a probability for each of the {len(row_shares)} labels"
            raise InputError(f"y[{number}] is {row!r:.60}, where {wanted} is needed.") from None
    sums = shares.sum(axis=1, keepdims=True)
    are_sound = ((shares >= 0) & (shares <= 1)).all(axis=1)
    are_sound &= (np.abs(sums[:, 0] - 1) <= _ROUNDING) | (not is_exclusive)
    require(
        are_sound.all(),
        f"y[{are_sound.argmin()}] must hold probabilities"
        + (" that sum to 1." if is_exclusive else "."),
    )
    return shares / sums if is_exclusive else shares


def hardened(y: Sequence[Any] | None, index: LabelIndex, is_exclusive: bool) -> Sequence[Any]:
    """Labels, for the scores: the likeliest, or all that are likelier than not."""
    if not y or not are_given(y, index, is_exclusive):
        return y or []
    rows = matrix(y, index, is_exclusive)
    if is_exclusive:
        return [index.labels[place] for place in rows.argmax(axis=1)]
    return [list(itertools.compress(index.labels, row >= 0.5)) for row in rows]


def are_in_dataset(y: Any, index: LabelIndex) -> bool:
    is_dense = isinstance(y, tf.Tensor) and y.dtype.is_floating
    return is_dense and y.shape.rank == 2 and y.shape[1] == len(index.labels)


def dense(targets: tf.Tensor, count: int) -> np.ndarray:
    """Indices as rows of `count` probabilities. Where there is no target, all are 0."""
    return (tf.one_hot(targets, count) if targets.dtype.is_integer else targets).numpy()


def check_size(rows: int, values_per_row: float) -> None:
    gigabytes = 4e-9 * rows * values_per_row
    require(
        gigabytes <= _MOST_GIGABYTES,
        f"the soft targets of {rows:,} rows would take {gigabytes:.1f} GB, and the "
        f"limit is {_MOST_GIGABYTES}. Give fewer rows.",
    )
