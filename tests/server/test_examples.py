"""`tf.train.Example`s over HTTP, beside what the export's own signatures answer."""

import base64

import hypothesis.strategies as st
import pytest
import requests
from hypothesis import given

from keras_bert_zoo.backend import arrays
from tests import tfrecords
from tests.fresh_session import ask_export
from tests.samples import SAMPLES, TEXTS, assert_same
from tests.server import servers

pytestmark = pytest.mark.integration

TASKS = {"m": "text-classification", "stars": "regression", "quiz": "multiple-choice"}
ROWS = [{"text": text, "label": 1} for text in TEXTS]


@pytest.fixture(scope="module")
def post(exports, tmp_path_factory):
    versions = {name: exports(task)[1] for name, task in TASKS.items()}
    with servers.command(*servers.linked(tmp_path_factory.mktemp("served"), **versions)) as server:
        yield lambda path, **body: requests.post(f"{server.url}/v1/models/{path}", json=body)


def in_a_session(version, signature, key, rows):
    serialized = [{"hex": tfrecords.example(row).hex()} for row in rows]
    return ask_export(version, [(signature, {key: serialized})])[0]


def test_classify_and_regress_answer_in_tf_servings_form(post, exports):
    outputs = in_a_session(exports(TASKS["m"])[1], "classification", "inputs", ROWS)
    pairs = [
        list(map(list, zip(*row, strict=True)))
        for row in zip(outputs["classes"], outputs["scores"], strict=True)
    ]
    for named in ({}, {"signature_name": "classification"}):
        assert_same(post("m:classify", examples=ROWS, **named).json(), {"results": pairs})
    scores = in_a_session(exports(TASKS["stars"])[1], "regression", "inputs", ROWS)["outputs"]
    encoded = {"b64": base64.b64encode(TEXTS[2].encode()).decode()}
    examples = [{}, {"text": [TEXTS[1]]}, {"text": encoded}]
    reply = post("stars/versions/1:regress", context=ROWS[0], examples=examples)
    assert_same(reply.json(), {"results": scores[:3]})


@pytest.mark.parametrize("name", ["m", "quiz"])
def test_predict_takes_serialized_examples(post, exports, name):
    rows = arrays.transpose(SAMPLES[TASKS[name]].x)
    inputs = [{"b64": base64.b64encode(tfrecords.example(row)).decode()} for row in rows]
    reply = post(f"{name}:predict", signature_name="examples", inputs=inputs).json()
    assert_same(
        reply["outputs"], in_a_session(exports(TASKS[name])[1], "examples", "examples", rows)
    )


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [
        ("stars:classify", {"examples": ROWS}, "stars is regression, so use :predict"),
        ("m:classify", {"examples": []}, "a list of one or more"),
        ("m:classify", {"examples": ROWS, "signature_name": "text"}, "must be classification"),
        (
            "m:classify",
            {"examples": [ROWS[0], {"body": "a"}]},
            "text, with one value. This is about row 1",
        ),
        ("m:classify", {"examples": [{"text": 7}]}, "of string values"),
        ("m:classify", {"examples": ROWS * 1000}, "may have 4,096 rows"),
        ("m:predict", {"signature_name": "examples", "inputs": ["text"]}, "tf.train.Example"),
    ],
)
def test_a_wrong_request_is_refused_with_the_reason(post, path, body, message):
    reply = post(path, **body)
    assert reply.status_code == 400 and message in reply.json()["error"]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["text", "b64"]), inner)
    ),
    max_leaves=5,
)


@given(JSON, JSON)
def test_any_json_is_answered_or_refused(post, example, context):
    assert post("m:classify", examples=[example], context=context or {}).status_code in (200, 400)
