"""Batching, the queue's bounds, and who may ask. A gate holds the model, so nothing is timed."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

import keras_bert_zoo as zoo
from tests.samples import TEXTS, assert_same
from tests.server import servers
from tests.server.servers import raw_request, until

pytestmark = pytest.mark.integration

MAX_QUEUE, MAX_BODY = 8, 200_000


@pytest.fixture(scope="module")
def folders(exports):
    return {"m": exports("token-classification")[1].parent}


@pytest.fixture(scope="module")
def gated(folders):
    """TensorFlow runs one batch at a time, so one request holds up all the others."""
    limits = {"max_queue": MAX_QUEUE, "max_body_bytes": MAX_BODY}
    with servers.in_process(folders, runtime="tensorflow", **limits) as server:
        yield server, servers.Gate(server.models["m"].current.export)


@pytest.fixture
def server(gated):
    return gated[0]


@pytest.fixture
def gate(gated):
    gated[1].batches.clear()
    return gated[1]


@pytest.fixture
def send(server):
    """Sends a request without waiting for its reply, and returns once it is in the queue."""
    with ThreadPoolExecutor(MAX_QUEUE) as pool:

        def in_turn(texts):
            before = server.metric("queue")
            reply = pool.submit(server.post, texts)
            until(lambda: server.metric("queue") > before)
            requests.get(f"{server.url}/health")  # by whose reply the server has read the body
            return reply

        yield in_turn


def test_requests_that_wait_share_a_batch_and_get_what_they_would_alone(server, gate, send):
    alone = [server.post([text]).json() for text in ["", *TEXTS]]
    assert len(gate.batches) == 6
    send(["hold"])
    replies = [send([text]) for text in ["", *TEXTS]]
    gate.release()
    assert_same([reply.result().json() for reply in replies], alone)
    assert gate.batches[6:] == [["hold"], ["", *TEXTS]]


def test_litert_runs_two_batches_at_once_and_joins_the_requests_that_wait(folders):
    with servers.in_process(folders) as server, ThreadPoolExecutor(8) as pool:
        alone = [server.post([text]).json() for text in TEXTS]
        gate = servers.Gate(server.models["m"].current.export)
        for count in (1, 2):
            pool.submit(server.post, ["hold"])
            until(lambda count=count: len(gate.batches) == count)
        replies = [pool.submit(server.post, [text]) for text in TEXTS]
        until(lambda: server.metric("queue") == 2 + len(TEXTS))
        requests.get(f"{server.url}/health")  # by whose reply the server has read the bodies
        gate.release()
        assert_same([reply.result().json() for reply in replies], alone)
        assert sorted(gate.batches[2]) == sorted(TEXTS)
        gate.release()


def test_a_request_that_fails_in_a_batch_fails_alone(server, gate, send, monkeypatch):
    def call(request, lane, real=gate._call):
        assert "poison" not in request.inputs["text"]
        return real(request, lane)

    monkeypatch.setattr(gate, "_call", call)
    send(["hold"])
    replies = [send([text]) for text in ("Good", "poison", "Bad")]
    gate.release()
    assert [reply.result().status_code for reply in replies] == [200, 500, 200]
    assert "poison" not in replies[1].result().text and ["Good", "poison", "Bad"] in gate.batches


def test_a_large_request_takes_turns_with_a_small_one(server, gate, send):
    large, small = send(["hold", *TEXTS * 200]), send(["Small"])
    gate.release()
    assert len(large.result().json()["predictions"]) == 1001 and small.result().ok
    assert "Small" in gate.batches[1] and len(gate.batches) > 5


def test_one_long_row_holds_up_no_short_one(server, gate, send):
    long = send(["hold " * 2000])
    assert server.post(["Small"]).ok and not long.done()
    gate.release()
    assert long.result().ok


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["Good", "a" * 100_001], "100,000 characters.* This is about row 1."),
        ([" ".join(TEXTS * 60)] + [""] * 4095, "5,000,000 values in its reply"),
    ],
)
def test_the_exports_limits_hold_for_a_request_that_goes_in_parts(server, texts, message):
    reply = server.post(texts)
    assert reply.status_code == 400
    with pytest.raises(zoo.InputError, match=message):
        raise zoo.InputError(reply.json()["error"])


def test_a_full_queue_gives_429_and_stays_healthy(server, gate, send):
    replies = [send(["hold"]), *(send(["Good"]) for _ in range(MAX_QUEUE - 1))]
    refused = server.post(["One more"])
    assert refused.status_code == 429 and refused.headers["Retry-After"]
    assert requests.get(f"{server.url}/health").ok
    gate.release()
    assert all(reply.result().ok for reply in replies) and server.post(["One more"]).ok


@pytest.mark.parametrize(
    ("length", "start"),
    [
        (f"Content-Length: {MAX_BODY + 1}", b""),
        ("Transfer-Encoding: chunked", b"%x\r\n%s\r\n" % (MAX_BODY + 1, b" " * (MAX_BODY + 1))),
    ],
    ids=["stated", "chunked"],
)
def test_an_oversized_body_gives_413_before_it_ends(server, length, start):
    with raw_request(server.url, start, length) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_work_for_a_client_that_has_left_is_dropped(server, gate, send):
    def leave(texts, once):
        body = json.dumps({"instances": texts}).encode()
        count = server.metric("queue")
        with raw_request(server.url, body, f"Content-Length: {len(body)}"):
            until(lambda: server.metric("queue") > count and once())
        until(lambda: server.metric("queue") == count)

    leave(["hold", *["Unwanted"] * 1000], once=lambda: gate.batches)  # while its first part runs
    leave(["Gone"], once=lambda: requests.get(f"{server.url}/health"))  # while it waits
    gate.release()
    assert server.post(["Good"]).ok and gate.batches[1:] == [["Good"]]
    assert server.metric("requests_total", route="tf-serving", model="m", status="499") == 2


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1234"}, 200),
        ({"Host": "[::1]:8501", "Origin": "http://[::1]:8501"}, 200),
        ({"Host": "example.com"}, 403),
        ({"Host": "127.0.0.1.example.com"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "https://example.com"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_on_loopback_a_foreign_host_or_origin_is_refused(server, headers, status):
    assert server.post(["Good"], headers=headers).status_code == status


@pytest.mark.parametrize("api_key", [None, "sesame"])
def test_an_allowed_host_is_answered_as_a_proxy_passes_it_on(folders, tmp_path, api_key):
    (key_file := tmp_path / "key").write_text("sesame")
    flags = {"allowed_hosts": ["Models.example.org"], "api_key_file": api_key and key_file}
    with servers.in_process(folders, False, **flags) as server:

        def status(path="/", **headers):
            return requests.get(server.url + path, headers=headers).status_code

        origin = "https://models.example.org:8443"
        assert status(Host="models.example.org", Origin=origin) == status(Origin=origin) == 200
        assert status(Host="example.org") == 403
        assert status(Host="models.example.org", Origin="https://example.org") == 403
        assert status("/health", Host="10.0.0.7:8501") == 503  # a probe, while it loads


def test_a_key_is_needed_for_all_but_the_page_and_the_probe(folders, tmp_path):
    (key_file := tmp_path / "key").write_text("\ufeffsesame\r\n")
    # It takes itself to be reachable from elsewhere, though the test listens on loopback.
    with servers.in_process(folders, False, host="0.0.0.0", api_key_file=key_file) as server:
        right = {"Authorization": "Bearer sesame", "Host": "models.example.com"}
        assert requests.get(f"{server.url}/health").status_code == 503
        assert server.post(["Good"], headers=right).status_code == 503
        server.models["m"].refresh()
        paths = ("/", "/health", "/metrics", "/models", "/v1/models/m", "/other")
        statuses = [requests.get(server.url + path).status_code for path in paths]
        assert statuses == [200, 200, 401, 401, 401, 401]
        for wrong in ("Bearer sesam", "Basic sesame", "Bearer é", ""):
            assert server.post(["Good"], headers={"Authorization": wrong}).status_code == 401
        assert server.post(["Good"], headers=right).ok
        assert len(zoo.Predictor(server.url, api_key_file=key_file)(TEXTS)) == 5
        with pytest.raises(zoo.InputError, match="needs its key"):
            zoo.Predictor(server.url)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--host=0.0.0.0"], "Give --api_key_file, or --open_to_all"),
        (["--api_key_file=/dev/null"], "must hold one key"),
        (["--allowed_host=https://example.org"], "Give a bare name"),
        (["--model=elsewhere/m"], "would both be served as m"),
        (["--model=http://localhost:8501"], "is served already"),
    ],
)
def test_a_server_that_would_be_open_or_ambiguous_does_not_start(command, flags, message):
    assert message in command("serve", "--model=m", *flags, status=1).err
