"""OpenAI's route for embeddings."""

import base64
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import PositiveInt

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.metrics.ranking import unit_length
from keras_bert_zoo.prediction.runtimes.base import Request
from keras_bert_zoo.server.batching import Arrays
from keras_bert_zoo.server.calls import Call
from keras_bert_zoo.server.json_bodies import Schema, parsed, texts_in
from keras_bert_zoo.server.models import Version
from keras_bert_zoo.specs.settings import EmbedderSettings

ROLES = {None: "text", "query": "query", "passage": "passage", "document": "passage"}
Role = Literal["query", "passage", "document"]


class _Embeddings(Schema):
    input: Any
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: PositiveInt | None = None
    input_type: Role | None = None  # chooses the model's prompt
    user: str | None = None  # which asks for nothing


def embeds(version: Version) -> bool:
    return version.export.task_name == "embedding"


async def embed(
    version: Version, texts: Sequence[str], role: str = "text", dimensions: int | None = None
) -> Arrays:
    """The export's outputs, with the vectors cut as --dimensions would cut them."""
    version.export.bounds.check_rows(len(texts))
    outputs = await version.call(version.export.request_for({role: list(texts)}))
    if not dimensions:
        return outputs
    width, settings = outputs["embedding"].shape[1], version.settings(EmbedderSettings)
    require(dimensions <= width, f"dimensions is {dimensions}, but the vectors have {width}.")
    return outputs | {
        "embedding": settings.shortened(outputs["embedding"], unit_length, dimensions)
    }


async def embeddings(call: Call) -> dict[str, Any]:
    request = parsed(_Embeddings, call.fields)
    version = call.version_for(request.model, "embeddings", embeds)
    if (
        isinstance(request.input, list)
        and request.input
        and isinstance(request.input[0], int | list)
    ):
        raise InputError(
            "input has token ids, which are another model's. Send texts: in LangChain, give "
            "OpenAIEmbeddings check_embedding_ctx_length=False."
        )
    texts = texts_in(request.input, "input")
    call.rows = len(texts)
    outputs = await embed(version, texts, ROLES[request.input_type], request.dimensions)
    call.answer = outputs
    vectors, are_cut = outputs["embedding"], outputs["truncated"]
    lengths = outputs.get("token_count")
    if lengths is None:  # as in an export of an earlier release
        lengths = (await version.call(Request("tokenize", {"text": texts})))["lengths"]
    if request.encoding_format == "base64":
        encoded = [base64.b64encode(vector.astype("<f4").tobytes()).decode() for vector in vectors]
    else:
        encoded = vectors.tolist()
    return {
        "object": "list",
        "model": call.model_name,
        "data": [
            {"object": "embedding", "index": index, "embedding": vector, "truncated": is_cut}
            for index, (vector, is_cut) in enumerate(zip(encoded, are_cut.tolist(), strict=True))
        ],
        "usage": dict.fromkeys(("prompt_tokens", "total_tokens"), int(lengths.sum())),
    }
