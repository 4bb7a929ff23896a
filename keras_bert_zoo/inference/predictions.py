"""The forms that an example takes on the way to its prediction."""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.files import spill
from keras_bert_zoo.specs.tasks import OUTPUTS, RECORDS

Features = dict[str, Any]  # raw inputs by name, as tensors
Outputs = dict[str, Any]  # a signature's outputs, rows first
Prediction = dict[str, Any]  # one example's outputs, as plain Python
BatchPredictor = Callable[[dict[str, list[Any]]], list[Prediction]]  # of Python columns

_VECTORS = {name for name, output in OUTPUTS if output.is_vector}
_HIDDEN = {name for name, output in OUTPUTS if output.is_hidden}
_PADDED = [(name, output.length) for name, output in OUTPUTS if output.length]


class Mistake(NamedTuple):
    expected: Any
    predicted: Any
    confidence: float  # the model's in its wrong label; of a regression, the size of the error


def unpadded(outputs: Outputs) -> list[Prediction]:
    """Splits a task's outputs, as NumPy arrays, into each example's without the padding."""
    columns = {name: values for name, values in outputs.items() if name not in _HIDDEN}
    for name, length in _PADDED:
        if name in outputs and length in outputs:
            rows = zip(outputs[name], outputs[length], strict=True)
            columns[name] = [row[:count] for row, count in rows]
    predictions = by_example(columns)
    for list_name, fields in RECORDS.items():
        for prediction in predictions if outputs.keys() >= {*fields.values()} else ():
            values = {field: prediction.pop(name) for field, name in fields.items()}
            prediction[list_name] = arrays.transpose(values)
    return predictions


def by_example(outputs: Outputs) -> list[Prediction]:
    columns = {n: v if n in _VECTORS else arrays.to_python(v) for n, v in outputs.items()}
    return arrays.transpose(columns)


def public(prediction: Prediction, private_outputs: Collection[str] = ()) -> Prediction:
    """Returns the outputs that a user sees, as plain Python."""
    return {
        name: value.tolist() if isinstance(value, np.ndarray) else value
        for name, value in prediction.items()
        if name not in private_outputs
    }


def column(predictions: Sequence[Prediction], name: str) -> Sequence[Any]:
    return spill.mapped(operator.itemgetter(name), predictions)


def matrix(predictions: Sequence[Prediction], name: str, width: int) -> np.ndarray:
    """Returns one output as [examples, width], with zeros where an example has fewer values."""
    table = np.zeros((len(predictions), width), np.float32)
    for row, prediction in zip(table, predictions, strict=True):
        row[: len(prediction[name])] = prediction[name]
    return table
