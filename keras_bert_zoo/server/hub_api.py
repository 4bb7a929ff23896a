"""`POST /models/NAME`, in the shapes that `huggingface_hub.InferenceClient` sends and reads."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import PositiveInt

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.server import search_api
from keras_bert_zoo.server.calls import Call, Schema, parsed, texts_in
from keras_bert_zoo.server.models import ServedModel, Version
from keras_bert_zoo.serving import explanation
from keras_bert_zoo.serving.runtime import Columns, Request
from keras_bert_zoo.specs.entailment import SIGNATURE, Entailment, check_pairs

_MASK = re.compile(r"\[MASK\]|<mask>")
_MOST_FILLED = 50_000_000  # characters
_OF_THE_TEXT = ("off_topic", "words", "pair_words")
_FUNCTIONS = {"text-classification": "softmax", "multi-label-classification": "sigmoid"}


class _Asked(NamedTuple):
    version: Version
    inputs: Any
    parameters: Any

    def columns(self, *names: str) -> Columns:
        """Of one example or a list: texts, or objects with these names."""
        rows = self.inputs if isinstance(self.inputs, list) else [self.inputs]
        self.version.batcher.check_rows(len(rows))
        if names[0] == "text" and not (rows and isinstance(rows[0], dict)):
            return {"text": texts_in(rows, "inputs")}
        require(
            rows and all(isinstance(row, dict) and row.keys() == {*names} for row in rows),
            f"inputs must be an object with {' and '.join(names)}, or a list of such objects.",
        )
        return self.version.export.checked(rows)

    async def predictions(self, *names: str) -> list[Prediction]:
        return await self.version.predict(self.columns(*names))

    def one_or_all(self, answers: Sequence[Any]) -> Any:
        return answers if isinstance(self.inputs, list) else answers[0]


class _Classifying(Schema):
    top_k: PositiveInt | None = None
    function_to_apply: str | None = None
    explain: bool | None = None


class _ZeroShot(Schema):
    candidate_labels: list[Any]
    hypothesis_template: str | None = None
    multi_label: bool | None = None


class _Tagging(Schema):
    aggregation_strategy: Literal["simple", "first"] | None = None  # both give whole entities
    ignore_labels: list[Any] | None = None


class _Answering(Schema):
    top_k: Literal[1] | None = None


class _Choosing(Schema):
    candidate_labels: list[Any] | None = None  # as `zero_shot_classification` sends its choices
    multi_label: Literal[False] | None = None


class _Filling(Schema):
    top_k: PositiveInt | None = None


class _Embedding(Schema):
    normalize: bool | None = None
    prompt_name: search_api.Role | None = None
    truncate: bool | None = None
    dimensions: PositiveInt | None = None
    encoding_format: Literal["float"] | None = None


def _ranked(labels: Sequence[Any], scores: Sequence[float]) -> list[dict[str, Any]]:
    pairs = sorted(zip(labels, scores, strict=True), key=lambda pair: -pair[1])
    return [{"label": str(label), "score": float(score)} for label, score in pairs]


async def _classify(asked: _Asked) -> Any:
    if "candidate_labels" in asked.parameters:
        return await _classify_zero_shot(asked)
    how, export = parsed(_Classifying, asked.parameters), asked.version.export
    own = _FUNCTIONS.get(str(export.task_name)) or export.settings.score_activation
    own = "none" if own == "identity" else own
    require(how.function_to_apply in (None, own), f"This model's function_to_apply is {own}.")
    check_pairs(export.settings, x := asked.columns("text", "text_pair"))
    rows = await asked.version.predict(x)
    if how.explain:
        rows = await _explained(asked.version, x, rows)

    def labels_of(row: Prediction) -> list[dict[str, Any]]:
        """What is said of the text as a whole goes with its best label."""
        if export.task_name == "regression":
            best, *others = _ranked(["LABEL_0"], [row["score"]])
        else:
            best, *others = _ranked(export.settings.labels, row["probabilities"])[: how.top_k]
        return [best | {name: row[name] for name in _OF_THE_TEXT if name in row}, *others]

    return list(map(labels_of, rows))


async def _explained(version: Version, x: Columns, rows: Sequence[Prediction]) -> list[Prediction]:
    explained = []
    version.batcher.check_rows(len(rows) * explanation.MOST_VARIANTS)
    for example, row in zip(arrays.transpose(x), rows, strict=True):
        occlusion = explanation.Occlusion(example, version.export.settings)
        predictions = list[Prediction]()
        for variants in occlusion.batches():
            predictions += await version.predict(variants)
        explained.append(row | occlusion.outputs(row, predictions))
    return explained


async def _classify_zero_shot(asked: _Asked) -> Any:
    how, export = parsed(_ZeroShot, asked.parameters), asked.version.export
    require(
        SIGNATURE in export.inputs_by_signature,
        "candidate_labels need an NLI model, and this one has labels of its own.",
    )
    labels, texts = (
        texts_in(how.candidate_labels, "candidate_labels"),
        texts_in(asked.inputs, "inputs"),
    )
    asked.version.batcher.check_rows(len(texts) * len(labels))
    template = how.hypothesis_template or export.description["hypothesis_template"]
    require(template.count("{}") == 1, "hypothesis_template must have one {} for the label.")
    require(len(template) <= export.options.max_characters, "hypothesis_template is too long.")
    hypotheses = Entailment((), template).hypotheses(labels)
    pairs = {
        "text": [text for text in texts for _ in labels],
        "hypothesis": hypotheses * len(texts),
    }
    outputs = await asked.version.call(Request(SIGNATURE, pairs))
    entailed, contradicted = (
        outputs[n].reshape(len(texts), -1) for n in ("entailment", "contradiction")
    )
    is_multi_label = (
        export.task_name == "multi-label-classification"
        if how.multi_label is None
        else how.multi_label
    )
    if is_multi_label or len(labels) == 1:
        scores = np.exp(entailed - np.logaddexp(entailed, contradicted))
    else:
        scores = np.exp(entailed - np.logaddexp.reduce(entailed, axis=1, keepdims=True))
    return asked.one_or_all([_ranked(labels, row) for row in scores])


async def _tag(asked: _Asked) -> Any:
    ignored = set(map(str, parsed(_Tagging, asked.parameters).ignore_labels or ()))
    names = {
        "entity_group": "type",
        "word": "text",
        "start": "start",
        "end": "end",
        "score": "score",
    }
    return asked.one_or_all(
        [
            [
                {theirs: entity[ours] for theirs, ours in names.items()}
                for entity in row["entities"]
                if entity["type"] not in ignored
            ]
            for row in await asked.predictions("text")
        ]
    )


async def _answer(asked: _Asked) -> Any:
    parsed(_Answering, asked.parameters)
    rows = await asked.predictions("question", "context")
    return asked.one_or_all([{n: r[n] for n in ("answer", "start", "end", "score")} for r in rows])


async def _choose(asked: _Asked) -> Any:
    if choices := parsed(_Choosing, asked.parameters).candidate_labels:
        require(isinstance(asked.inputs, str), "With candidate_labels, inputs must be one text.")
        asked = asked._replace(inputs={"context": asked.inputs, "choices": choices})
    x, most = asked.columns("context", "choices"), asked.version.export.settings.max_windows
    require(
        max(map(len, x["choices"])) <= most, f"A row may have {most} choices. See --max_windows."
    )
    pairs = zip(x["choices"], await asked.version.predict(x), strict=True)
    return asked.one_or_all([_ranked(choices, row["probabilities"]) for choices, row in pairs])


def _fillings(text: str, row: Prediction, count: int | None) -> list[Any]:
    """For each mask, or for the only one. An export of an earlier release gives no ids."""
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


async def _fill(asked: _Asked) -> Any:
    count, most = parsed(_Filling, asked.parameters).top_k, asked.version.export.settings.top_k
    require((count or 0) <= most, f"top_k can be {most} at most. Export with a higher --top_k.")
    texts = texts_in(asked.inputs, "inputs")
    rows = await asked.predictions("text")
    # Each filling repeats its whole text.
    size = sum(len(t) * r["mask_count"] * (count or most) for t, r in zip(texts, rows, strict=True))
    require(size <= _MOST_FILLED, "The filled texts would be too long. Send the request in parts.")
    return asked.one_or_all([_fillings(t, r, count) for t, r in zip(texts, rows, strict=True)])


async def _embed(asked: _Asked) -> Any:
    how, inputs = parsed(_Embedding, asked.parameters), asked.inputs
    is_compared = isinstance(inputs, dict) and inputs.keys() == {"source_sentence", "sentences"}
    if is_compared:
        source = texts_in([inputs["source_sentence"]], "source_sentence")
        inputs = source + texts_in(inputs["sentences"], "sentences")
    texts, role = texts_in(inputs, "inputs"), search_api.ROLES[how.prompt_name]
    require(
        how.normalize is not False or not asked.version.export.settings.normalize,
        "This model always normalizes its vectors.",
    )
    outputs = await search_api.embed(asked.version, texts, role, how.dimensions)
    vectors, are_cut = outputs["embedding"], outputs["truncated"]
    require(
        how.truncate is not False or not are_cut.any(), "A text is longer than the model reads."
    )
    vectors = search_api.unit_length(vectors) if how.normalize or is_compared else vectors
    return (
        (vectors[1:] @ vectors[0]).tolist() if is_compared else asked.one_or_all(vectors.tolist())
    )


_BY_TASK: dict[str | None, Callable[[_Asked], Awaitable[Any]]] = {
    "text-classification": _classify,
    "multi-label-classification": _classify,
    "regression": _classify,
    "token-classification": _tag,
    "question-answering": _answer,
    "multiple-choice": _choose,
    "fill-mask": _fill,
    "embedding": _embed,
}


async def answer(call: Call) -> Any:
    name, body = call.request.path_params["name"], call.json()
    version = call.model(name).version()
    if version.export.task_name not in _BY_TASK:
        raise InputError(f"{name} is not one of the tasks. Ask /v1/models/{name}:predict.")
    inputs, nested = body.pop("inputs", None), body.pop("parameters", None) or {}
    require(isinstance(nested, dict), "parameters must be an object.")
    call.rows = len(inputs) if isinstance(inputs, list) else 1
    # The client puts an embedder's parameters beside the inputs.
    return await _BY_TASK[version.export.task_name](_Asked(version, inputs, body | nested))


def _description(model: ServedModel) -> dict[str, Any]:
    version = model.version()
    return {
        "name": model.name,
        "version": version.number,
        "task": version.export.task_name,
        "precision": version.export.options.precision,
        "settings": version.export.description.get("settings"),
        "sample": version.sample,
        "takes_labels": SIGNATURE in version.export.inputs_by_signature,
    }


async def describe(call: Call) -> dict[str, Any]:
    return _description(call.model(call.request.path_params["name"]))


async def describe_all(call: Call) -> list[dict[str, Any]]:
    return list(map(_description, call.models.values()))
