"""Queries a Keras model or an ensemble. No other runtime imports Keras."""

import os
from collections.abc import Sequence
from typing import Any, cast

from keras_bert_zoo.errors import require
from keras_bert_zoo.inference.ensemble import Ensemble
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.serving.runtime import Columns, Runtime
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.task import Task


class ModelRuntime(Runtime):
    def __init__(self, model: Task | Ensemble) -> None:
        require(
            isinstance(model, Task | Ensemble),
            f"a Predictor takes a task's model, a path or a URL, and not a {type(model).__name__}. "
            "Export a model of your own first.",
        )
        self.model = model
        self._lead = cast(Task, model.members[0] if isinstance(model, Ensemble) else model)
        self.name, self.task_name = type(self._lead).__name__, self._lead.task_name
        self.private_outputs = self._lead.private_outputs

    @classmethod
    def load(
        cls,
        sources: Sequence[str | os.PathLike[str]],
        task: str | None,
        revision: str | None,
        **overrides: Any,
    ) -> "ModelRuntime":
        members = [loading.load_trained(source, task, revision, **overrides) for source in sources]
        return cls(Ensemble(members))

    @property
    def settings(self) -> Any:
        return self._lead.settings

    def checked(self, x: Any) -> Columns:
        return self._lead.checked_examples(x).x

    def predict_batch(self, x: Columns) -> list[Prediction]:
        return self.model.inference.predict_batch(x)


def evaluator_for(task: str, settings: Any) -> Evaluator:
    return loading.task_class(task).evaluator_class(settings)
