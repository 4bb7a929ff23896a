"""The interface between whatever runs a model and its callers: `Predictor` and the server."""

import abc
import functools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import InputError, RefusedRows, listing
from keras_bert_zoo.formats.interfaces import ArraySpec
from keras_bert_zoo.inference.input_columns import (
    ENTITY_THRESHOLD,
    LIST_COUNTS,
    as_request,
    as_texts,
    with_pair_names,
)
from keras_bert_zoo.inference.predictions import Outputs, Prediction, by_example, unpadded
from keras_bert_zoo.specs import entailment
from keras_bert_zoo.specs.declaring import field_names
from keras_bert_zoo.specs.request_bounds import RequestBounds
from keras_bert_zoo.specs.serving import AUXILIARY_SIGNATURES, ServingOptions
from keras_bert_zoo.specs.settings import Settings
from keras_bert_zoo.specs.tasks import spec_of

Columns = dict[str, list[Any]]


class Runtime(abc.ABC):
    """Turns examples into predictions."""

    name: str  # for messages
    engine: str | None = None  # "tensorflow" or "litert", if the model runs in this process
    task_name: str | None  # None for a user's own model
    precision: str | None = None  # where it is known
    private_outputs: Collection[str] = ()
    version_number: int | None = None  # of an export
    fingerprint: str | None = None  # of an export's weights and settings, if it states one

    @property
    @abc.abstractmethod
    def settings(self) -> Settings | None:
        """The task's settings, or None if the model does not state them."""

    @abc.abstractmethod
    def checked(self, columns: Columns) -> Columns:
        """Returns the columns that the model reads, out of those that the user gave."""

    @abc.abstractmethod
    def predict_batch(self, x: Columns) -> list[Prediction]:
        """Raises `RefusedRows` if these rows are at fault, and others could still be answered."""

    def check_unchanged(self) -> None:  # noqa: B027
        """Raises if another model may have given some of the predictions so far."""


class Request(NamedTuple):
    signature: str
    inputs: Mapping[str, Any]


class SignatureRuntime(Runtime):
    """Runs an export's signatures, on NumPy arrays.

    A subclass defines `metadata`, `call` and perhaps `warm`.
    """

    calls_at_once = 1  # in one lane, that it takes to keep all cores busy

    def __init__(self, description: Mapping[str, Any]) -> None:
        """`description` is the export's own: its task, settings, precision and limits."""
        self.description, self.task_name = description, description["task"]
        stated = description.keys() & field_names(ServingOptions)
        self.options = ServingOptions(**{name: description[name] for name in stated})
        self.bounds, self._settings = RequestBounds(self.options), None
        if self.task_name and (stored := description.get("settings")) is not None:
            values: Any = {n: tuple(v) if isinstance(v, list) else v for n, v in stored.items()}
            self._settings = spec_of(self.task_name).settings(**values)

    @abc.abstractmethod
    def metadata(self) -> Mapping[str, Any]:
        """Returns each signature's `SignatureDef`, as the JSON of TF-Serving's REST API."""

    @abc.abstractmethod
    def call(self, request: Request, lane: int = 0) -> Outputs:
        """Returns a signature's outputs, or raises `RefusedRows` with the export's reason.

        A call does not wait for those in another lane.
        """

    def warm(self, signatures: Collection[str]) -> None:
        """Runs the export's warm-up requests for these signatures, if that is up to us."""

    @functools.cached_property
    def signatures(self) -> Mapping[str, Mapping[str, ArraySpec]]:
        """The inputs of each signature."""
        return {
            name: {key: ArraySpec.of(info) for key, info in sorted(signature["inputs"].items())}
            for name, signature in self.metadata().items()
        }

    @functools.cached_property
    def outputs(self) -> Mapping[str, ArraySpec]:
        """Those of `serving_default`."""
        infos = self.metadata()["serving_default"]["outputs"]
        return {name: ArraySpec.of(info) for name, info in sorted(infos.items())}

    @property
    def settings(self) -> Settings | None:
        return self._settings

    # From examples to a request, and from its outputs to predictions.

    def checked(self, columns: Columns) -> Columns:
        if not self.task_name:
            first, *others = self.signatures["serving_default"]
            is_bare = not others and columns.keys() == {"text"}  # as a list of texts is named
            return {first: columns["text"]} if is_bare else columns
        if "text_pair" in self.signatures:
            columns = dict(with_pair_names(columns))
        read = self._columns_read
        for name in columns.keys() & read - {"choice_count"}:
            arrays.check_texts(name, columns[name], 1 + (name in LIST_COUNTS))
        return {name: column for name, column in columns.items() if name in read} or columns

    @property
    def lacks_entity_threshold(self) -> bool:
        """True of a token classifier from 0.3 or before, which also joins an emoji to its word."""
        is_tagger = self.task_name == "token-classification"
        return is_tagger and ENTITY_THRESHOLD not in self.signatures

    @functools.cached_property
    def _columns_read(self) -> set[str]:
        inputs = {"tokens", "query", "passage"}.union(*self._text_signatures.values())
        return inputs - {"token_count", ENTITY_THRESHOLD}

    @functools.cached_property
    def _text_signatures(self) -> dict[str, Mapping[str, ArraySpec]]:
        return {
            n: inputs
            for n, inputs in self.signatures.items()
            if n not in (*AUXILIARY_SIGNATURES, entailment.SIGNATURE)
        }

    def request_for(self, x: Columns) -> Request:
        """Returns a request to the signature that reads the most of these columns."""
        inputs, offered = as_request(x) if self.task_name else x, self._text_signatures
        if self.lacks_entity_threshold and x.keys() & {"tokens", ENTITY_THRESHOLD}:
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
        if not self.task_name:
            inputs = {n: _own_input(n, inputs[n], spec) for n, spec in offered[signature].items()}
        return Request(signature, {name: inputs[name] for name in offered[signature]})

    def predictions_in(self, request: Request, outputs: Outputs) -> list[Prediction]:
        if not self.task_name:
            return by_example(outputs)
        if "choice_count" in request.inputs:
            outputs = outputs | {"choice_count": np.asarray(request.inputs["choice_count"])}
        return unpadded(outputs)

    def predict_batch(self, x: Columns) -> list[Prediction]:
        request = self.request_for(x)
        try:
            return self.predictions_in(request, self.call(request))
        except RefusedRows as error:
            advice = " See --eval_batch_size." if "in parts" in str(error) else ""
            raise RefusedRows(f"{self.name}: {error}{advice}") from None


def _own_input(name: str, column: list[Any], spec: ArraySpec) -> list[Any]:
    """A job parts the rows of a batch that is refused, so its lists may differ in length."""
    if (values := spec.fitted(column)) is None:
        raise RefusedRows(f"{name} must hold {spec.of_a_row} in each row, all in one shape.")
    return values.tolist()


def _without_emoji(text: str) -> str:
    """Replaces each emoji by one space, so that offsets stay."""
    from keras_bert_zoo.text import characters  # whose libraries no export needs otherwise

    kinds = characters.symbol_kinds()
    return "".join(" " if kinds[ord(c)] == characters.EMOJI else c for c in text)
