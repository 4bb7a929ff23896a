"""Turns `tf.train.Example`s into a request to `serving_default`, as the export's own graph does.

So they share its batches, its runtime and its one packed copy of the weights.
"""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.formats import tf_examples
from keras_bert_zoo.formats.tf_examples import Features
from keras_bert_zoo.inference.input_columns import LIST_COUNTS, as_request, feature_names
from keras_bert_zoo.prediction.runtimes.base import SignatureRuntime
from keras_bert_zoo.specs.request_bounds import MALFORMED, wrong_count


def parsed(serialized: Sequence[str | bytes]) -> list[Features]:
    try:
        return [tf_examples.parse(s if isinstance(s, bytes) else s.encode()) for s in serialized]
    except (DecodeError, UnicodeError):
        raise InputError(
            f'{MALFORMED} each row must be a serialized tf.train.Example, as {{"b64": ...}}.'
        ) from None


def of_json(examples: Any, context: Any) -> list[Features]:
    """Reads the body of Classify or Regress. Each example has the context's features too."""
    require(isinstance(examples, list) and examples, "examples must be a list of one or more.")
    are_objects = all(isinstance(example, dict) for example in (context, *examples))
    require(are_objects, "Each example, and the context, must be an object of features.")
    shared = _as_lists(context)
    return [ChainMap(_as_lists(example), shared) for example in examples]


def _as_lists(example: dict[str, Any]) -> dict[str, Sequence[Any]]:
    return {name: value if isinstance(value, list) else [value] for name, value in example.items()}


def columns(examples: Sequence[Features], export: SignatureRuntime) -> dict[str, list[Any]]:
    """Returns a task's inputs. Their types are not checked yet."""
    trained = export.settings.columns if export.settings else {}
    x: dict[str, list[Any]] = {}
    for name in export.signatures["serving_default"].keys() - LIST_COUNTS.values():
        features = feature_names(name, trained)
        given = [next(filter(None, map(example.get, features)), []) for example in examples]
        if name in LIST_COUNTS:
            export.bounds.check_padding(len(given) * max(map(len, given), default=0))
            x[name] = list(map(list, given))
        else:
            x[name] = _each_one(given, name)
    request = as_request(x)
    for count in request.keys() - x.keys():  # which is needed only where the list is padded
        pairs = zip(examples, request[count], strict=True)
        request[count] = _each_one([example.get(count) or [n] for example, n in pairs], count)
    return request


def _each_one(given: Sequence[Sequence[Any]], name: str) -> list[Any]:
    for number, values in enumerate(given):
        require(len(values) == 1, f"{wrong_count(name, 1)} This is about row {number}.")
    return [values[0] for values in given]
