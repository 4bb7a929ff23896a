"""The routes, and what every request goes through on the way to its handler and back."""

import time
import traceback
from collections.abc import Callable, Coroutine, Mapping
from importlib import resources
from typing import Any

import prometheus_client
import pydantic_core
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router

from keras_bert_zoo.errors import InputError, log
from keras_bert_zoo.server import hub_api, redaction_api, search_api, tf_serving_api
from keras_bert_zoo.server.access import Access
from keras_bert_zoo.server.admission import Admission, unless_client_leaves
from keras_bert_zoo.server.calls import Call
from keras_bert_zoo.server.models import ServedModel
from keras_bert_zoo.server.monitoring import Monitoring
from keras_bert_zoo.specs.commands import ServeOptions

Handler = Callable[[Call], Coroutine[Any, Any, Any]]  # gives a response, or the content of one
_ANY_METHOD = "GET POST PUT PATCH DELETE OPTIONS"
_CLIENT_LEFT = 499  # as nginx logs it
_WITHOUT_KEY = ("page", "health")
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def _json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    body = pydantic_core.to_json(content, inf_nan_mode="null")
    return Response(body, status, headers, "application/json")


def _page_file(name: str, media_type: str) -> Handler:
    content = resources.files(__package__).joinpath("page", name).read_bytes()

    async def send(call: Call) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)

    return send


async def _health(call: Call) -> dict[str, str]:
    if not all(model.current for model in call.models.values()):
        raise HTTPException(503, "The models are still loading.")
    return {"status": "ok"}


async def _unknown(call: Call) -> None:
    raise HTTPException(404, "There is no such route for this method. See the page at /.")


def make_app(
    models: Mapping[str, ServedModel], access: Access, monitoring: Monitoring, options: ServeOptions
) -> Router:
    admission = Admission(options.max_queue, options.max_body_bytes)
    monitoring.queue.set_function(lambda: admission.requests)

    async def metrics(call: Call) -> Response:
        text = prometheus_client.generate_latest(monitoring.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def respond(name: str, handler: Handler, call: Call) -> Response:
        request = call.request
        access.check_origin(request.headers)
        if name not in _WITHOUT_KEY:
            access.check_key(request.headers)
        if request.method == "POST":
            async with admission.body_of(request) as call.body:
                reply = await unless_client_leaves(request, handler(call))
        else:
            reply = await handler(call)
        return reply if isinstance(reply, Response) else _json(reply)

    def route(methods: str, path: str, name: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            began, call = time.perf_counter(), Call(request, models)
            try:
                response = await respond(name, handler, call)
            except Exception as error:
                response = _response_to(error, name)
            seconds = time.perf_counter() - began
            monitoring.record(name, call.model_name, call.rows, response.status_code, seconds)
            return response

        return Route(path, endpoint, methods=methods.split())

    routes = [
        route(_ANY_METHOD, "/v1/models/{path:path}", "tf-serving", tf_serving_api.answer),
        route("POST", "/v1/embeddings", "embeddings", search_api.embeddings),
        route("POST", "/v1/rerank", "rerank", search_api.rerank),
        route("POST", "/v2/rerank", "rerank", search_api.rerank),
        route("POST", "/v1/redact", "redact", redaction_api.redact),
        route("POST", "/models/{name}", "hub", hub_api.answer),
        route("GET", "/models/{name}", "models", hub_api.describe),
        route("GET", "/models", "models", hub_api.describe_all),
        route("GET", "/v1/models", "models", tf_serving_api.list_models),
        route("GET", "/health", "health", _health),
        route("GET", "/metrics", "metrics", metrics),
        route("GET", "/monitoring/prometheus/metrics", "metrics", metrics),
        route("GET", "/", "page", _page_file("index.html", "text/html")),
        route("GET", "/page.css", "page", _page_file("page.css", "text/css")),
        route("GET", "/page.js", "page", _page_file("page.js", "text/javascript")),
        route(_ANY_METHOD, "/{path:path}", "unknown", _unknown),
    ]
    return Router(routes, redirect_slashes=False)


def _response_to(error: Exception, route: str) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, InputError):
        status, message = 400, str(error)
    elif isinstance(error, ClientDisconnect):
        status, message = _CLIENT_LEFT, "The client has left."
    else:  # without the error's own message, which may quote the request
        status, message = 500, f"The server failed with {type(error).__name__}."
        log.error("%s\n%s", message, "".join(traceback.format_tb(error.__traceback__)))
    # OpenAI's client shows only an error of its own form.
    content = {"message": message, "code": status} if route == "embeddings" else message
    return _json({"error": content}, status, headers)
