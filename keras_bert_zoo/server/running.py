"""Runs the server: its socket, the thread that loads versions, and its stop."""

import contextlib
import os
import shlex
import socket
import threading
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from keras_bert_zoo.backend import memory
from keras_bert_zoo.errors import InputError, listing, log
from keras_bert_zoo.formats import export_folder
from keras_bert_zoo.search import reranking
from keras_bert_zoo.server import connections
from keras_bert_zoo.server.models import ServedModel
from keras_bert_zoo.server.search_api import ServedIndex
from keras_bert_zoo.specs.commands import ServeOptions

_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_TO_EXIT = 5


def resolve(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        raise InputError(f'--host is "{host}", which is not an address of this machine.') from None
    family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4, if the name has both
    return family, address


@contextlib.contextmanager
def bound(family: socket.AddressFamily, address: Any) -> Iterator[socket.socket]:
    """Bound before the models load, so that a port in use is reported at once."""
    # asyncio turns Nagle's algorithm off only on a socket that names its protocol.
    with socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind(address)
        except OSError as error:
            cause = f"cannot listen on {address[0]}, port {address[1]}: {error.strerror}"
            raise InputError(f"{cause}. Give another --port or --host.") from None
        yield listener


def _announce(listener: socket.socket, models: Mapping[str, ServedModel]) -> None:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    name, model = next(iter(models.items()))
    example = export_folder.curl_line(f"{url}/v1/models/{name}:predict", model.version().sample)
    if model.searches:
        example = shlex.join(["curl", f"{url}/v1/search", "-d", '{"query": "...", "top_k": 3}'])
    print(f"Serving {listing(models, 99)} at {url}")
    print("Open that in a browser, or:")
    print(f"  {example}", flush=True)


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, options: ServeOptions) -> None:
        protocol: Any = connections.Connections(connections.capacity_for(options.max_queue))
        config = uvicorn.Config(
            app,
            loop="asyncio",  # even if uvloop is installed, which accepts connections another way
            http=protocol,
            ws="none",
            lifespan="off",
            log_config=None,  # or it would close the process's other log handlers
            log_level="error",
            access_log=False,
            proxy_headers=False,
            backlog=connections.ACCEPTED_AT_ONCE,
            timeout_keep_alive=connections.CLIENT_SECONDS,
            timeout_graceful_shutdown=options.shutdown_timeout,
        )
        super().__init__(config)
        # A thread cannot be cancelled, and may be in a long text or be loading a version.
        self._last_resort = threading.Timer(
            options.shutdown_timeout + _SECONDS_TO_EXIT, os._exit, [0]
        )
        self._last_resort.daemon = True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():  # asyncio has one number for this and for a turn's accepts
            listener.listen(socket.SOMAXCONN)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if not self.should_exit:
            self._last_resort.start()
        super().handle_exit(sig, frame)


def run(
    server: Server,
    listener: socket.socket,
    models: Mapping[str, ServedModel],
    index: ServedIndex | None = None,
) -> None:
    """Serves until SIGTERM or Ctrl-C, and then finishes the requests that have begun."""
    has_stopped, failures = threading.Event(), []

    def keep_current() -> None:
        try:
            for model in models.values():
                model.refresh()
            if index and index.reranker:
                reranking.check(models[index.reranker].version().export, index.reranker)
            _announce(listener, models)
            while not has_stopped.wait(_SECONDS_BETWEEN_LOOKS):
                for model in models.values():
                    model.refresh()
                if index:
                    index.refresh()
                memory.trim()  # or the peak of large requests would stay
        except Exception as error:
            failures.append(error)
            server.should_exit = True

    loader = threading.Thread(target=keep_current, name="loader")
    listener.listen()
    loader.start()
    try:
        server.run([listener])
    except KeyboardInterrupt:  # uvicorn raises the signal again once it has stopped
        log.info("Stopped.")
    finally:
        has_stopped.set()
        loader.join()
    if failures:
        raise failures[0]
