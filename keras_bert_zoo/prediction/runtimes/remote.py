"""Queries an export that TF-Serving or `bert-zoo serve` has loaded, by their REST API."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import requests
from urllib3.util import Retry

from keras_bert_zoo.backend.values import encodable
from keras_bert_zoo.errors import InputError, RefusedRows, listing, require
from keras_bert_zoo.formats.interfaces import ArraySpec
from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.prediction.runtimes.base import Request, SignatureRuntime
from keras_bert_zoo.specs.request_bounds import refusal_in
from keras_bert_zoo.specs.serving import DESCRIPTION_SIGNATURE
from keras_bert_zoo.specs.tasks import task_with
from keras_bert_zoo.specs.versions import check_format_version

_URL = re.compile(
    r"(?P<server>.*?)"
    r"(?:/v1/models/(?P<model>[^:/]+)(?P<choice>/(?:versions|labels)/[^:/]+)?(?::predict)?)?/?"
)
_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 10, 3600
# For two minutes in all, in which a server can restart.
_RETRIES = Retry(
    16,
    other=0,  # such as a wrong certificate
    status_forcelist=(429, 502, 503, 504),
    allowed_methods=None,
    backoff_factor=0.5,
    backoff_max=10,
    raise_on_status=False,
)
_FIRST_RETRIES = _RETRIES.new(connect=3)  # a server that has never answered is likely a wrong URL
_HOW_TO_GO_ON = (
    "Answers from two models are never mixed. To continue with the earlier one, give its folder "
    "as --model. To start anew with the server's, run the command again, with "
    "--overwrite_output_dir if it writes parts."
)


class RemoteRuntime(SignatureRuntime):
    """Follows the server from version to version, until `pin` is called."""

    def __init__(self, url: str, api_key: str | None) -> None:
        self.name, self._http, self._is_pinned = url, requests.Session(), False
        adapter = requests.adapters.HTTPAdapter(max_retries=_FIRST_RETRIES)
        for scheme in ("http://", "https://"):
            self._http.mount(scheme, adapter)
        if api_key:
            self._http.headers["Authorization"] = f"Bearer {api_key}"
        parts: Any = _URL.fullmatch(url)
        server, model = parts["server"], parts["model"] or self._only_model(parts["server"])
        self._model_url = f"{server}/v1/models/{model}"
        self._url = self._model_url + (parts["choice"] or "")
        metadata = self._ask(f"{self._url}/metadata")
        adapter.max_retries = _RETRIES
        self.version_number = int(metadata["model_spec"]["version"])
        self._signatures = metadata["metadata"]["signature_def"]["signature_def"]
        if DESCRIPTION_SIGNATURE in self._signatures:
            description = self._description()
            self.precision, self.fingerprint = description["precision"], description["fingerprint"]
        elif (reply := self._send(f"{server}/models/{model}")).ok:  # from `bert-zoo serve`
            description = reply.json()
        else:
            description = {"task": task_with(self._signatures["serving_default"]["outputs"])}
        super().__init__(description)

    def metadata(self) -> Mapping[str, Any]:
        return {
            name: value for name, value in self._signatures.items() if not name.startswith("__")
        }

    def _only_model(self, server: str) -> str:
        listed = self._send(f"{server}/v1/models")
        require(listed.status_code != 401, f"{self.name}: {_error_in(listed)}")
        names = listed.json().get("models", []) if listed.ok else []
        known = f" It has {listing(names)}." if names else ""
        require(
            len(names) == 1, f"{self.name}: name a model, as in {server}/v1/models/NAME.{known}"
        )
        return names[0]

    def _description(self) -> dict[str, Any]:
        body = {"signature_name": DESCRIPTION_SIGNATURE, "inputs": {"text": [""]}}
        outputs = self._ask(f"{self._url_of(self.version_number)}:predict", body)["outputs"]
        description = json.loads(outputs["description"][0])
        check_format_version(description, self.name)
        return description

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
            cause = _error_in(reply)
            raise RefusedRows(refusal_in(cause) or cause)
        if self._is_pinned and reply.status_code == 404:
            raise InputError(
                f"{self.name}: version {self.version_number} is no longer served. {_HOW_TO_GO_ON}"
            )
        if not reply.ok or "json" not in reply.headers.get("Content-Type", ""):
            raise InputError(f"{self.name}: {_error_in(reply)}")
        return reply.json()

    # Staying with one version.

    def _url_of(self, version: int | None) -> str:
        return f"{self._model_url}/versions/{version}"

    def pinned(self, preferred: int | None = None) -> str:
        """Returns one version's URL: the preferred one's if that is served, or else this one's."""
        is_open = preferred is not None and "/versions/" not in self._url
        if is_open and self._send(f"{self._url_of(preferred)}/metadata").ok:
            return self._url_of(preferred)
        return self._url_of(self.version_number)

    def pin(self) -> None:
        self._url, self._is_pinned = self.pinned(), True

    def check_unchanged(self) -> None:
        """A server that restarts may have another model under the same version."""
        if self.fingerprint and self._description()["fingerprint"] != self.fingerprint:
            raise InputError(
                f"{self.name}: version {self.version_number} has been replaced. {_HOW_TO_GO_ON}"
            )

    def call(self, request: Request, lane: int = 0) -> Outputs:
        body = {"signature_name": request.signature, "inputs": encodable(request.inputs)}
        outputs = self._ask(f"{self._url}:predict", body)["outputs"]
        specs = self._signatures[request.signature]["outputs"]
        return {n: np.array(outputs[n], ArraySpec.of(specs[n]).dtype) for n in sorted(outputs)}


def _error_in(reply: requests.Response) -> str:
    try:
        return f"status {reply.status_code}: {reply.json()['error']:.500}"
    except (ValueError, KeyError, TypeError):
        return f"status {reply.status_code}, and no reply of a model server. Check the URL."
