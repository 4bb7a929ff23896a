"""Bounds what the requests that are under way can hold, and ends those whose client has left."""

import asyncio
import contextlib
import time
import zlib
from collections.abc import AsyncIterator

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from keras_bert_zoo.errors import InputError

SMALL_BODY = 2**16  # for which there is always room, so that large ones cannot crowd it out
_LARGEST_BODIES_AT_ONCE = 8
_SECONDS_FOR_A_BODY = 60
_CLOSE = {"Connection": "close"}


def _busy() -> HTTPException:
    return HTTPException(429, "The server's queue is full. Try again.", {"Retry-After": "1"})


class _Upload:
    """A body that is still arriving."""

    def __init__(self) -> None:
        self.body, self._began = bytearray(), time.monotonic()
        self.deadline, self.is_dropped = asyncio.timeout(_SECONDS_FOR_A_BODY), False

    def seconds_per_byte(self) -> float:
        return (time.monotonic() - self._began) / len(self.body)

    def drop(self) -> None:
        self.is_dropped = True
        self.body.clear()
        if not self.deadline.expired():
            self.deadline.reschedule(0)


class Admission:
    """A request gets its place in the queue once it has arrived, so a stalled one takes none."""

    def __init__(self, max_queue: int, max_body_bytes: int) -> None:
        self._max_queue, self._max_body_bytes = max_queue, max_body_bytes
        self._large_uploads: set[_Upload] = set()
        self.requests = self._queued_bytes = 0

    def _check_room(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise HTTPException(
                413,
                f"A request may have {self._max_body_bytes:,} bytes. Send it in parts, or serve "
                "with a higher --max_body_bytes.",
            )
        if self.requests >= self._max_queue:
            raise _busy()

    @contextlib.asynccontextmanager
    async def body_of(self, request: Request) -> AsyncIterator[bytearray]:
        """The request has its place in the queue for as long as the block lasts."""
        self._check_room(int(request.headers.get("content-length", 0)))
        body = await self._read(request)
        size = len(body)
        self.requests += 1
        self._queued_bytes += size
        try:
            yield body
        finally:
            self.requests -= 1
            self._queued_bytes -= size

    async def _read(self, request: Request) -> bytearray:
        upload = _Upload()
        try:
            async with upload.deadline:
                async for chunk in _decoded(request, self._max_body_bytes):
                    upload.body += chunk
                    self._check_room(len(upload.body))
                    if len(upload.body) > SMALL_BODY:
                        self._make_room_for(upload)
                    if upload.is_dropped:
                        raise _busy()
        except TimeoutError:
            message = f"The request's body did not arrive within {_SECONDS_FOR_A_BODY} seconds."
            raise (_busy() if upload.is_dropped else HTTPException(408, message, _CLOSE)) from None
        finally:
            self._large_uploads.discard(upload)
        return upload.body

    def _make_room_for(self, upload: _Upload) -> None:
        """Drops the slowest uploads, which may be this one, until all bodies fit."""
        uploads = self._large_uploads
        uploads.add(upload)
        room = _LARGEST_BODIES_AT_ONCE * self._max_body_bytes - self._queued_bytes
        while uploads and sum(len(other.body) for other in uploads) > room:
            slowest = max(uploads, key=_Upload.seconds_per_byte)
            uploads.remove(slowest)
            slowest.drop()


async def _decoded(request: Request, most_bytes: int) -> AsyncIterator[bytes]:
    """Yields the body's chunks. One that is gzipped is inflated to just past `most_bytes`."""
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise HTTPException(415, "Content-Encoding must be gzip, or absent.")
    inflater = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS) if encoding == "gzip" else None
    async for chunk in request.stream():
        try:
            yield inflater.decompress(chunk, most_bytes + 1) if inflater else chunk
        except zlib.error:
            raise InputError("The request's body is not valid gzip.") from None
        if inflater and inflater.unused_data:
            raise InputError("The request's body goes on after the end of its gzip stream.")


@contextlib.asynccontextmanager
async def unless_client_leaves(request: Request) -> AsyncIterator[None]:
    """Ends the block if the client disconnects. The body must have been read."""
    scope = asyncio.timeout(None)

    async def watch() -> None:
        await request.receive()
        scope.reschedule(0)

    watching = asyncio.create_task(watch())
    try:
        async with scope:
            yield
    except TimeoutError:
        raise ClientDisconnect from None
    finally:
        watching.cancel()
