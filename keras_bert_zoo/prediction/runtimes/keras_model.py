"""Runs a Keras model or an ensemble. No other runtime imports Keras."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any, cast

from keras_bert_zoo.backend import cpu_features, startup, strategies
from keras_bert_zoo.backend.placement import on_host_if
from keras_bert_zoo.backend.traced import AlwaysTraced
from keras_bert_zoo.errors import InputError, RefusedRows, require
from keras_bert_zoo.exporting.litert import graph
from keras_bert_zoo.exporting.litert.in_process import LiteRtSlices
from keras_bert_zoo.exporting.quantization import QuantizedWeights
from keras_bert_zoo.inference.ensemble import Ensemble
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.predictions import Features, Prediction
from keras_bert_zoo.inference.scoring import ScoringInference
from keras_bert_zoo.prediction.runtimes.base import Columns, Runtime
from keras_bert_zoo.specs.serving import ServingOptions
from keras_bert_zoo.specs.settings import Settings
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.registry import task_class
from keras_bert_zoo.tasks.task import Task


class KerasRuntime(Runtime):
    def __init__(
        self, model: Task | Ensemble, precision: str | None = None, engine: str = "auto"
    ) -> None:
        require(
            isinstance(model, Task | Ensemble),
            f"a Predictor takes a task's model, a path or a URL, and not a {type(model).__name__}. "
            "Export a model of your own first.",
        )
        self._model = model
        self._lead = cast(Task, model.members[0] if isinstance(model, Ensemble) else model)
        self._lead.warn_if_untrained()
        self.name, self.task_name = type(self._lead).__name__, self._lead.task_name
        self.private_outputs = self._lead.private_outputs
        self.precision = precision or "float32"
        members = model.inference.members
        self.engine = _engine_for(members, self.precision, engine)
        is_packed = startup.are_weights_frozen() and strategies.has_only_cpus()
        self._as_served = None
        if self.engine == "litert":
            self._as_served = _as_served(model.inference, [LiteRtSlices(members, self.precision)])
        elif self.precision != "float32" or is_packed:
            self._as_served = _as_served(model.inference, _quantized(members, self.precision))

    @classmethod
    def load(
        cls,
        sources: Sequence[str | os.PathLike[str]],
        task: str | None,
        revision: str | None,
        precision: str | None,
        engine: str,
        **overrides: Any,
    ) -> "KerasRuntime":
        members = [loading.load_trained(source, task, revision, **overrides) for source in sources]
        return cls(Ensemble(members), precision, engine)

    @property
    def settings(self) -> Settings:
        return self._lead.settings

    @property
    def inference(self) -> ScoringInference:
        return self._as_served or self._model.inference

    def checked(self, columns: Columns) -> Columns:
        return self._lead.checked_examples(columns).x

    def predict_batch(self, x: Columns) -> list[Prediction]:
        try:
            return self.inference.predict_batch(x, needs_off_topic=True)
        except InputError as error:
            raise RefusedRows(str(error)) from None


def _engine_for(members: Sequence[Any], precision: str, wanted: str) -> str:
    """In float32, converting takes longer than most jobs would save."""
    reason = next(filter(None, (graph.why_not(member, precision) for member in members)), None)
    require(not reason or wanted != "litert", f"{reason}.")
    if wanted != "auto":
        return wanted
    return "litert" if precision == "int8" and not reason else "tensorflow"


def _quantized(members: Sequence[Any], precision: str) -> list[QuantizedWeights]:
    cpu_features.check(precision, max(member.encoder.config.hidden_size for member in members))
    with on_host_if(precision == "int8"):
        return [QuantizedWeights(m, precision, ServingOptions.slice_tokens) for m in members]


def _as_served(
    inference: ScoringInference, stand_ins: Sequence[QuantizedWeights | LiteRtSlices]
) -> ScoringInference:
    """Returns inference with an export's kernels, but without its limits, and with logits."""
    served, is_litert = type(inference)(inference.members), isinstance(stand_ins[0], LiteRtSlices)

    def respond(features: Features) -> Any:
        with on_host_if(is_litert), contextlib.ExitStack() as entered:
            for stand_in in stand_ins:
                entered.enter_context(stand_in.tracing())
            return served.respond(features, ServingOptions.slice_tokens)

    served.traced = served.on_one_device = AlwaysTraced(respond)
    return served


def evaluator_for(task: str, settings: Settings) -> Evaluator:
    return task_class(task).evaluator_class(settings)
