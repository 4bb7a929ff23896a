"""Bounds what the requests that are under way can hold, and ends those whose client has left."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

_SMALL_BODY = 2**16  # for which there is always room, so that large ones cannot crowd it out
_LARGEST_BODIES_AT_ONCE = 8
_SECONDS_FOR_A_BODY = 60


def _busy() -> HTTPException:
    return HTTPException(429, "The server's queue is full. Try again.", {"Retry-After": "1"})


class Admission:
    def __init__(self, max_queue: int, max_body_bytes: int) -> None:
        self._max_queue, self._max_body_bytes = max_queue, max_body_bytes
        self.requests = self._bytes = 0

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise HTTPException(
                413,
                f"A request may have {self._max_body_bytes:,} bytes. Send it in parts, or serve "
                "with a higher --max_body_bytes.",
            )

    @contextlib.asynccontextmanager
    async def body_of(self, request: Request) -> AsyncIterator[bytearray]:
        """The request has its place in the queue for as long as the block lasts."""
        self._check_size(int(request.headers.get("content-length", 0)))
        if self.requests >= self._max_queue:
            raise _busy()
        body = bytearray()
        self.requests += 1
        try:
            await self._read(request, body)
            yield body
        finally:
            self.requests -= 1
            self._bytes -= len(body)

    async def _read(self, request: Request, body: bytearray) -> None:
        room = _LARGEST_BODIES_AT_ONCE * self._max_body_bytes
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                async for chunk in request.stream():
                    body += chunk
                    self._bytes += len(chunk)
                    self._check_size(len(body))
                    if len(body) > _SMALL_BODY and self._bytes > room:
                        raise _busy()
        except TimeoutError:
            message = f"The request's body did not arrive within {_SECONDS_FOR_A_BODY} seconds."
            raise HTTPException(408, message, {"Connection": "close"}) from None


async def unless_client_leaves(request: Request, work: Coroutine[Any, Any, Any]) -> Any:
    """Awaits the work, or cancels it if the client disconnects. The body must have been read."""
    working = asyncio.ensure_future(work)
    leaving = asyncio.ensure_future(request.receive())
    leaving.add_done_callback(lambda _: working.cancel())
    try:
        return await working
    except asyncio.CancelledError:
        if leaving.done():
            raise ClientDisconnect from None
        raise
    finally:
        leaving.cancel()
