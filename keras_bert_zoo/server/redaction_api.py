"""`POST /v1/redact`: texts with their entities and identifiers replaced by their types."""

import asyncio
from typing import Any

from keras_bert_zoo.prediction import redaction
from keras_bert_zoo.server.calls import Call
from keras_bert_zoo.server.json_bodies import Schema, parsed, texts_in
from keras_bert_zoo.server.models import Version


class _Redaction(Schema):
    input: Any
    model: str | None = None


def _tags(version: Version) -> bool:
    return version.export.task_name == "token-classification"


async def redact(call: Call) -> dict[str, Any]:
    body = parsed(_Redaction, call.fields)
    version, texts = call.version_for(body.model, "redaction", _tags), texts_in(body.input, "input")
    version.export.bounds.check_rows(len(texts))
    call.rows = len(texts)
    entities = [row["entities"] for row in await call.predict(version, redaction.inputs(texts))]
    # In a thread, since checking a text full of numbers would stall every other request.
    results = await asyncio.to_thread(list, map(redaction.redacted, texts, entities))
    return {"model": call.model_name, "results": results}
