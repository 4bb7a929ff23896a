"""The forms that an example takes on the way to its prediction."""

import operator
from collections.abc import Callable, Collection, Sequence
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
_ENTITY_FIELDS = ("text", "type", "start", "end", "score")
# Each count says how many slots of these outputs a row uses. The others are padding.
COUNTED = {
    "label_count": ("labels",),
    "choice_count": ("probabilities",),
    "mask_count": ("tokens", "scores", "ids"),
    "tag_count": ("tags", "tag_scores"),
    "entity_count": tuple(f"entity_{name}" for name in _ENTITY_FIELDS),
}
_LEFT_OUT = ("choice_count", "tag_count", "entity_count")  # of a prediction


class Mistake(NamedTuple):
    expected: Any
    predicted: Any
    confidence: float  # the model's in its wrong label; of a regression, the size of the error


def top_labels(names: Sequence[str], probabilities: tf.Tensor, count: int | None) -> Outputs:
    if not count:
        return {}
    scores, order = tf.math.top_k(probabilities, count)
    return {"top_labels": tf.gather(names, order), "top_scores": scores}


def unpadded(outputs: Outputs) -> list[Prediction]:
    """A task's outputs, as NumPy arrays, to each example's without the padding."""
    outputs = dict(outputs)
    for count_name in COUNTED.keys() & outputs.keys():
        counts = outputs.pop(count_name) if count_name in _LEFT_OUT else outputs[count_name]
        for name in outputs.keys() & COUNTED[count_name]:
            outputs[name] = [row[:count] for row, count in zip(outputs[name], counts, strict=True)]
    predictions = by_example(outputs)
    for prediction in predictions if "entity_text" in outputs else ():
        fields = {name: prediction.pop(f"entity_{name}") for name in _ENTITY_FIELDS}
        prediction["entities"] = arrays.transpose(fields)
    return predictions


def by_example(outputs: Outputs) -> list[Prediction]:
    columns = {n: v if n in _ARRAYS else arrays.to_python(v) for n, v in outputs.items()}
    return arrays.transpose(columns)


def public(prediction: Prediction, private_outputs: Collection[str] = ()) -> Prediction:
    """The outputs that a user sees, as plain Python."""
    return {
        name: value.tolist() if isinstance(value, np.ndarray) else value
        for name, value in prediction.items()
        if name not in private_outputs
    }


def column(predictions: Sequence[Prediction], name: str) -> Sequence[Any]:
    return spill.mapped(operator.itemgetter(name), predictions)


def matrix(predictions: Sequence[Prediction], name: str, width: int) -> np.ndarray:
    """[examples, width] of one output, with zeros where an example has fewer."""
    table = np.zeros((len(predictions), width), np.float32)
    for row, prediction in zip(table, predictions, strict=True):
        row[: len(prediction[name])] = prediction[name]
    return table
