"""Requests for each signature: to check an export with, and to warm a server up."""

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.placement import on_host
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.exporting import example_signatures, request_limits
from keras_bert_zoo.exporting.request_limits import Tensors
from keras_bert_zoo.exporting.signatures import Signature
from keras_bert_zoo.inference.task_model import is_task
from keras_bert_zoo.specs.request_bounds import refusal_in
from keras_bert_zoo.specs.serving import EXAMPLE_SIGNATURES

_WARM_UP_WORDS = (4, 12, 28, 60, 120)


@on_host
def sample_calls(
    model: keras.Model, offered: Mapping[str, Signature]
) -> tuple[dict[str, Tensors], dict[str, dict[str, Any]]]:
    """A sample call of each signature, and what the Keras model answers to it."""
    samples = model.example_spec.sample if is_task(model) else {}
    calls: dict[str, Tensors] = {}
    expected: dict[str, dict[str, Any]] = {}
    for name, (function, specs) in offered.items():
        known = expected["tokenize"] if name == "token_ids" else samples
        if name in EXAMPLE_SIGNATURES:
            calls[name] = example_signatures.call_like(calls["serving_default"], offered[name])
        else:
            calls[name] = {
                key: tf.constant(known[key], spec.dtype) if key in known else _any_value(spec)
                for key, spec in specs.items()
            }
        try:
            expected[name] = arrays.to_python(function(calls[name]))
        except tf.errors.InvalidArgumentError as error:
            if not (refusal := refusal_in(error.message)):
                raise
            raise InputError(f"the limits are too low for two short rows. {refusal}") from None
    return calls, expected


def _any_value(spec: tf.TensorSpec) -> tf.Tensor:
    shape = [2, *(size or 1 for size in spec.shape[1:])]
    is_text = spec.dtype == tf.string
    return tf.fill(shape, "That was a good day.") if is_text else tf.zeros(shape, spec.dtype)


def warm_up(
    offered: Mapping[str, Signature], calls: Mapping[str, Tensors], bounds: request_limits.Limits
) -> Iterator[tuple[str, Tensors]]:
    """Yields each signature's sample call, then its first row at several lengths.

    The server would not load an export that refuses one of them.
    """
    yield from calls.items()
    for words in _WARM_UP_WORDS:
        texts = {name: call for name, call in calls.items() if name != "token_ids"}
        rows = {
            n: {key: _first_row(column, words) for key, column in texts[n].items()} for n in texts
        }
        for name in rows.keys() & EXAMPLE_SIGNATURES:
            rows[name] = example_signatures.call_like(rows["serving_default"], offered[name])
        if "tokenize" in rows:
            try:
                tokens = offered["tokenize"].function(rows["tokenize"])
            except tf.errors.InvalidArgumentError:
                return
            if bounds.has_room_for_logits(int(tf.size(tokens["input_ids"]))):
                rows["token_ids"] = {key: tokens[key] for key in calls["token_ids"]}
        yield from rows.items()


def _first_row(values: tf.Tensor, words: int) -> tf.Tensor:
    if values.dtype != tf.string:
        return values[:1]
    return tf.fill(tf.shape(values[:1]), " ".join(["the"] * words))
