"""Good clients of `bert-zoo serve`, beside clients that flood, stall and never read."""

import asyncio
import collections
import contextlib
import functools
import gzip
import json
import random
import resource
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import numpy as np
from http_load import Connection, Server, connected

_MINUTES, _PREDICT = 10, "/v1/models/m:predict"
_MALFORMED = [b'{"instances": [', b'{"instances": [7]}', b"\xff", b'{"inputs": [["a"], []]}']


def _body(**fields: Any) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()


class Soak:
    def __init__(self, server: Server, texts: Sequence[str], expected: np.ndarray) -> None:
        """`expected` has each version's probabilities for the texts."""
        self._server, self._texts, self._expected = server, texts, expected
        self._random, self._counts = random.Random(0), collections.Counter[str]()
        self._health_seconds: list[float] = []

    async def _good(self) -> str:
        count = self._random.choice([1, 1, 1, 2, 8, 64])
        rows = self._random.sample(range(len(self._texts)), count)
        async with connected(self._server) as connection:
            reply = await connection.post(_PREDICT, {"inputs": [self._texts[row] for row in rows]})
        gaps = np.abs(self._expected[:, rows] - json.loads(reply)["outputs"]["probabilities"])
        if gaps.max(axis=(1, 2)).min() > 1e-4:
            sys.exit("A good request got an answer that neither version gives.")
        return f"good, from model {gaps.max(axis=(1, 2)).argmin()}"

    async def _good_and_large(self) -> str:
        async with connected(self._server) as connection:
            await connection.post(_PREDICT, {"inputs": [" ".join(self._texts)] * 4})
        return "good and large"

    async def _health(self) -> str:
        began = time.monotonic()
        async with connected(self._server) as connection:
            connection.writer.write(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            status, _ = await connection.reply()
        self._health_seconds.append(time.monotonic() - began)
        return "healthy" if status == 200 else sys.exit(f"/health gave {status}.")

    async def _refused(self, body: bytes, path: str = _PREDICT, **sending: Any) -> str:
        async with connected(self._server) as connection:
            connection.send(path, body, **sending)
            try:
                status, _ = await connection.reply()
            except (ConnectionError, asyncio.IncompleteReadError):
                return "bad, and dropped without a reply"
        return str(status) if status in (400, 413, 429) else sys.exit(f"A bad one got {status}.")

    async def _held(
        self, name: str, count: int, seconds: float, act: Callable[[Connection], Any]
    ) -> str:
        """Opens so many connections, acts once on each, and then keeps them without reading."""
        async with contextlib.AsyncExitStack() as stack:
            for _ in range(count):
                act(await stack.enter_async_context(connected(self._server)))
            await asyncio.sleep(seconds)
        return name

    def _clients(self) -> list[tuple[Callable[[], Awaitable[str]], float]]:
        """Returns each kind of client, and its mean pause in seconds."""
        refused, held, texts = self._refused, self._held, [*self._texts]
        labels, template = [*map(str, range(4096))], "a" * 99_000 + "{}"
        parameters = {"candidate_labels": labels, "hypothesis_template": template}
        zero_shot, spaces = _body(inputs="a", parameters=parameters), b" " * 15_000_000
        wide = _body(signature_name="tokenize", inputs=[" ".join(texts[:10])] + [""] * 4095)

        def sending(*request: Any) -> Callable[[Connection], None]:
            return lambda connection: connection.send(_PREDICT, *request)

        def half_sent(connection: Connection) -> None:
            connection.writer.write(b"POST / HT")

        part = functools.partial
        return [
            *[(self._good, 0.5)] * 8,
            (self._good_and_large, 5),
            (self._health, 0.1),
            (lambda: refused(self._random.choice(_MALFORMED)), 0.2),
            (part(refused, _body(inputs=["a text of 12"] * 10**6)), 10),
            (part(refused, _body(inputs=[[[]]] * 3_200_000)), 10),  # past the limits on values
            (part(refused, _body(inputs=[[0.5] * 16] * 130_000)), 10),  # just within them
            (part(refused, zero_shot, "/models/nli"), 10),
            (part(refused, spaces[: 2**20], stated_length=2**30), 1),
            (part(refused, gzip.compress(spaces * 9), encoding="gzip"), 10),
            (part(held, "abandoned", 1, 0.05, sending(_body(inputs=texts * 4))), 3),
            (part(held, "1,050 idle sockets", 1050, 90, bool), 10),
            (part(held, "200 half-sent headers", 200, 90, half_sent), 10),
            (part(held, "512 stalled bodies", 512, 70, sending(b"{", 1000)), 10),
            (part(held, "10 stalled large bodies", 10, 70, sending(spaces, 16_000_000)), 10),
            *[(part(held, "unread reply", 1, 90, sending(wide)), 10)] * 12,
        ]

    async def _repeat(self, ask: Callable[[], Awaitable[str]], pause: float) -> None:
        while True:
            await asyncio.sleep(self._random.expovariate(1 / pause))
            self._counts.update([await ask()])

    async def run(self, swaps: Mapping[int, Callable[[], None]]) -> None:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )
        print(f"Warm, before any request: {self._server.gigabytes:.2f} GB")
        # The weights are paged in, and each interpreter grows to its largest slice.
        with contextlib.suppress(TimeoutError):
            good = asyncio.gather(*(self._repeat(self._good, 0.1) for _ in range(8)))
            await asyncio.wait_for(good, 60)
        print(f"After a minute of good requests alone: {self._server.gigabytes:.2f} GB")
        clients = asyncio.gather(*(self._repeat(*client) for client in self._clients()))
        began = time.monotonic()
        for minute in range(1, _MINUTES + 1):
            done, _ = await asyncio.wait([clients], timeout=began + 60 * minute - time.monotonic())
            if done:
                clients.result()
            slowest, swap = max(self._health_seconds), "; a new version" if minute in swaps else ""
            gigabytes = self._server.gigabytes
            print(f"Minute {minute}: {gigabytes:.2f} GB, /health within {slowest:.2f} s{swap}")
            await asyncio.to_thread(swaps.get(minute, lambda: None))
        clients.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await clients
        await asyncio.sleep(3)
        print(f"3 seconds after the clients have left: {self._server.gigabytes:.2f} GB")
        print(f"No good request failed or got a wrong answer: {dict(self._counts)}")
