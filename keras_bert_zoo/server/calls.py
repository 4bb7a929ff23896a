"""A request, as each protocol's handlers are given it."""

from collections.abc import Callable, Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest

from keras_bert_zoo.errors import InputError, listing
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.prediction.runtimes.base import Columns
from keras_bert_zoo.server.batching import Arrays
from keras_bert_zoo.server.models import ServedModel, Version


class Call:
    def __init__(self, request: HttpRequest, models: Mapping[str, ServedModel]) -> None:
        self.request, self.models = request, models
        self.fields: dict[str, Any] = {}  # of the body
        # For the log, the metrics and the reply's headers.
        self.model_name, self.rows = "", 0
        self.answer: Arrays = {}  # the outputs that the client asked for, and no others

    def model(self, name: str) -> ServedModel:
        """Finds a model by its name, or by what --model was given."""
        by_source = (model for model in self.models.values() if model.source == name)
        if not (model := self.models.get(name) or next(by_source, None)):
            message = f"There is no model {name!r:.80}. This server has {listing(self.models)}."
            raise HTTPException(404, message)
        self.model_name = model.name
        return model

    def version_for(
        self, name: str | None, purpose: str, suits: Callable[[Version], Any]
    ) -> Version:
        """Returns the version of the named model, or else of the only one that suits."""
        if name is None:
            suited = [model.name for model in self.models.values() if suits(model.version())]
            if len(suited) != 1:
                raise InputError(
                    f"Give model. The models for {purpose}: {listing(suited) or 'none'}."
                )
            (name,) = suited
        if not suits(version := self.model(name).version()):
            raise InputError(
                f"{name} is {version.export.task_name}, and not a model for {purpose}."
            )
        return version

    async def predict(self, version: Version, x: Columns) -> list[Prediction]:
        """Returns the rows of `Version.predict`, and notes them as this call's answer."""
        request = version.export.request_for(x)
        self.answer = await version.call(request)
        return version.export.predictions_in(request, self.answer)

    @property
    def truncated_rows(self) -> int | None:
        return int(self.answer["truncated"].sum()) if "truncated" in self.answer else None
