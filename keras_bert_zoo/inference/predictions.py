"""The forms that an example takes on the way to its prediction."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.files import spill

Features = dict[str, Any]  # raw inputs by name, as tensors
Outputs = dict[str, Any]  # a signature's outputs, rows first
Prediction = dict[str, Any]  # one example's outputs, as plain Python
BatchPredictor = Callable[[dict[str, list[Any]]], list[Prediction]]  # of Python columns

_ARRAYS = ("probabilities", "embedding")  # which as Python's floats take eight times the room


class Mistake(NamedTuple):
    expected: Any
    predicted: Any
    confidence: float  # the model's in its wrong label; of a regression, the size of the error


def top_labels(names: Sequence[str], probabilities: tf.Tensor, count: int | None) -> Outputs:
    if not count:
        return {}
    scores, order = tf.math.top_k(probabilities, count)
    return {"top_labels": tf.gather(names, order), "top_scores": scores}


def by_example(outputs: Outputs) -> list[Prediction]:
    columns = {n: v if n in _ARRAYS else arrays.to_python(v) for n, v in outputs.items()}
    return arrays.transpose(columns)


def column(predictions: Sequence[Prediction], name: str) -> Sequence[Any]:
    return spill.mapped(operator.itemgetter(name), predictions)


def matrix(predictions: Sequence[Prediction], name: str, width: int) -> np.ndarray:
    """[examples, width] of one output, with zeros where an example has fewer."""
    table = np.zeros((len(predictions), width), np.float32)
    for row, prediction in zip(table, predictions, strict=True):
        row[: len(prediction[name])] = prediction[name]
    return table


def without_scores(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: without_scores(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [without_scores(inner) for inner in value if not isinstance(inner, float)]
    return None if isinstance(value, float) else value
