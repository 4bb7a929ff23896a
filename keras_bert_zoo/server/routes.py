"""The server's routes, and the handlers that belong to no protocol."""

import os
from collections.abc import Callable, Coroutine
from importlib import resources
from typing import Any, NamedTuple

import prometheus_client
from starlette.exceptions import HTTPException
from starlette.responses import Response

from keras_bert_zoo.errors import require
from keras_bert_zoo.server import (
    embeddings_api,
    hub_api,
    redaction_api,
    rerank_api,
    search_api,
    tf_serving_api,
)
from keras_bert_zoo.server.calls import Call
from keras_bert_zoo.server.monitoring import Monitoring

Handler = Callable[[Call], Coroutine[Any, Any, Any]]  # gives a response, or the content of one
_ANY_METHOD = "GET POST PUT PATCH DELETE OPTIONS"
_PAGE_FILES = {
    "index.html": "text/html",
    "page.css": "text/css",
    **dict.fromkeys(("page.js", "forms.js", "answers.js", "client.js"), "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class Route(NamedTuple):
    methods: str
    path: str
    name: str  # in the log and the metrics
    handler: Handler
    needs_key: bool = True
    checks_host: bool = True  # a probe asks by the machine's address
    has_body: bool = True  # if it is a POST


def _page_route(file_name: str, media_type: str) -> Route:
    content = resources.files(__package__).joinpath("page", file_name).read_bytes()

    async def send(call: Call) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)

    return Route("GET", f"/{file_name.removesuffix('index.html')}", "page", send, needs_key=False)


def _probe_route(path: str) -> Route:
    async def health(call: Call) -> dict[str, str]:
        if not all(model.current for model in call.models.values()):
            raise HTTPException(503, "The models are still loading.")
        return {"status": "ok"}

    # SageMaker's probe may be a POST.
    return Route("GET POST", path, "health", health, False, checks_host=False, has_body=False)


def _invocation_route(path: str) -> Route:
    return Route("POST", path, "invocations", tf_serving_api.invoke)


def _vertex_routes() -> list[Route]:
    """Vertex AI names its routes in a container's environment."""
    routes = []
    for name, route in (
        ("AIP_HEALTH_ROUTE", _probe_route),
        ("AIP_PREDICT_ROUTE", _invocation_route),
    ):
        if path := os.environ.get(name):
            require(path.startswith("/"), f"{name} is {path}, but a route begins with a slash.")
            routes.append(route(path))
    return routes


async def _unknown(call: Call) -> None:
    raise HTTPException(404, "There is no such route for this method. See the page at /.")


def all_routes(monitoring: Monitoring, index: search_api.ServedIndex | None) -> list[Route]:
    """The first that matches a request takes it."""

    async def metrics(call: Call) -> Response:
        text = prometheus_client.generate_latest(monitoring.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    return [
        *_vertex_routes(),
        Route(_ANY_METHOD, "/v1/models/{path:path}", "tf-serving", tf_serving_api.answer),
        Route("POST", "/v1/embeddings", "embeddings", embeddings_api.embeddings),
        Route("POST", "/v1/rerank", "rerank", rerank_api.rerank),
        Route("POST", "/v2/rerank", "rerank", rerank_api.rerank),
        Route("POST", "/v1/search", "search", index.search if index else search_api.refuse),
        Route("POST", "/v1/redact", "redact", redaction_api.redact),
        Route("POST", "/models/{name:path}", "hub", hub_api.answer),
        Route("GET", "/models/{name:path}", "models", hub_api.describe),
        Route("GET", "/models", "models", hub_api.describe_all),
        Route("GET", "/v1/models", "models", tf_serving_api.list_models),
        _probe_route("/health"),
        _probe_route("/ping"),
        _invocation_route("/invocations"),
        Route("GET", "/metrics", "metrics", metrics),
        Route("GET", "/monitoring/prometheus/metrics", "metrics", metrics),
        *(_page_route(*file) for file in _PAGE_FILES.items()),
        Route(_ANY_METHOD, "/{path:path}", "unknown", _unknown, has_body=False),
    ]
