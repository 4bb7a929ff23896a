"""Clients that stall, flood or never read. None may starve a good one, or leave memory behind."""

import contextlib
import gc
import json
import resource
import select
import signal
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import hypothesis.strategies as st
import numpy as np
import pytest
import requests
from hypothesis import given

from keras_bert_zoo.server import admission, connections, json_bodies
from tests.samples import TEXTS
from tests.server import servers
from tests.server.servers import raw_request, until

pytestmark = pytest.mark.integration
MAX_BODY = 2**20
LARGE_REPLY = json.dumps(  # of several MB, which no socket's buffer holds
    {"signature_name": "tokenize", "inputs": [" ".join(TEXTS * 3)] + [""] * 4095}
).encode()


@pytest.fixture(scope="module")
def folders(exports):
    return {"m": exports("text-classification")[1].parent}


@pytest.fixture(scope="module")
def server(folders):
    with servers.in_process(folders, max_queue=8, max_body_bytes=MAX_BODY) as started:
        yield started


@pytest.fixture
def kept_open():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


def rest_of(connection):
    """What still arrives before the server closes the connection."""
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while chunk := connection.recv(2**20):
            received += chunk
    return received


def unread_reply(url):
    connection = raw_request(url, LARGE_REPLY, f"Content-Length: {len(LARGE_REPLY)}")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    assert connection.recv(12) == b"HTTP/1.1 200"
    return connection


def is_whole(reply):
    return reply.endswith(b"]}}")


@pytest.mark.parametrize(
    ("path", "fields", "message"),
    [
        ("/v1/models/m:predict", {"instances": ["Good food"] * 70_000}, "4,096 rows"),
        ("/v1/models/m:predict", {"instances": [[[]]] * 100_000}, "65,536 JSON lists and objects"),
        ("/v1/models/m:predict", {"instances": [0] * 300_000}, "131,072 JSON values"),
        ("/v1/models/m:predict", {"instances": ["a" * 900_000, 7]}, "of string values"),
        ("/models/m", {"inputs": "a" * 900_000, "parameters": {"top_k": "a"}}, "top_k"),
        ("/models/m", {"inputs": ["a" * 9000] * 99, "parameters": {"explain": True}}, "rows"),
    ],
)
def test_a_refused_request_leaves_nothing_for_the_garbage_collector(server, path, fields, message):
    body = json.dumps(fields).encode()
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(5):
            assert message in requests.post(server.url + path, data=body).json()["error"]
        assert server.post(["Good"]).ok
        assert tracemalloc.get_traced_memory()[0] < len(body) / 2
    finally:
        tracemalloc.stop()
        gc.enable()


@given(st.recursive(st.text('a,[{"\\'), lambda inner: st.lists(inner, min_size=1), max_leaves=9))
def test_values_are_counted_whatever_the_strings_hold(value):
    def count(inner):
        """The commas and the lists."""
        if not isinstance(inner, list):
            return np.array([0, 0])
        return sum(map(count, inner), np.array([len(inner) - 1, 1]))

    assert json_bodies._count_values(bytearray(json.dumps(value).encode())) == tuple(count(value))


def test_others_are_answered_while_a_large_body_is_parsed(server, monkeypatch):
    has_begun, may_end = threading.Event(), threading.Event()

    def held(content, real=json_bodies.encodable):
        if len(content["instances"]) > 1:
            has_begun.set()
            assert may_end.wait(servers.PATIENCE)
        return real(content)

    monkeypatch.setattr(json_bodies, "encodable", held)
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(server.post, ["a" * 50_000] * 2)
        assert has_begun.wait(servers.PATIENCE) and server.post(["Good"]).ok
        may_end.set()
        assert large.result().ok


def test_stalled_bodies_take_no_place_in_the_queue_and_make_way_for_a_large_one(server, kept_open):
    length = f"Content-Length: {MAX_BODY}"
    large = [kept_open(raw_request(server.url, b" " * (MAX_BODY - 1), length)) for _ in range(8)]
    for _ in range(20):
        kept_open(raw_request(server.url, b"{", length))
    for _ in range(20):  # in which the server reads all that was sent
        assert server.post(["Good"]).ok
    assert server.post(["a" * 90_000] * 10).ok
    (dropped, *_), _, _ = select.select(large, [], [], servers.PATIENCE)
    assert dropped.recv(12) == b"HTTP/1.1 429"


def test_each_wait_on_a_client_ends_and_a_wait_on_the_model_does_not(
    folders, kept_open, monkeypatch
):
    monkeypatch.setattr(connections, "CLIENT_SECONDS", 1)
    monkeypatch.setattr(admission, "_SECONDS_FOR_A_BODY", 0.5)
    with servers.in_process(folders) as server, ThreadPoolExecutor(1) as pool:
        unread = kept_open(unread_reply(server.url))
        gate = servers.Gate(server.models["m"].current.export)
        slow = pool.submit(server.post, ["hold"])
        until(lambda: gate.batches)
        stalled = kept_open(raw_request(server.url, b"{", "Content-Length: 9"))
        refused = kept_open(raw_request(server.url, b"{", f"Content-Length: {2**30}"))
        idle, trickling = (kept_open(servers.connect(server.url)) for _ in range(2))
        with pytest.raises(ConnectionError):
            until(lambda: trickling.sendall(b"G") or refused.sendall(b" "))
        assert rest_of(idle) == rest_of(trickling) == b""
        assert rest_of(stalled).startswith(b"HTTP/1.1 408") and not is_whole(rest_of(unread))
        gate.release()
        assert slow.result().ok


def test_past_their_total_the_oldest_unread_reply_is_dropped(server, kept_open, monkeypatch):
    monkeypatch.setattr(connections, "_UNREAD_BYTES", 1)
    monkeypatch.setattr(connections, "_SECONDS_TO_READ_WHEN_FULL", 0.01)
    first, second = (kept_open(unread_reply(server.url)) for _ in range(2))
    requests.get(f"{server.url}/health")  # by whose reply the second is noted
    second.shutdown(socket.SHUT_WR)
    assert not is_whole(rest_of(first)) and is_whole(rest_of(second))


def test_a_flood_of_idle_sockets_spares_an_upload_that_is_under_way(
    exports, kept_open, monkeypatch
):
    monkeypatch.setattr(connections, "capacity_for", lambda _: 8)
    body = b'{"instances": ["Good food."]}'
    with servers.in_process({"m": exports("text-classification")[1].parent}) as server:
        upload = kept_open(raw_request(server.url, b"", f"Content-Length: {len(body)}"))
        upload.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in body:
            kept_open(servers.connect(server.url))
            requests.get(f"{server.url}/health")  # by whose reply the last byte has been read
            upload.sendall(bytes([byte]))
        assert upload.recv(64).startswith(b"HTTP/1.1 200")


@pytest.mark.thorough
def test_idle_sockets_past_the_limit_on_files_starve_nobody_and_sigterm_ends_any_wait(
    exports, tmp_path, kept_open
):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))

    (model,) = servers.linked(tmp_path, m=exports("text-classification")[1])
    flags = (model, "--max_queue=16", "--shutdown_timeout=1")
    with servers.command(*flags, preexec_fn=limit_files) as server:
        server.process.send_signal(signal.SIGSTOP)  # so that they all come at once
        sockets = [kept_open(servers.connect(server.url)) for _ in range(600)]
        server.process.send_signal(signal.SIGCONT)
        assert requests.get(f"{server.url}/health", timeout=servers.PATIENCE).ok
        assert rest_of(sockets[0]) == b""

        stalled = kept_open(raw_request(server.url, b"{", "Content-Length: 9"))
        kept_open(unread_reply(server.url))
        server.process.terminate()
        assert server.process.wait(connections.CLIENT_SECONDS / 2) == 0
        assert rest_of(stalled).startswith(b"HTTP/1.1 503")
        assert "Traceback" not in server.log.read_text()
