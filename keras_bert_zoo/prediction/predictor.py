"""Gives a prediction for each example, from a model, an ensemble, an export or a server."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from keras_bert_zoo import progress
from keras_bert_zoo.backend import arrays, startup
from keras_bert_zoo.errors import InputError, RefusedRows, log, require
from keras_bert_zoo.files import spill
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.predictions import BatchPredictor, Prediction, public
from keras_bert_zoo.prediction import explanation, redaction
from keras_bert_zoo.prediction.runtimes.base import Columns, SignatureRuntime
from keras_bert_zoo.prediction.runtimes.opening import (
    engine_for_batches,
    keras_runtime,
    open_runtime,
)
from keras_bert_zoo.prediction.runtimes.remote import RemoteRuntime
from keras_bert_zoo.readers import own_inputs
from keras_bert_zoo.readers.examples import Example, Reader, take, unzip
from keras_bert_zoo.readers.sets import reader_for
from keras_bert_zoo.specs.data import ColumnMapping, DataOptions
from keras_bert_zoo.specs.entailment import check_pairs
from keras_bert_zoo.specs.options import ModelOptions
from keras_bert_zoo.specs.settings import Settings

BATCHES_SORTED_TOGETHER = 16


class Predictor:
    """Gets predictions from a model, an ensemble, an export or a server.

    They have the outputs of `bert-zoo predict`, without the input's columns. For an export or a
    server it imports no Keras, and for most exports no TensorFlow.

    Args:
        source: A task's model or an `Ensemble`; a model's name or folder, or a list of them for an
            ensemble; an export's folder; or a model's URL in TF-Serving or `bert-zoo serve`, such
            as `http://localhost:8501/v1/models/reviews`.
        task: Another task than the checkpoint's own, such as "embedding".
        revision: The branch, tag or commit of a model that is downloaded.
        precision: "int8" or "bfloat16", to have a model compute as such an export would.
        runtime: "tensorflow" or "litert". By default the faster that the model and this machine
            have.
        api_key_file: A file with the server's key.
        redact: Whether a token classifier's rows get `redacted`: the text with `[TYPE]` for each
            entity, e-mail address, phone number, card, IBAN and IP address. The rows then quote
            none of these.
        explain: Whether a classifier's or a regression's rows get `words`, each with its weight.
        **overrides: Those of `from_pretrained`, for a model that is loaded here.

    >>> predictor = zoo.Predictor("bert-tiny", top_k=2)
    >>> sorted(predictor(["It is [MASK] today."])[0])
    ['ids', 'mask_count', 'scores', 'tokens', 'truncated']
    """

    def __init__(
        self,
        source: Any,
        *,
        task: str | None = None,
        revision: str | None = None,
        precision: str | None = None,
        runtime: str = "auto",
        api_key_file: str | os.PathLike[str] | None = None,
        redact: bool = False,
        explain: bool = False,
        **overrides: Any,
    ) -> None:
        self.runtime = open_runtime(
            source, task, revision, precision, runtime, api_key_file, overrides
        )
        self._predict: BatchPredictor = self.runtime.predict_batch
        if redact:
            is_tagger = self.task_name == "token-classification"
            require(is_tagger, f"redact is for token-classification, not for {self.task_name}.")
            if isinstance(self.runtime, SignatureRuntime) and self.runtime.lacks_entity_threshold:
                log.warning(
                    "%s: this export has no entity_threshold signature, so it misses more names. "
                    "Export the model again.",
                    self.runtime.name,
                )
            self._predict = functools.partial(redaction.redacting, self._predict)
        if explain:
            explanation.check(self.task_name)
            self._predict = functools.partial(
                explanation.explaining, self._predict, self.runtime.settings
            )

    def __call__(self, x: Any, batch_size: int = 64) -> list[dict[str, Any]]:
        """Predicts for each example.

        Args:
            x: Texts; or the task's inputs by name, as a dict of lists or a list of dicts.
            batch_size: The examples in one batch, or in one request to a server.

        Returns:
            A dict of plain Python values for each example, in their order.

        >>> model = zoo.TextClassifier.from_pretrained("bert-tiny", labels=["ham", "spam"])
        >>> sorted(zoo.Predictor(model)(["Claim your prize"])[0])
        ['label', 'probabilities', 'score', 'truncated']
        """
        require(batch_size > 0, f"batch_size must be a positive whole number, not {batch_size}.")
        given = arrays.ExampleColumns.of(x)
        if not given.size:
            return []
        check_pairs(self.runtime.settings, x := self.runtime.checked(given.x))
        if given.size <= batch_size:  # sorting and a progress bar would add a tenth to a short row
            return list(map(self.public, self._predict(x)))
        examples = (Example(row, None, "") for row in arrays.transpose(x))
        return list(map(self.public, self.predictions(examples, batch_size)))

    # For the commands.

    @classmethod
    def load(cls, model: ModelOptions, task_name: str | None) -> Self:
        """Opens what --model names. A server is asked at one version only."""
        if model.precision == "int8":
            startup.suit_threads_to_int8()
        predictor = cls(
            source := model.sources or model.source,
            task=task_name,
            revision=model.revision,
            precision=model.precision,
            runtime=engine_for_batches(source, model.precision, model.runtime),
            api_key_file=model.api_key_file,
            redact=model.redact,
            explain=model.explain,
            **model.overrides,
        )
        if isinstance(predictor.runtime, RemoteRuntime):
            predictor.runtime.pin()
        return predictor

    @property
    def task_name(self) -> str:
        if not self.runtime.task_name:
            raise InputError(f"{self.runtime.name}: holds a model that is not one of the tasks.")
        return self.runtime.task_name

    @property
    def own_export(self) -> SignatureRuntime | None:
        """The runtime, if it holds a user's own model."""
        runtime = self.runtime
        return runtime if isinstance(runtime, SignatureRuntime) and not runtime.task_name else None

    @property
    def reader(self) -> Reader:
        if own := self.own_export:
            return functools.partial(own_inputs.read, own.signatures["serving_default"])
        return reader_for(self.task_name)

    @property
    def evaluator(self) -> Evaluator:
        task, settings = self.task_name, self.runtime.settings
        require(
            settings,
            f"{self.runtime.name}: this export does not tell TF-Serving's clients its labels and "
            "settings. Export the model again, or give the export's folder.",
        )
        return keras_runtime().evaluator_for(task, settings)

    def public(self, prediction: Prediction) -> Prediction:
        return public(prediction, self.runtime.private_outputs)

    def columns(self, data: DataOptions, task: str | None = None) -> ColumnMapping:
        """The columns that the flags choose, or else those that the model was trained on."""
        if own := self.own_export:
            data.check_for_inputs(own.signatures["serving_default"])
        else:
            data.check_for(task or self.task_name)
        settings = self.runtime.settings or Settings()
        return data.columns(
            remembered=settings.columns, needs_pair=settings.pairs, known_labels=settings.labels
        )

    def predictions(self, examples: Iterable[Example], batch_size: int) -> Iterator[Prediction]:
        """Yields predictions in the examples' order."""
        remaining = iter(examples)
        with progress.bar("Predicting") as bar:
            while group := take(remaining, batch_size * BATCHES_SORTED_TOGETHER):
                yield from _by_length(self._predict, group, batch_size, bar.update)

    def predictions_or_errors(
        self, group: Sequence[Example], batch_size: int, count: Callable[[int], Any]
    ) -> list[Prediction]:
        """A row that the model refuses gets only an `error`. `count` is told of each batch."""
        return _by_length(self._or_errors, group, batch_size, count)

    def _or_errors(self, x: Columns) -> list[Prediction]:
        try:
            return self._predict(x)
        except RefusedRows as error:
            if (size := (rows := arrays.ExampleColumns(x)).size) == 1:
                return [{"error": str(error)}]
        halves = rows.part(0, size // 2), rows.part(size // 2, size)
        return [prediction for half in halves for prediction in self._or_errors(half.x)]

    def predictions_to_score(
        self, examples: Sequence[Example], batch_size: int
    ) -> Sequence[Prediction]:
        """Returns predictions in the form that the evaluator scores."""
        evaluator, predict = self.evaluator, self.runtime.predict_batch
        chunks = arrays.ExampleColumns(unzip(examples)[0]).chunks(batch_size)
        by_chunk = (evaluator.predict_with(predict, chunk.x) for chunk in chunks)
        predictions = itertools.chain.from_iterable(by_chunk)
        kept = spill.materialize(progress.counted(predictions, "Evaluating", total=len(examples)))
        self.runtime.check_unchanged()
        return kept


def _by_length(
    predict: BatchPredictor, group: Sequence[Example], batch_size: int, count: Callable[[int], Any]
) -> list[Prediction]:
    """Rows of like length share a batch, since attention is padded."""
    order = sorted(range(len(group)), key=lambda place: group[place].size)
    by_place: dict[int, Prediction] = {}
    for start in range(0, len(order), batch_size):
        places = order[start : start + batch_size]
        x, _ = unzip([group[place] for place in places])
        by_place.update(zip(places, predict(x), strict=True))
        count(len(places))
    return [by_place[place] for place in range(len(group))]
