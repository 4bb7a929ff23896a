"""TF-Serving's REST API: predict in both forms, classify, regress, status and metadata.

Vertex AI and SageMaker send its predict requests to routes of their own.
"""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.formats.interfaces import ArraySpec
from keras_bert_zoo.formats.tf_examples import Features
from keras_bert_zoo.prediction.runtimes.base import Request
from keras_bert_zoo.server import example_requests
from keras_bert_zoo.server.calls import Call
from keras_bert_zoo.server.json_bodies import Schema, parsed, without_nulls
from keras_bert_zoo.server.models import ServedModel, Version
from keras_bert_zoo.specs.request_bounds import MALFORMED
from keras_bert_zoo.specs.serving import (
    CLASSIFICATION,
    DESCRIPTION_SIGNATURE,
    EXAMPLES,
    REGRESSION,
    method_signature,
)
from keras_bert_zoo.specs.settings import Settings

_PATH = re.compile(
    r"(?P<name>[^:]+?)(?:/versions/(?P<number>[0-9]{1,18})|/labels/(?P<label>\w+))?"
    r"(?P<action>:predict|:classify|:regress|/metadata|)"
)
_METHODS = {":classify": CLASSIFICATION, ":regress": REGRESSION}
# By the kind of a NumPy dtype.
_JSON_TYPES: dict[str, set[type]] = {"O": {str, bytes}, "b": {bool}, "f": {int, float}}
_decoded = np.frompyfunc(lambda text: text.decode(errors="replace"), 1, 1)


class _Invocation(Schema):
    model: str | None = None
    signature_name: str | None = None


def _as_openai_lists(model: ServedModel) -> dict[str, Any]:
    created = model.current.loaded_at if model.current else 0
    return {"id": model.name, "object": "model", "created": created, "owned_by": "bert-zoo"}


async def list_models(call: Call) -> dict[str, Any]:
    """Lists the models in both KServe's and OpenAI's form."""
    entries = list(map(_as_openai_lists, call.models.values()))
    return {"models": list(call.models), "object": "list", "data": entries}


async def answer(call: Call) -> dict[str, Any]:
    path = _PATH.fullmatch(call.request.path_params["path"])
    if not path or call.request.method != ("POST" if path["action"][:1] == ":" else "GET"):
        raise InputError(
            "Malformed request. There are POST /v1/models/NAME:predict, :classify and :regress, "
            "GET /v1/models/NAME and GET /v1/models/NAME/metadata, with /versions/N after the name "
            "if you like."
        )
    model, number = call.model(path["name"]), int(path["number"]) if path["number"] else None
    require(not path["label"], "This server has no version labels. Ask for /versions/N.")
    if not path["action"]:
        return _status(model, number)
    version = model.version()
    if number not in (None, version.number):
        raise HTTPException(
            404, f"Version {version.number} of {model.name} is served, and no other."
        )
    if path["action"] == "/metadata":
        return _metadata(model.name, version)
    if path["action"] in _METHODS:
        return await _classify_or_regress(call, version, path["action"])
    return await _predict(call, version)


async def invoke(call: Call) -> dict[str, Any]:
    """Predicts on a route that names no model. Vertex AI passes on only `parameters` for that."""
    parameters = call.fields.pop("parameters", {})
    require(isinstance(parameters, dict), "parameters must be an object.")
    chosen = parsed(_Invocation, without_nulls(parameters))
    call.fields.setdefault("signature_name", chosen.signature_name or "")
    return await _predict(call, call.version_for(chosen.model, "parameters.model", bool))


def _status(model: ServedModel, wanted: int | None) -> dict[str, Any]:
    states = {n: ("END", "UNKNOWN", failure.cause) for n, failure in model.failures.items()}
    version = model.version()
    states[version.number] = ("AVAILABLE", "OK", "")
    listed = [
        {"version": str(n), "state": state, "status": {"error_code": code, "error_message": cause}}
        for n, (state, code, cause) in sorted(states.items(), reverse=True)
        if wanted in (None, n)
    ]
    if not listed:
        raise HTTPException(404, f"There is no version {wanted} of {model.name}.")
    # KServe's and OpenAI's clients ask the same route.
    for_kserve = {"name": model.name, "ready": wanted in (None, version.number)}
    return {"model_version_status": listed} | for_kserve | _as_openai_lists(model)


def _metadata(name: str, version: Version) -> dict[str, Any]:
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version.number)},
        "metadata": {"signature_def": {"signature_def": version.export.metadata()}},
    }


async def _predict(call: Call, version: Version) -> dict[str, Any]:
    body, offered = call.fields, version.export.signatures
    signature = body.get("signature_name", "")
    signature = "serving_default" if signature == "" else signature
    if not isinstance(signature, str) or signature not in offered:
        raise InputError(f"signature_name must be one of {listing(sorted(offered))}.")
    require(("instances" in body) != ("inputs" in body), "Give either instances or inputs.")
    specs, is_by_row = offered[signature], "instances" in body
    names, rows = sorted(specs), body["instances" if is_by_row else "inputs"]
    columns = rows.values() if isinstance(rows, dict) else [rows]
    version.export.bounds.check_rows(
        max((len(c) for c in columns if isinstance(c, list)), default=0)
    )
    by_name = _of_rows(rows, names) if is_by_row else _of_columns(rows, names)
    inputs = {name: _array(name, by_name[name], specs[name]) for name in names}
    call.rows = len(inputs[names[0]])
    request = Request(signature, inputs)
    if signature == EXAMPLES and version.export.task_name:
        request = _request_for(example_requests.parsed(inputs[EXAMPLES].tolist()), version)
    outputs = await version.call(request)
    call.answer = {} if signature in ("tokenize", DESCRIPTION_SIGNATURE) else outputs
    lists = {n: (_decoded(v) if v.dtype == object else v).tolist() for n, v in outputs.items()}
    return {"predictions": arrays.transpose(lists)} if is_by_row else {"outputs": lists}


async def _classify_or_regress(call: Call, version: Version, action: str) -> dict[str, Any]:
    """TF-Serving needs the signature's name. A model has only one, so here it may be left out."""
    body, export, signature = call.fields, version.export, _METHODS[action]
    require(
        method_signature(export.task_name) == signature,
        f"{call.model_name} is {export.task_name or 'not one of the tasks'}, so use :predict.",
    )
    require(
        body.get("signature_name", "") in ("", signature), f"signature_name must be {signature}."
    )
    examples = body.get("examples")
    call.rows = len(examples) if isinstance(examples, list) else 0
    export.bounds.check_rows(call.rows)
    request = _request_for(example_requests.of_json(examples, body.get("context", {})), version)
    call.answer = outputs = await version.call(request)
    if signature == REGRESSION:
        return {"results": outputs["score"].tolist()}
    labels = list(map(str, version.settings(Settings).labels))
    rows = outputs["probabilities"].tolist()
    return {"results": [list(zip(labels, scores, strict=True)) for scores in rows]}


def _request_for(examples: Sequence[Features], version: Version) -> Request:
    specs = version.export.signatures["serving_default"]
    x = example_requests.columns(examples, version.export)
    return Request("serving_default", {n: _array(n, x[n], spec) for n, spec in specs.items()})


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() != {"b64"}


def _of_rows(instances: Any, names: list[str]) -> Mapping[str, Any]:
    require(isinstance(instances, list) and instances, "instances must be a list of one or more.")
    if len(names) == 1 and not _is_named(instances[0]):
        return {names[0]: instances}
    for number, row in enumerate(instances):
        if not _is_named(row) or sorted(row) != names:
            raise InputError(f"Instance {number} must have {listing(names)}, and nothing else.")
    return {name: [row[name] for row in instances] for name in names}


def _of_columns(inputs: Any, names: list[str]) -> Mapping[str, Any]:
    columns = inputs if _is_named(inputs) else {names[0]: inputs}
    require(columns.keys() >= set(names), f"inputs must be an object with {listing(names)}.")
    return columns


def _array(name: str, value: Any, spec: ArraySpec) -> np.ndarray:
    rank, dtype = len(spec.shape), spec.dtype
    type_name = "string" if dtype.kind == "O" else dtype.name
    form = f"{MALFORMED} {name} must be a list{' of equally long lists' * (rank - 1)}"
    shape, values = [], [value]
    for size in spec.shape:
        sizes = {len(item) if isinstance(item, list) else -1 for item in values} or {max(size, 0)}
        require(len(sizes) == 1 and -1 not in sizes, f"{form}, with an entry for each row.")
        shape.append(sizes.pop())
        require(size in (-1, shape[-1]), f"{form}, of {size} values each.")
        values = arrays.flatten(values)
    if dtype.kind == "O":
        values = [_from_base64(name, item) if isinstance(item, dict) else item for item in values]
    is_right = set(map(type, values)) <= _JSON_TYPES.get(dtype.kind, {int})
    require(is_right, f"{form} of {type_name} values.")
    try:
        return np.array(values, dtype).reshape(shape)
    except OverflowError:
        raise InputError(f"{MALFORMED} {name} has a number that is no {type_name}.") from None


def _from_base64(name: str, item: dict[str, Any]) -> bytes:
    try:
        return base64.b64decode(item["b64"], validate=True)
    except (KeyError, TypeError, ValueError):
        raise InputError(f'{MALFORMED} {name} has an object that is no {{"b64": ...}}.') from None
