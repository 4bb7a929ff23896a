"""What a task takes: from Python, from tf.data, and in a request to an export."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from keras_bert_zoo.backend import arrays, as_tensors
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.inference.input_columns import with_pair_names
from keras_bert_zoo.inference.predictions import Features
from keras_bert_zoo.specs.settings import Settings

_TEXTS = ["Angela Merkel visited a café in São Paulo.", "That was a very good day."]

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
        return with_pair_names(x) if "text_pair" in self.ranks else x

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
            convert = as_tensors.strings if name in self.read_whole else cut
            if tf.is_tensor(column):
                features[name] = (
                    as_tensors.as_ragged(column) if is_list else tf.reshape(column, [-1])
                )
            elif is_list:
                features[name] = as_tensors.ragged(convert(arrays.flatten(column)), column)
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


TEXT = ExampleSpec({"text": 1})
TEXT_OR_PAIR = ExampleSpec({"text": 1, "text_pair": 1})
