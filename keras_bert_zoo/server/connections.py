"""Limits and timeouts for connections that wait on their client.

uvicorn times only the pause after a reply, and its own limit answers 503 to everyone once idle
sockets have filled it. Here a new connection takes the place of the one that is silent longest.
"""

import asyncio
import resource
import time
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from keras_bert_zoo.errors import require

# For each of a client's turns: to begin a request, to finish it, and to read the reply. It is
# longer than a proxy keeps an idle connection, or that would send into one that is being closed.
CLIENT_SECONDS = 75
ACCEPTED_AT_ONCE = 32  # each of which holds a file before it is counted
_MOST_CONNECTIONS = 4096
_SPARE_FILES = 8 * ACCEPTED_AT_ONCE
_UNREAD_BYTES, _SECONDS_TO_READ_WHEN_FULL = 64 * 2**20, 5


def capacity_for(max_queue: int) -> int:
    """Returns how many connections may be open, after raising the limit on open files for them."""
    wanted = max(_MOST_CONNECTIONS, 2 * max_queue) + _SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < files:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    require(
        files - _SPARE_FILES > max_queue,
        f"a limit of {files:,} open files is too low for --max_queue={max_queue}. Lower that, or "
        f"raise `ulimit -Hn` above {max_queue + _SPARE_FILES:,}.",
    )
    return files - _SPARE_FILES


class Connections:
    """All that are open. It is called in place of a protocol's class."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._turn_began: dict[_Connection, float] = {}  # the longest silent first
        self._unread: list[_Connection] = []

    def __call__(self, **arguments: Any) -> "_Connection":
        return _Connection(self, **arguments)

    def begin_turn(self, connection: "_Connection") -> None:
        self.forget(connection)
        self._turn_began[connection] = time.monotonic()

    def note_data(self, connection: "_Connection") -> None:
        """So that a flood of idle sockets does not push out an upload that is under way."""
        self._turn_began[connection] = self._turn_began.pop(connection)

    def seconds_in_turn(self, connection: "_Connection") -> float:
        return time.monotonic() - self._turn_began[connection]

    def forget(self, connection: "_Connection") -> None:
        self._turn_began.pop(connection, None)

    def make_room(self) -> None:
        if len(self._turn_began) > self._capacity:
            next(other for other in self._turn_began if other.waits_on_client).drop()

    def hold_reply(self, connection: "_Connection") -> None:
        """Notes a reply that the socket has not taken whole. Past a total, the oldest go."""
        listed = dict.fromkeys([*self._unread, connection])
        self._unread = [other for other in listed if other.unread_bytes]
        excess = sum(other.unread_bytes for other in self._unread) - _UNREAD_BYTES
        for other in self._unread:
            if excess > 0 and self.seconds_in_turn(other) > _SECONDS_TO_READ_WHEN_FULL:
                excess -= other.unread_bytes
                other.drop()


class _Connection(H11Protocol):  # unlike httptools, h11 bounds a request's headers
    def __init__(self, connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._all, self._is_gone = connections, False

    @property
    def unread_bytes(self) -> int:
        return 0 if self._is_gone else self.transport.get_write_buffer_size()

    @property
    def waits_on_client(self) -> bool:
        is_received = self.conn.their_state in (h11.DONE, h11.MUST_CLOSE)
        is_being_answered = is_received and self.conn.our_state is h11.SEND_RESPONSE
        return not is_being_answered or bool(self.unread_bytes)

    def drop(self) -> None:
        self._let_go()
        self.transport.abort()  # `close` would wait for the client to read

    def _let_go(self) -> None:
        self._is_gone = True
        self._all.forget(self)
        self._timer.cancel()

    def _check_time(self) -> None:
        spent = self._all.seconds_in_turn(self) if self.waits_on_client else 0
        self._timer: asyncio.TimerHandle = self.loop.call_later(
            CLIENT_SECONDS - spent, self._check_time
        )
        if spent >= CLIENT_SECONDS:
            self.drop()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._all.begin_turn(self)
        self._check_time()
        self._all.make_room()

    def data_received(self, data: bytes) -> None:
        if self.conn.their_state is h11.IDLE and not self.conn.trailing_data[0]:
            self._all.begin_turn(self)  # at a request's first byte only, or a trickle would last
        self._all.note_data(self)
        super().data_received(data)

    def on_response_complete(self) -> None:
        if not self._is_gone:
            self._all.begin_turn(self)
        if self.unread_bytes:
            self._all.hold_reply(self)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._let_go()
        super().connection_lost(exc)
