"""`POST /models/NAME`, in the shapes that `huggingface_hub.InferenceClient` sends and reads."""

import re
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from pydantic import PositiveInt

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.server import embeddings_api
from keras_bert_zoo.server.calls import Call
from keras_bert_zoo.server.hub_classification import classify
from keras_bert_zoo.server.hub_requests import HubRequest, ranked
from keras_bert_zoo.server.json_bodies import Schema, parsed, texts_in, without_nulls
from keras_bert_zoo.server.models import ServedModel
from keras_bert_zoo.specs.entailment import SIGNATURE
from keras_bert_zoo.specs.outputs import OFF_TOPIC_THRESHOLD
from keras_bert_zoo.specs.settings import AnswerSettings, EmbedderSettings, MaskSettings, Settings

_MASK = re.compile(r"\[MASK\]|<mask>")
_MOST_FILLED = 50_000_000  # characters


class _Tagging(Schema):
    aggregation_strategy: Literal["simple", "first"] | None = None  # both give whole entities
    ignore_labels: list[Any] | None = None


class _Answering(Schema):
    top_k: Literal[1] | None = None
    max_answer_len: PositiveInt | None = None
    max_question_len: PositiveInt | None = None
    max_seq_len: PositiveInt | None = None


class _Choosing(Schema):
    candidate_labels: list[Any] | None = None  # as `zero_shot_classification` sends its choices
    multi_label: Literal[False] | None = None


class _Filling(Schema):
    top_k: PositiveInt | None = None


class _Embedding(Schema):
    normalize: bool | None = None
    prompt_name: embeddings_api.Role | None = None
    truncate: bool | None = None
    dimensions: PositiveInt | None = None
    encoding_format: Literal["float"] | None = None


async def _tag(request: HubRequest) -> Any:
    ignored = set(map(str, parsed(_Tagging, request.parameters).ignore_labels or ()))
    names = {
        "entity_group": "type",
        "word": "text",
        "start": "start",
        "end": "end",
        "score": "score",
    }
    return request.one_or_all(
        [
            [
                {theirs: entity[ours] for theirs, ours in names.items()}
                for entity in row["entities"]
                if entity["type"] not in ignored
            ]
            for row in await request.predictions("text")
        ]
    )


async def _answer(request: HubRequest) -> Any:
    limits, settings = (
        parsed(_Answering, request.parameters),
        request.version.settings(AnswerSettings),
    )
    for name, limit, own in (
        ("max_answer_len", limits.max_answer_len, settings.max_answer_length),
        ("max_question_len", limits.max_question_len, settings.max_query_length),
        ("max_seq_len", limits.max_seq_len, settings.max_seq_length),
    ):
        require((limit or own) >= own, f"{name} cannot be below the export's own, which is {own}.")
    rows = await request.predictions("question", "context")
    return request.one_or_all(
        [{n: r[n] for n in ("answer", "start", "end", "score")} for r in rows]
    )


async def _choose(request: HubRequest) -> Any:
    if choices := parsed(_Choosing, request.parameters).candidate_labels:
        require(isinstance(request.inputs, str), "With candidate_labels, inputs must be one text.")
        request = request._replace(inputs={"context": request.inputs, "choices": choices})
    x, most = request.columns("context", "choices"), request.version.settings(Settings).max_windows
    widest = max(map(len, x["choices"]))
    require(most is None or widest <= most, f"A row may have {most} choices. See --max_windows.")
    request.version.export.bounds.check_reply(widest * len(x["choices"]))  # before they are padded
    pairs = zip(x["choices"], await request.call.predict(request.version, x), strict=True)
    return request.one_or_all([ranked(choices, row["probabilities"]) for choices, row in pairs])


def _fillings(text: str, row: Prediction, count: int | None) -> list[Any]:
    """Returns the fillings of each mask, or of the only one.

    An export of an earlier release gives no ids.
    """
    all_ids = row.get("ids") or [[None] * len(tokens) for tokens in row["tokens"]]
    masks = zip(_MASK.finditer(text), row["tokens"], row["scores"], all_ids, strict=False)
    fillings = []
    for mask, tokens, scores, ids in masks:
        before, after = text[: mask.start()], text[mask.end() :]
        fillings.append(
            [
                {
                    "sequence": _joined(before, token) + after,
                    "token": id_,
                    "token_str": token,
                    "score": score,
                }
                for token, score, id_ in zip(tokens[:count], scores, ids, strict=False)
            ]
        )
    return fillings[0] if len(fillings) == 1 else fillings


def _joined(before: str, token: str) -> str:
    return before.rstrip() + token[2:] if token.startswith("##") else before + token


async def _fill(request: HubRequest) -> Any:
    count, most = (
        parsed(_Filling, request.parameters).top_k,
        request.version.settings(MaskSettings).top_k,
    )
    require((count or 0) <= most, f"top_k can be {most} at most. Export with a higher --top_k.")
    texts = texts_in(request.inputs, "inputs")
    rows = await request.predictions("text")
    # Each filling repeats its whole text.
    size = sum(len(t) * r["mask_count"] * (count or most) for t, r in zip(texts, rows, strict=True))
    require(size <= _MOST_FILLED, "The filled texts would be too long. Send the request in parts.")
    return request.one_or_all([_fillings(t, r, count) for t, r in zip(texts, rows, strict=True)])


async def _embed(request: HubRequest) -> Any:
    parameters, inputs = parsed(_Embedding, request.parameters), request.inputs
    is_compared = isinstance(inputs, dict) and inputs.keys() == {"source_sentence", "sentences"}
    if is_compared:
        source = texts_in([inputs["source_sentence"]], "source_sentence")
        inputs = source + texts_in(inputs["sentences"], "sentences")
    texts, role = texts_in(inputs, "inputs"), embeddings_api.ROLES[parameters.prompt_name]
    require(
        parameters.normalize is not False
        or not request.version.settings(EmbedderSettings).normalize,
        "This model always normalizes its vectors.",
    )
    outputs = await embeddings_api.embed(request.version, texts, role, parameters.dimensions)
    request.call.answer = outputs
    vectors, are_cut = outputs["embedding"], outputs["truncated"]
    require(
        parameters.truncate is not False or not are_cut.any(),
        "A text is longer than the model reads.",
    )
    vectors = (
        embeddings_api.unit_length(vectors) if parameters.normalize or is_compared else vectors
    )
    return (
        (vectors[1:] @ vectors[0]).tolist() if is_compared else request.one_or_all(vectors.tolist())
    )


_BY_TASK: dict[str | None, Callable[[HubRequest], Awaitable[Any]]] = {
    "text-classification": classify,
    "multi-label-classification": classify,
    "regression": classify,
    "token-classification": _tag,
    "question-answering": _answer,
    "multiple-choice": _choose,
    "fill-mask": _fill,
    "embedding": _embed,
}


async def answer(call: Call) -> Any:
    name, body = call.request.path_params["name"], call.fields
    version = call.model(name).version()
    if version.export.task_name not in _BY_TASK:
        raise InputError(f"{name} is not one of the tasks. Ask /v1/models/{name}:predict.")
    inputs, nested = body.pop("inputs", None), body.pop("parameters", {})
    require(isinstance(nested, dict), "parameters must be an object.")
    call.rows = len(inputs) if isinstance(inputs, list) else 1
    # The client puts an embedder's parameters beside the inputs.
    request = HubRequest(call, version, inputs, body | without_nulls(nested))
    return await _BY_TASK[version.export.task_name](request)


def _description(model: ServedModel) -> dict[str, Any]:
    version = model.version()
    return {
        "name": model.name,
        "version": version.number,
        "task": version.export.task_name,
        "precision": version.export.options.precision,
        "settings": version.export.description.get("settings"),
        "sample": version.sample,
        "takes_labels": SIGNATURE in version.export.signatures,
        "searches": model.searches,
        "off_topic_threshold": OFF_TOPIC_THRESHOLD,
    }


async def describe(call: Call) -> dict[str, Any]:
    return _description(call.model(call.request.path_params["name"]))


async def describe_all(call: Call) -> list[dict[str, Any]]:
    return list(map(_description, call.models.values()))
