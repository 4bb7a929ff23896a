"""The real command, asked as TF-Serving's clients ask."""

import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import hypothesis.strategies as st
import pytest
import requests
from hypothesis import given
from prometheus_client.parser import text_string_to_metric_families

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from tests import real_data
from tests.fresh_session import ask_export
from tests.samples import TEXTS, assert_same
from tests.server import servers

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def versions(exports):
    return {"m": exports("text-classification")[1], "tagger": exports("token-classification")[1]}


@pytest.fixture(scope="module")
def server(versions, tmp_path_factory):
    with servers.command(*servers.linked(tmp_path_factory.mktemp("served"), **versions)) as started:
        yield started


def structure(value):
    """The keys and the types. Lengths follow from the model, and a whole float is written bare."""
    if isinstance(value, dict):
        return {key: structure(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [structure(inner) for inner in value[:1]]
    return "number" if type(value) in (int, float) else type(value).__name__


def test_each_recorded_request_gets_the_real_servers_status_and_structure(server):
    lines = real_data.path("serving/tf-serving-rest.jsonl").read_text().splitlines()
    assert len(lines) == 45
    for recorded in map(json.loads, lines):
        case, body = recorded["case"], recorded["request"]
        if case == "past --max_rows":
            body = json.dumps({"instances": [""] * 4097})
        reply = requests.request(
            recorded["method"], server.url + recorded["path"], data=body and body.encode()
        )
        # Only we have the first, and only we find the second's signature without its name.
        if recorded["path"] == "/health" or case == ":classify":
            assert reply.status_code == 200
            continue
        assert reply.status_code == recorded["status"], (case, reply.text)
        assert reply.headers["Content-Type"].startswith(recorded["content_type"]), case
        if case == "metrics":
            continue
        ours, theirs = reply.json(), json.loads(recorded["reply"])
        if case == "metadata":  # of which one signature was kept
            named = ours["metadata"]["signature_def"]
            named["signature_def"] = {"serving_default": named["signature_def"]["serving_default"]}
        if "model_version_status" in theirs:  # beside which are KServe's and OpenAI's keys
            assert ours.pop("ready") and ours.pop("name") == ours.pop("id") == "m"
            del ours["object"], ours["created"], ours["owned_by"]
        assert structure(ours) == structure(theirs), case


def test_the_redaction_route_gives_a_predictors_rows(server, versions):
    texts, url = [*TEXTS, "Write to ana@example.org", ""], f"{server.url}/v1/redact"
    reply = requests.post(url, json={"input": texts}).json()
    assert reply["model"] == "tagger" and "example" not in json.dumps(reply)
    assert_same(reply["results"], zoo.Predictor(versions["tagger"], redact=True)(texts))
    assert requests.post(url, json={"input": "a", "model": "m"}).status_code == 400


def test_each_of_many_clients_gets_what_a_session_gives_for_its_request_alone(server, versions):
    long = [" ".join(TEXTS * 40), "", *TEXTS * 30]  # in parts, of which one is past the budget
    requests_of = [[""], long, *(TEXTS[start:] for start in range(5))]
    for name, version in versions.items():
        expected = ask_export(version, [("serving_default", {"text": x}) for x in requests_of])

        def ask(texts, name=name):
            url = f"{server.url}/v1/models/{name}:predict"
            return requests.post(url, json={"inputs": texts}).json()["outputs"]

        with ThreadPoolExecutor(8) as pool:
            assert_same(list(pool.map(ask, requests_of * 4)), expected * 4)


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["text", "text_pair", "b64", "input_ids", "lengths", "segment_ids"]),
            inner,
        )
    ),
    max_leaves=8,
)


@given(
    st.sampled_from(["/v1/models/m:predict", "/models/m", "/models/tagger", "/v1/rerank"]),
    st.sampled_from(["instances", "inputs"]),
    JSON,
    st.sampled_from([{}, {"signature_name": "token_ids"}, {"signature_name": "text_pair"}]),
)
def test_any_json_is_answered_or_refused_with_a_reason(server, path, key, value, more):
    reply = requests.post(server.url + path, json={key: value} | more)
    assert reply.status_code == 200 or (reply.status_code == 400 and reply.json()["error"])


def test_a_predictor_gives_the_same_rows_from_a_model_an_export_and_a_url(
    server, exports, command, tmp_path
):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    for name, task in (("m", "text-classification"), ("tagger", "token-classification")):
        model, version = exports(task)
        url, expected = f"{server.url}/v1/models/{name}", zoo.Predictor(model)(TEXTS)
        for source in (version, version.parent, url, f"{url}/versions/1:predict"):
            assert_same(zoo.Predictor(source)(TEXTS, batch_size=2), expected)
        printed = command("predict", model=url, input_file=tmp_path / "texts.txt").out
        with_texts = [{"text": text} | row for text, row in zip(TEXTS, expected, strict=True)]
        assert_same(list(map(json.loads, printed.splitlines())), with_texts)

    pairs = {"query": TEXTS, "passage": TEXTS[::-1], "id": [1, 2, 3, 4, 5]}
    model, remote = exports("text-classification")[0], zoo.Predictor(f"{server.url}/v1/models/m")
    assert_same(remote(arrays.transpose(pairs)), zoo.Predictor(model)(pairs))
    assert_same(remote(["a\ud800"]), zoo.Predictor(model)(["a\ud800"]))
    assert remote([]) == []


@pytest.mark.parametrize(
    ("path", "x", "message"),
    [
        ("", TEXTS, "name a model, as in .* It has m, tagger"),
        ("/v1/models/other", TEXTS, "status 404: There is no model 'other'"),
        ("/v1/models/m", [7], r"text\[0\] is 7, where a string is needed"),
        ("/v1/models/m", {"body": TEXTS}, "this model needs text, but x has body"),
        (
            "/v1/models/tagger",
            ["a" * 100_001],
            "tagger: This .* a text may have 100,000 characters",
        ),
    ],
)
def test_a_predictor_says_what_is_wrong(server, path, x, message):
    with pytest.raises(zoo.InputError, match=message):
        zoo.Predictor(server.url + path)(x)


def test_answering_from_an_export_or_a_url_imports_no_keras(server, versions, tmp_path):
    program = f"""
import sys
from keras_bert_zoo.cli import main
import keras_bert_zoo as zoo, keras_bert_zoo.backend.startup
zoo.Predictor("{server.url}/v1/models/m")(["Good"])
assert main.run(["predict", "--model={versions["tagger"]}"]) == 0
import keras_bert_zoo.commands.serve
assert "keras" not in sys.modules
from tensorflow.keras import layers
"""
    printed = subprocess.check_output([sys.executable, "-c", program], input="Good", text=True)
    assert "entities" in json.loads(printed)


def test_the_log_and_the_metrics_count_requests_and_hold_no_text_and_no_token(server):
    secret = {"headers": {"Authorization": "Bearer swordfish"}, "params": {"q": "swordfish"}}
    for path, body in (("m:predict", ["swordfish"] * 7), ("swordfish:predict", [7])):
        requests.post(f"{server.url}/v1/models/{path}", json={"instances": body}, **secret)
    metrics = requests.get(f"{server.url}/metrics").text
    assert "route=tf-serving model=m rows=7 status=200 ms=" in server.log.read_text()
    assert "swordfish" not in server.log.read_text() + metrics
    families = {family.name: family for family in text_string_to_metric_families(metrics)}
    assert {"route": "tf-serving", "model": "", "status": "404"} in [
        sample.labels for sample in families["bert_zoo_requests"].samples
    ]
    assert [sample.value for sample in families["bert_zoo_model_version"].samples] == [1, 1]


def test_a_port_in_use_is_named(server, versions, command):
    port = server.url.rpartition(":")[2]
    assert "Give another --port" in command("serve", model=versions["m"], port=port, status=1).err


def test_sigterm_lets_a_running_request_finish(server):
    """The last of this module, since it stops the server."""
    url, texts = f"{server.url}/v1/models/m:predict", [" ".join(TEXTS * 3)] * 2000
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(requests.post, url, json={"instances": texts})
        servers.until(lambda: "bert_zoo_queue 1.0" in requests.get(f"{server.url}/metrics").text)
        server.process.send_signal(signal.SIGTERM)
        assert len(reply.result().json()["predictions"]) == 2000
    assert server.process.wait(60) == 0 and "Traceback" not in server.log.read_text()
    with pytest.raises(zoo.InputError, match="the server does not answer"):
        zoo.Predictor(url)
