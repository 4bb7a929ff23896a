"""Queries an export that TF-Serving or `bert-zoo serve` has loaded, by their REST API."""

import re
from typing import Any

import numpy as np
import requests
from urllib3.util import Retry

from keras_bert_zoo.errors import InputError, RefusedRows, listing, require
from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.serving.runtime import Request, SignatureRuntime

_URL = re.compile(r"(?P<server>.*?)(?:/v1/models/(?P<model>[^:]+?)(?::predict)?)?/?")
# TF-Serving does not say what a model's task is. The first of these outputs that it has tells.
_TASK_BY_OUTPUT = {
    "label": "text-classification",
    "label_count": "multi-label-classification",
    "entity_count": "token-classification",
    "no_answer_score": "question-answering",
    "choice": "multiple-choice",
    "mask_count": "fill-mask",
    "embedding": "embedding",
    "score": "regression",
}
_TYPES = {"DT_FLOAT": np.float32, "DT_STRING": object}
_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 10, 3600
_WHEN_BUSY = Retry(
    6,
    connect=0,
    status_forcelist=(429, 503),
    allowed_methods=None,
    backoff_factor=0.5,
    raise_on_status=False,
)


class RemoteExport(SignatureRuntime):
    def __init__(self, url: str, api_key: str | None) -> None:
        self.name, self._http = url, requests.Session()
        self._http.mount(
            url[: url.index("//")], requests.adapters.HTTPAdapter(max_retries=_WHEN_BUSY)
        )
        if api_key:
            self._http.headers["Authorization"] = f"Bearer {api_key}"
        server, model = _URL.fullmatch(url).group("server", "model")  # type: ignore[union-attr]
        model = model or self._only_model(server)
        self._url = f"{server}/v1/models/{model}"
        metadata = self._ask(f"{self._url}/metadata")
        self._version = metadata["model_spec"]["version"]
        self._signatures = metadata["metadata"]["signature_def"]["signature_def"]
        self.inputs_by_signature = {
            name: tuple(signature["inputs"])
            for name, signature in self._signatures.items()
            if not name.startswith("__")
        }
        described = self._send(f"{server}/models/{model.partition('/')[0]}")  # if it is ours
        if described.ok:
            self.describe(described.json()["task"], described.json()["settings"])
        else:
            outputs = self._signatures["serving_default"]["outputs"]
            self.describe(next((t for n, t in _TASK_BY_OUTPUT.items() if n in outputs), None), None)

    def _only_model(self, server: str) -> str:
        listed = self._send(f"{server}/v1/models")
        require(listed.status_code != 401, f"{self.name}: {_error_in(listed)}")
        names = listed.json().get("models", []) if listed.ok else []
        known = f" It has {listing(names)}." if names else ""
        require(
            len(names) == 1, f"{self.name}: name a model, as in {server}/v1/models/NAME.{known}"
        )
        return names[0]

    def _send(self, url: str, body: Any = None) -> requests.Response:
        method, seconds = (
            "GET" if body is None else "POST",
            (_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER),
        )
        try:
            return self._http.request(method, url, json=body, timeout=seconds)
        except requests.RequestException as error:
            cause = f"the server does not answer ({type(error).__name__})"
            raise InputError(f"{self.name}: {cause}. Check that it is running.") from error

    def _ask(self, url: str, body: Any = None) -> Any:
        reply = self._send(url, body)
        if body is not None and reply.status_code in (400, 413):
            raise RefusedRows(f"{self.name}: {_error_in(reply)}")
        if not reply.ok or "json" not in reply.headers.get("Content-Type", ""):
            raise InputError(f"{self.name}: {_error_in(reply)}")
        return reply.json()

    def pinned(self) -> str:
        """A URL that stays this version, whichever others appear."""
        return f"{self._url.partition('/versions/')[0]}/versions/{self._version}"

    def call(self, request: Request) -> Outputs:
        body = {"signature_name": request.signature, "inputs": _as_utf8(request.inputs)}
        outputs = self._ask(f"{self._url}:predict", body)["outputs"]
        specs = self._signatures[request.signature]["outputs"]
        return {n: np.array(outputs[n], _TYPES.get(specs[n]["dtype"])) for n in sorted(outputs)}


def _error_in(reply: requests.Response) -> str:
    try:
        return f"status {reply.status_code}: {reply.json()['error']:.500}"
    except (ValueError, KeyError, TypeError):
        return f"status {reply.status_code}, and no reply of a model server. Check the URL."


def _as_utf8(value: Any) -> Any:
    """A lone surrogate becomes one "?", as for a model here. The servers refuse its escape."""
    if isinstance(value, dict):
        return {name: _as_utf8(column) for name, column in value.items()}
    if isinstance(value, list):
        return list(map(_as_utf8, value))
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
