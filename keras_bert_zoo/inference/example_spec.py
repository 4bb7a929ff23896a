"""What a task takes: from Python, from tf.data, and in a request to an export."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.inference.predictions import Features
from keras_bert_zoo.specs.settings import Settings

_TEXTS = ["Angela Merkel visited a café in São Paulo.", "That was a very good day."]

ENTITY_THRESHOLD = "entity_threshold"  # a token classifier's optional input, and its signature
LIST_COUNTS = {"tokens": "token_count", "choices": "choice_count"}  # for the inputs that are lists

Specs = dict[str, tf.TensorSpec]


def string_specs(*names: str) -> Specs:
    return {name: tf.TensorSpec([None], tf.string, name) for name in names}


@dataclass(frozen=True)
class ExampleSpec:
    ranks: Mapping[str, int]  # by name: 1 for a string per example, 2 for a list of them
    forms: Sequence[tuple[str, ...]] = (("text",),)  # one must be given; the first is served
    sample: Mapping[str, list[Any]] = field(  # a few rows, for each input of each signature
        default_factory={"text": _TEXTS, "text_pair": _TEXTS[::-1]}.copy
    )
    read_whole: tuple[str, ...] = ()  # the inputs that are not cut at the window's end
    seldom_used: tuple[str, ...] = ()  # signatures that are not warmed, since each keeps memory

    def by_own_names(self, x: Mapping[str, Any]) -> Mapping[str, Any]:
        """A task of pairs also takes `query` and `passage`, or one list of pairs."""
        if "text_pair" not in self.ranks or "text_pair" in x:
            return x
        if "text" not in x and {"query", "passage"} <= x.keys():
            return {"text": x["query"], "text_pair": x["passage"]}
        texts = x.get("text")
        is_pair = (isinstance(row, list) and len(row) == 2 for row in texts or ())
        if texts and all(is_pair):
            return {"text": [row[0] for row in texts], "text_pair": [row[1] for row in texts]}
        return x

    def names_in(self, x: Mapping[str, Any]) -> list[str]:
        wanted = " or ".join(" and ".join(names) for names in self.forms)
        is_complete = any(set(names) <= set(x) for names in self.forms)
        require(is_complete, f"this task needs {wanted}, but x has {listing(x)}.")
        return [name for name in self.ranks if name in x]

    def tensors(self, x: Mapping[str, Any], cut: Callable[[list[str]], tf.Tensor]) -> Features:
        """Converts Python columns or tensors. `cut` gives the part of each text that is read."""
        features = {}
        for name in self.names_in(x):
            column, is_list = x[name], self.ranks[name] == 2
            convert = arrays.strings if name in self.read_whole else cut
            if tf.is_tensor(column):
                features[name] = arrays.as_ragged(column) if is_list else tf.reshape(column, [-1])
            elif is_list:
                features[name] = arrays.ragged(convert(arrays.flatten(column)), column)
            else:
                features[name] = convert(column)
        return features

    def signatures(self, settings: Settings) -> dict[str, Specs]:
        served = string_specs(*self.forms[0])
        if "text_pair" not in self.ranks:
            return {"serving_default": served}
        # The REST API has no optional inputs, so each form has a signature of its own.
        pair = string_specs("text", "text_pair")
        default = pair if settings.pairs else served
        return {"serving_default": default, "text": served, "text_pair": pair}

    def least_windows(self, features: Features, settings: Settings) -> tf.Tensor:
        """Returns a lower bound on the number of windows, before any text is tokenized."""
        return tf.constant(0)


def as_request(x: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """Python columns in the form that a signature takes, which has no lists of unequal length."""
    request = dict(x)
    for name in LIST_COUNTS.keys() & x.keys():
        request[LIST_COUNTS[name]] = counts = list(map(len, x[name]))
        width = max(counts, default=0) or 1  # TF-Serving cannot tell an empty list's type
        request[name] = [row + [""] * (width - len(row)) for row in x[name]]
    if "tokens" in x:  # which need have no text around them
        request = dict.fromkeys(("before", "after"), [""] * len(x["tokens"])) | request
    return request


def as_texts(x: Mapping[str, list[Any]]) -> list[str]:
    """Returns a token classifier's inputs as texts. Words are joined by spaces."""
    return [" ".join(words) for words in x["tokens"]] if "tokens" in x else x["text"]


TEXT = ExampleSpec({"text": 1})
TEXT_OR_PAIR = ExampleSpec({"text": 1, "text_pair": 1})
