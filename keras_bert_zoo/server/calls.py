"""A request, as each protocol's handlers are given it."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import pydantic
import pydantic_core
from starlette.exceptions import HTTPException
from starlette.requests import Request

from keras_bert_zoo.errors import InputError, listing
from keras_bert_zoo.server.models import ServedModel, Version

_Body = TypeVar("_Body", bound=pydantic.BaseModel)


class Schema(pydantic.BaseModel):
    """A field that is not listed could not be obeyed, and so is refused."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True)


class Call:
    def __init__(self, request: Request, models: Mapping[str, ServedModel]) -> None:
        self.request, self.models = request, models
        self.body = bytearray()
        self.model_name, self.rows = "", 0  # for the log and the metrics

    def json(self) -> dict[str, Any]:
        try:
            content = pydantic_core.from_json(self.body, cache_strings="keys")
        except ValueError as error:
            raise InputError(f"The request is not valid JSON: {error}.") from None
        if not isinstance(content, dict):
            raise InputError("The request must be a JSON object.")
        return content

    def model(self, name: str) -> ServedModel:
        if name not in self.models:
            message = f"There is no model {name!r:.80}. This server has {listing(self.models)}."
            raise HTTPException(404, message)
        self.model_name = name
        return self.models[name]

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


def parsed(schema: type[_Body], content: Any) -> _Body:
    try:
        return schema.model_validate(content)
    except pydantic.ValidationError as error:
        first = error.errors(include_input=False)[0]
        field = str(first["loc"][0])[:80] if first["loc"] else "parameters"
        if first["type"] == "extra_forbidden":
            raise InputError(f"{field} is not supported.") from None
        raise InputError(f"{field}: {first['msg']}.") from None


def texts_in(value: Any, name: str) -> list[str]:
    """Checks a text or a list of them.

    pydantic would make an error for each of a million numbers.
    """
    texts = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{name} must be a text, or a list of one or more texts.")
    return texts
