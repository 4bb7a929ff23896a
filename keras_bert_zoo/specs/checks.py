"""What a setting's value must be."""

import io
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

from keras_bert_zoo.errors import listing


class Check(NamedTuple):
    holds: Callable[[Any], bool]
    wording: str  # ends "NAME must be ..."
    choices: tuple[str, ...] = ()


def _number(holds: Callable[[Any], bool], wording: str, kind: type = numbers.Real) -> Check:
    return Check(lambda value: isinstance(value, kind) and holds(value), wording)


def between(least: float, most: float) -> Check:
    kind = numbers.Integral if isinstance(most, int) else numbers.Real
    return _number(lambda value: least <= value <= most, f"from {least:,} to {most:,}", kind)


def one_of(*choices: str) -> Check:
    return Check(choices.__contains__, f"one of {listing(choices)}", choices)


COUNT = _number(lambda value: value > 0, "a positive whole number", numbers.Integral)
POSITIVE = _number(lambda value: 0 < value < math.inf, "a positive number")
NOT_NEGATIVE = _number(lambda value: 0 <= value < math.inf, "0 or more")
RATE = _number(lambda value: 0 <= value < 1, "at least 0 and below 1")
SHARE = _number(lambda value: 0 < value < 1, "between 0 and 1")
SEED = between(0, 2**31 - 1)
EPOCHS = _number(lambda value: 0 < value < 1e6, "positive and below a million")
COUNTS = Check(
    lambda values: isinstance(values, tuple) and all(map(COUNT.holds, values)),
    "positive whole numbers",
)
TEXT = Check(lambda value: isinstance(value, str), "a text")
EVEN = _number(lambda value: value > 0 and value % 2 == 0, "even", numbers.Integral)


def _is_encoding(name: str) -> bool:
    try:
        return bool(io.TextIOWrapper(io.BytesIO(), name))
    except LookupError:
        return False


ENCODING = Check(_is_encoding, "an encoding such as utf-8, cp1252 or gbk")
