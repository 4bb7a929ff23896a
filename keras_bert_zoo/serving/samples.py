"""Requests for each signature: to check an export with, and to warm a server up."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.placement import on_host
from keras_bert_zoo.serving.limits import Tensors
from keras_bert_zoo.serving.signatures import Signature
from keras_bert_zoo.tasks.task import Task

_WARM_UP_WORDS = (4, 12, 28, 60, 120)


@on_host
def rehearse(
    model: keras.Model, offered: Mapping[str, Signature]
) -> tuple[dict[str, Tensors], dict[str, dict[str, Any]]]:
    """A sample call of each signature, and what the Keras model answers to it."""
    samples = model.takes.sample if isinstance(model, Task) else {}
    calls: dict[str, Tensors] = {}
    expected: dict[str, dict[str, Any]] = {}
    for name, (function, specs) in offered.items():
        known = expected["tokenize"] if name == "token_ids" else samples
        calls[name] = {
            key: tf.constant(known[key], spec.dtype) if key in known else _any_value(spec)
            for key, spec in specs.items()
        }
        expected[name] = arrays.to_python(function(calls[name]))
    return calls, expected


def _any_value(spec: tf.TensorSpec) -> tf.Tensor:
    shape = [2, *(size or 1 for size in spec.shape[1:])]
    is_text = spec.dtype == tf.string
    return tf.fill(shape, "That was a good day.") if is_text else tf.zeros(shape, spec.dtype)


def warm_up(
    offered: Mapping[str, Signature], calls: Mapping[str, Tensors]
) -> Iterator[tuple[str, Tensors]]:
    """Each signature's sample call, then its first row at several lengths."""
    yield from calls.items()
    for words in _WARM_UP_WORDS:
        for name, call in calls.items():
            if name != "token_ids":
                yield name, (row := {key: _first_row(own, words) for key, own in call.items()})
            if name == "tokenize":
                tokens = offered[name].function(row)
                yield "token_ids", {key: tokens[key] for key in calls["token_ids"]}


def _first_row(values: tf.Tensor, words: int) -> tf.Tensor:
    if values.dtype != tf.string:
        return values[:1]
    return tf.fill(tf.shape(values[:1]), " ".join(["the"] * words))
