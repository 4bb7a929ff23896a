"""What a `Predictor` needs of whatever answers for it, and the part that all exports share."""

import abc
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import InputError, listing
from keras_bert_zoo.inference.example_spec import (
    ENTITY_THRESHOLD,
    LIST_COUNTS,
    TEXT_OR_PAIR,
    as_request,
    as_texts,
)
from keras_bert_zoo.inference.predictions import Outputs, Prediction, by_example, unpadded
from keras_bert_zoo.specs import entailment
from keras_bert_zoo.specs.serving import DESCRIPTION_SIGNATURE
from keras_bert_zoo.specs.tasks import spec_of

Columns = dict[str, list[Any]]
# The signatures that do not go from texts to predictions.
AUXILIARY = ("tokenize", "token_ids", DESCRIPTION_SIGNATURE)


class Runtime(abc.ABC):
    name: str  # for messages
    task_name: str | None  # None for a user's own model
    settings: Any  # of the task's class in specs/settings.py, or None where they are unknown
    precision: str | None = None  # where it is known
    private_outputs: Collection[str] = ()
    version_number: int | None = None  # of an export
    fingerprint: str | None = None  # of an export's weights and settings, if it states one

    @abc.abstractmethod
    def checked(self, x: Any) -> Columns:
        """The columns that are read, out of whatever the user gave."""

    @abc.abstractmethod
    def predict_batch(self, x: Columns) -> list[Prediction]: ...

    def check_unchanged(self) -> None:  # noqa: B027
        """Refuses if another model may have given some of the predictions so far."""


class Request(NamedTuple):
    signature: str
    inputs: Mapping[str, Any]


class SignatureRuntime(Runtime):
    """An export, here or in a server."""

    inputs_by_signature: Mapping[str, Collection[str]]

    @abc.abstractmethod
    def call(self, request: Request) -> Outputs:
        """The signature's outputs, as NumPy arrays."""

    def describe(self, task_name: str | None, stored_settings: Mapping[str, Any] | None) -> None:
        self.task_name, self.settings = task_name, None
        if task_name and stored_settings is not None:
            values: Any = {
                n: tuple(v) if isinstance(v, list) else v for n, v in stored_settings.items()
            }
            self.settings = spec_of(task_name).settings(**values)

    def checked(self, x: Any) -> Columns:
        columns = arrays.ExampleColumns.of(x).x
        if not self.task_name:
            return columns
        if "text_pair" in self.inputs_by_signature:
            columns = dict(TEXT_OR_PAIR.by_own_names(columns))
        read = {"tokens", "query", "passage"}.union(*self._text_signatures().values())
        read -= {"token_count", ENTITY_THRESHOLD}
        for name in columns.keys() & read - {"choice_count"}:
            arrays.check_texts(name, columns[name], 1 + (name in LIST_COUNTS))
        return {name: column for name, column in columns.items() if name in read} or columns

    @property
    def is_earlier_tagger(self) -> bool:
        """Whether it takes only texts, and reads a word and an emoji beside it as one."""
        is_tagger = self.task_name == "token-classification"
        return is_tagger and ENTITY_THRESHOLD not in self.inputs_by_signature

    def _text_signatures(self) -> dict[str, Collection[str]]:
        return {
            n: inputs
            for n, inputs in self.inputs_by_signature.items()
            if n not in (*AUXILIARY, entailment.SIGNATURE)
        }

    def request_for(self, x: Columns) -> Request:
        """To the signature that reads the most of these columns."""
        inputs, offered = as_request(x) if self.task_name else x, self._text_signatures()
        if self.is_earlier_tagger and x.keys() & {"tokens", ENTITY_THRESHOLD}:
            texts = as_texts(x)
            inputs = {"text": list(map(_without_emoji, texts)) if ENTITY_THRESHOLD in x else texts}
        if self.task_name == "embedding" and "query" not in offered:  # which has no prompts
            role = next((name for name in ("text", "query", "passage") if name in x), None)
            inputs = {"text": x[role]} if role else x
        fitting = [name for name in sorted(offered) if set(offered[name]) <= set(inputs)]
        if not fitting:
            needed = " and ".join(sorted(offered["serving_default"]))
            raise InputError(f"this model needs {needed}, but x has {listing(x)}.")
        signature = max(fitting, key=lambda name: len(offered[name]))
        return Request(signature, {name: inputs[name] for name in offered[signature]})

    def predictions_in(self, request: Request, outputs: Outputs) -> list[Prediction]:
        if not self.task_name:
            return by_example(outputs)
        if "choice_count" in request.inputs:
            outputs = outputs | {"choice_count": np.asarray(request.inputs["choice_count"])}
        return unpadded(outputs)

    def predict_batch(self, x: Columns) -> list[Prediction]:
        request = self.request_for(x)
        return self.predictions_in(request, self.call(request))


def _without_emoji(text: str) -> str:
    """Each becomes one space, so that offsets stay."""
    from keras_bert_zoo.text import characters  # whose libraries no export needs otherwise

    kinds = characters.symbol_kinds()
    return "".join(" " if kinds[ord(c)] == characters.EMOJI else c for c in text)
