"""What every request goes through on the way to its handler and back."""

import asyncio
import functools
import time
import traceback
from collections.abc import Mapping
from typing import Any

import pydantic_core
from starlette import routing
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from keras_bert_zoo.backend.values import encodable
from keras_bert_zoo.errors import InputError, log
from keras_bert_zoo.server import json_bodies
from keras_bert_zoo.server.access import Access
from keras_bert_zoo.server.admission import Admission, unless_client_leaves
from keras_bert_zoo.server.calls import Call
from keras_bert_zoo.server.models import ServedModel
from keras_bert_zoo.server.monitoring import Monitoring
from keras_bert_zoo.server.routes import Route, all_routes
from keras_bert_zoo.server.search_api import ServedIndex
from keras_bert_zoo.specs.commands import ServeOptions

_CLIENT_LEFT = 499  # as nginx logs it
_TRUNCATED_ROWS = "X-Truncated-Rows"  # since some protocols' replies have no place to say it


def _json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    body = pydantic_core.to_json(content, inf_nan_mode="null")
    return Response(body, status, headers, "application/json")


def make_app(
    models: Mapping[str, ServedModel],
    access: Access,
    monitoring: Monitoring,
    options: ServeOptions,
    index: ServedIndex | None = None,
) -> routing.Router:
    admission = Admission(options.max_queue, options.max_body_bytes)
    routes = all_routes(monitoring, index)
    monitoring.queue.set_function(lambda: admission.requests)
    monitoring.declare_routes(
        {r.name for r in routes if r.has_body and "POST" in r.methods}, models
    )

    async def respond(route: Route, call: Call) -> Response:
        request = call.request
        if route.checks_host:
            access.check_origin(request.headers)
        if route.needs_key:
            access.check_key(request.headers)
        if request.method == "POST" and route.has_body:
            async with admission.body_of(request) as body, unless_client_leaves(request):
                call.fields = await json_bodies.fields_in(body, options.max_body_bytes)
                reply = await route.handler(call)
        else:
            reply = await route.handler(call)
        if isinstance(reply, Response):
            return reply
        count = call.truncated_rows
        return _json(reply, headers=None if count is None else {_TRUNCATED_ROWS: str(count)})

    async def endpoint(route: Route, request: Request) -> Response:
        began, call = time.perf_counter(), Call(request, models)
        try:
            response = await respond(route, call)
            if call.answer:
                models[call.model_name].drift.record(call.answer)
        except (Exception, asyncio.CancelledError) as error:
            response = _response_to(error, route.name)
            _clear_frames(error)
        seconds = time.perf_counter() - began
        monitoring.record(route.name, call.model_name, call.rows, response.status_code, seconds)
        return response

    return routing.Router(
        [
            routing.Route(r.path, functools.partial(endpoint, r), methods=r.methods.split())
            for r in routes
        ],
        redirect_slashes=False,
    )


def _clear_frames(error: BaseException | None) -> None:
    """An error that went through a future is in a cycle, which would keep the request's data."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error.__traceback__, error = None, error.__context__


def _response_to(error: BaseException, route: str) -> Response:
    headers = None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, InputError):
        status, message = 400, encodable(str(error))
    elif isinstance(error, ClientDisconnect):
        status, message = _CLIENT_LEFT, "The client has left."
    elif isinstance(error, asyncio.CancelledError):  # by uvicorn, at --shutdown_timeout
        status, message = 503, "The server is stopping."
    else:  # without the error's own message, which may quote the request
        status, message = 500, f"The server failed with {type(error).__name__}."
        log.error("%s\n%s", message, "".join(traceback.format_tb(error.__traceback__)))
    # OpenAI's clients and Jina's show only an error of their own form.
    by_route = {
        "embeddings": {"error": {"message": message, "code": status}},
        "rerank": {"error": message, "detail": message},
    }
    return _json(by_route.get(route, {"error": message}), status, headers)
