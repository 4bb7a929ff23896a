"""`predict`, `evaluate` and `compare` with a URL, while the server swaps versions and fails."""

import contextlib
import http.server
import json
import shutil
import socket
import threading
import time
from pathlib import Path

import pytest
import requests
from pyarrow import parquet

import keras_bert_zoo as zoo
from tests.samples import SAMPLES, TEXTS, assert_same, write_rows
from tests.server import servers

pytestmark = pytest.mark.thorough
ROWS = [
    (f"{text} {n}", label)
    for n in range(8)
    for text, label in zip(TEXTS, SAMPLES["text-classification"].y, strict=True)
]


class TfServing(http.server.BaseHTTPRequestHandler):
    """Stands before `bert-zoo serve`, with only the real server's routes, labels and errors."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, kind, reply = 404, "text/html", b"<H1>Not Found</H1>"
        if b"serving_default" in body and self.server.events:
            status = self.server.events.pop(0)()
        if self.path.startswith("/v1/models/") and status not in (429, 502, 503, 504):
            url = self.server.backend.url + self.path.replace("/labels/stable", "/versions/1")
            answer = requests.request(self.command, url, data=body)
            status, kind, reply = answer.status_code, "application/json", answer.content
        if status == 400:
            refusal = json.loads(reply)["error"].partition(" This is about")[0]
            noise = "It has a longer one in the rows] [0]\n\t [[{{function_node __inference_7}}]]"
            reply = json.dumps({"error": f"assertion failed: [{refusal} {noise}"}).encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def tf_serving(version):
    shutil.copytree(version, "live/1")
    with (
        servers.in_process({"m": Path("live")}) as backend,
        http.server.HTTPServer(("127.0.0.1", 0), TfServing) as front,
    ):
        front.backend, front.events = backend, []  # of which each request for answers takes one
        front.url = f"http://127.0.0.1:{front.server_port}/v1/models/m"
        threading.Thread(target=front.serve_forever, args=(0.01,)).start()
        try:
            yield front
        finally:
            front.shutdown()


@pytest.fixture(autouse=True)
def in_a_folder_with_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "in.csv", ROWS)


@pytest.fixture
def server(exports):
    with tf_serving(exports("text-classification")[1]) as front:
        yield front


@pytest.fixture
def swap(exports, server):
    def to(number):
        shutil.rmtree(f"live/{number}", ignore_errors=True)
        shutil.copytree(exports("text-classification", "deberta-v2")[1], f"live/{number}")
        server.backend.models["m"].refresh()

    return to


def nothing():
    pass


def scores_in(path):
    return parquet.read_table(path)["probabilities"].to_pylist()


def expected_of(exports):
    return exports("text-classification")[0].predict([text for text, _ in ROWS], verbose=0)


def test_a_url_is_scored_compared_and_named_as_its_folder_is(command, server):
    url = f"{server.url}/labels/stable"
    remote, local = (command("evaluate", model=m, eval_file="in.csv").out for m in (url, "live"))
    assert_same(json.loads(remote), json.loads(local))
    compared = command("compare", "--model=live", model=url, eval_file="in.csv").out
    assert json.loads(compared)["changed"] == 0
    command("predict", model=url, input_file="in.csv", output_dir="out")
    labels = parquet.read_table("out").schema.metadata[b"labels"]
    assert json.loads(labels) == ["bad", "good", "so-so"]


@pytest.mark.parametrize(
    ("number", "cause"), [(2, "is no longer served"), (1, "has been replaced")]
)
def test_one_file_never_has_the_answers_of_two_models(command, server, swap, number, cause):
    server.events += [nothing, nothing, lambda: swap(number)]
    flags = {"input_file": "in.csv", "output_file": "out.jsonl", "eval_batch_size": 4}
    refusal = command("predict", model=server.url, **flags, status=1).err
    assert f"version 1 {cause}" in refusal and not Path("out.jsonl").exists()


@pytest.mark.parametrize("way_on", ["live/1", "live"])
def test_parts_go_on_from_the_folder_of_the_version_that_they_began_with(
    command, exports, server, swap, way_on
):
    server.events += [nothing] * 4 + [lambda: swap(2)]
    flags = {"input_file": "in.csv", "output_dir": "out", "num_shards": 4}
    assert (
        "give its folder as --model" in command("predict", model=server.url, **flags, status=1).err
    )
    assert "give version 1's folder" in command("predict", model=server.url, **flags, status=1).err
    assert "2 of 4 parts are finished" in command("predict", model=way_on, **flags).err
    assert_same(scores_in("out"), expected_of(exports))
    assert "another model" in command("predict", model="live", **flags, status=1).err


def test_a_bad_gateway_and_a_refused_connection_are_tried_again(
    command, exports, server, monkeypatch
):
    connect, refusals = socket.socket.connect, []

    def refuse_at_times(connection, address):
        if address[1] == server.server_port and refusals:
            raise refusals.pop()
        connect(connection, address)

    monkeypatch.setattr(socket.socket, "connect", refuse_at_times)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    server.events += [
        lambda: 429,
        lambda: 502,
        lambda: 503,
        lambda: 504,
        lambda: refusals.extend([ConnectionRefusedError] * 9),
    ]
    command("predict", model=server.url, input_file="in.csv", output_file="out.parquet")
    assert not server.events and not refusals
    assert_same(scores_in("out.parquet"), expected_of(exports))


def test_a_refused_row_has_its_own_line_and_only_our_words(command, exports):
    write_rows(Path("long.csv"), [*ROWS[:3], ("a " * 50_001, "")])
    with tf_serving(exports("token-classification")[1]) as server:
        flags = {"input_file": "long.csv", "max_error_share": 0.5}
        for url in (server.url, f"{server.backend.url}/v1/models/m"):
            error = json.loads(command("predict", model=url, **flags).out.splitlines()[-1])["error"]
            assert error == (
                f"long.csv:5: {url}: This request is too large: a text may have 100,000 "
                "characters, since this model reads each to its end. Split it, or export with "
                "a higher --max_characters."
            )
        words = {"tokens": [["Ana-Maria", "left", "St.", "Ives"], []]}
        assert_same(zoo.Predictor(server.url)(words), zoo.Predictor("live")(words))
