"""Servers on loopback, and clients that are light enough to share two cores with them."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, NamedTuple

import psutil
import requests

_HOST = "127.0.0.1"


class Server(NamedTuple):
    port: int
    process: psutil.Popen

    @property
    def gigabytes(self) -> float:
        return self.process.memory_info().rss / 1e9


@contextlib.contextmanager
def serving(*command: Any) -> Iterator[Server]:
    """Adds the flags for the address, and waits until it is healthy."""
    with socket.create_server((_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [*map(str, command), f"--host={_HOST}", f"--port={port}"]
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(arguments, stdout=log, stderr=log)
        try:
            while not _is_healthy(port):
                with contextlib.suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                    process.wait(0.5)
                    log.seek(0)
                    sys.exit(f"{log.read()}{arguments[0]} did not start.")
            yield Server(port, process)
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()


def _is_healthy(port: int) -> bool:
    try:
        return requests.get(f"http://{_HOST}:{port}/health").ok
    except requests.ConnectionError:
        return False


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def send(
        self, path: str, body: bytes, stated_length: int | None = None, encoding: str | None = None
    ) -> None:
        headers = f"Content-Type: application/json\r\nContent-Length: {stated_length or len(body)}"
        headers += f"\r\nContent-Encoding: {encoding}" if encoding else ""
        head = f"POST {path} HTTP/1.1\r\nHost: {_HOST}\r\n{headers}\r\n\r\n"
        self.writer.write(head.encode() + body)

    async def reply(self) -> tuple[int, bytes]:
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        length = int(head.partition(b"content-length:")[2].split()[0])
        return int(head.split()[1]), await self.reader.readexactly(length)

    async def post(self, path: str, content: Any) -> bytes:
        self.send(path, json.dumps(content).encode())
        status, body = await self.reply()
        if status != 200:
            sys.exit(f"A good request got status {status}: {body!r:.300}")
        return body


@contextlib.asynccontextmanager
async def connected(server: Server) -> AsyncIterator[Connection]:
    reader, writer = await asyncio.open_connection(_HOST, server.port)
    try:
        yield Connection(reader, writer)
    finally:
        writer.transport.abort()  # `close` would wait to send what a stalled body has left


def latencies(
    server: Server, path: str, contents: Sequence[Any], clients: int
) -> tuple[list[float], float]:
    """Each request's seconds, and those of all. A client sends one as soon as it has a reply."""
    remaining, each = iter(contents), []

    async def client() -> None:
        async with connected(server) as connection:
            for content in remaining:
                sent = time.perf_counter()
                await connection.post(path, content)
                each.append(time.perf_counter() - sent)

    async def all_clients() -> None:
        await asyncio.gather(*(client() for _ in range(clients)))

    time.sleep(0.3)  # until the last side's threads have stopped spinning
    began = time.perf_counter()
    asyncio.run(all_clients())
    return each, time.perf_counter() - began
