"""Each task's export, with each tokenizer, as a fresh `Session` finds it."""

import concurrent.futures
import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import config_pb2

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.session import LoadedExport
from keras_bert_zoo.formats.warm_up import read_warm_up
from keras_bert_zoo.inference.input_columns import as_request
from keras_bert_zoo.inference.predictions import unpadded
from keras_bert_zoo.prediction.runtimes.base import Request
from keras_bert_zoo.prediction.runtimes.saved_model import SavedModelRuntime
from tests import real_data, reference
from tests.fresh_session import ask_exports
from tests.samples import FAMILY_OF, SAMPLES, TEXTS, assert_same, model_for

pytestmark = pytest.mark.integration

HOSTILE = ["", " \n\t", b"caf\xe9 \xff\xf0\x9f ok", "a\0b", "[MASK] " * 99, "wörd " * 200_000]
OUTPUTS = {
    "text-classification": "label score probabilities",
    "multi-label-classification": "labels label_count probabilities",
    "regression": "score",
    "token-classification": "entity_text entity_type entity_start entity_end entity_score "
    "entity_count",
    "question-answering": "answer start end score no_answer_score",
    "multiple-choice": "choice probabilities",
    "fill-mask": "tokens scores ids mask_count",
    "embedding": "embedding token_count",
}
QUICK = [("token-classification", "roberta"), ("question-answering", "bert")]
PAIRINGS = [*FAMILY_OF.items(), ("text-classification", "deberta-v2")]  # with the two above
FURTHER = [
    *itertools.product(SAMPLES, ["bert", "roberta", "modernbert"]),
    *itertools.product(["token-classification", "fill-mask"], ["xlm-roberta", "mpnet", "electra"]),
]
CASES = [
    *QUICK,
    *(pytest.param(*case, marks=pytest.mark.thorough) for case in PAIRINGS if case not in QUICK),
    *(pytest.param(*case, marks=pytest.mark.slow) for case in FURTHER if case not in PAIRINGS),
]
WITHOUT_WARM_UP = [
    ("tokens", as_request({"tokens": [["In", "St.", "Ives"], []]})),
    ("entity_threshold", {"text": TEXTS, "entity_threshold": [0.1] * len(TEXTS)}),
    ("description", {"text": [""]}),
]


def columns_for(model, texts):
    names = model.example_spec.signatures(model.settings)["serving_default"]
    x = {name: [[t, "Yes"] for t in texts] if name == "choices" else texts for name in names}
    return as_request(x)


def rows_of(model, reply, request):
    return unpadded(
        reply | {name: request[name] for name in model.private_outputs if name in request}
    )


def floats_in(value):
    values = list(value.values()) if isinstance(value, dict) else value
    return (
        arrays.flatten(map(floats_in, values))
        if isinstance(values, list)
        else [value] * isinstance(value, float)
    )


@pytest.mark.parametrize(("task", "family"), CASES)
def test_the_export_answers_as_the_model_does_whatever_shares_the_batch(exports, task, family):
    model, version = exports(task, family)
    real = real_data.banking_texts("test")[::200] if real_data.is_there() else []
    texts = [*TEXTS, "One [MASK] and another [MASK].", *real]
    is_read_whole = model.settings.slides  # and so is refused past the limit, and not cut
    hostile = [text[:20_000] for text in HOSTILE] if is_read_whole else HOSTILE
    plain, mixed = columns_for(model, texts), columns_for(model, hostile + texts)
    # A reply can hold a masked LM's logits for about a hundred tokens.
    few = columns_for(model, [TEXTS[1], "One [MASK]."]) if task == "fill-mask" else plain
    batch = arrays.to_python(model.preprocess(few))
    wrong_ids = {name: (np.array(values) * 1000 - 7000).tolist() for name, values in batch.items()}
    calls = [
        *(("serving_default", request) for request in (plain, mixed, {name: [] for name in plain})),
        ("tokenize", few),
        ("token_ids", batch),
        ("token_ids", wrong_ids),
    ]
    ((alone, together, empty, tokens, raw, garbage),) = ask_exports([(version, calls)])

    assert set(alone) == {*OUTPUTS[task].split(), "truncated"}
    expected = [model.public(row) for row in model.inference.predict_batch(plain)]
    assert_same(rows_of(model, alone, plain), expected)
    rows = rows_of(model, together, mixed)
    assert_same(rows[len(HOSTILE) :], expected)
    assert np.isfinite(floats_in([together, garbage])).all()
    is_cut = task != "token-classification"  # a span model cuts the text that is its question
    assert [row["truncated"] for row in rows[:4] + rows[5:6]] == [False] * 4 + [is_cut]
    assert empty == {name: [] for name in alone}
    assert set(tokens) == {*batch, "starts", "ends", "truncated"}
    assert {name: tokens[name] for name in batch} == batch
    np.testing.assert_allclose(
        raw[model.raw_output], model.logits(model.preprocess(few)), atol=1e-5, rtol=1e-5
    )

    for text, row in zip(arrays.to_python(hostile + texts), rows, strict=True):
        for span in row.get("entities", [row] if "answer" in row else []):
            assert text[span["start"] : span["end"]] == span.get("text", span.get("answer"))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"text": ["a"] * 4097}, "may have 4,096 rows. Send it in parts, or export with a higher"),
        ({"text": ["é" * 100_000] * 41}, "may have 4,000,000 characters"),
        ({"text": ["a", "é" * 100_001]}, "a text may have 100,000 characters, since this model"),
        ({"text": ["a " * 9000] * 65}, "may have 8,192 windows"),
    ],
)
def test_a_request_past_a_limit_is_refused_with_the_reason(local_tagger, x, message):
    with pytest.raises(zoo.InputError, match=message):
        local_tagger.predict_batch(x)


@pytest.fixture(scope="module")
def local_tagger(exports):
    return SavedModelRuntime(exports("token-classification", "roberta")[1])


@pytest.fixture(scope="module")
def tagger_session(local_tagger):
    return LoadedExport(str(local_tagger.version))


def as_the_server_calls(export, name, **inputs):
    """`Session.run` would check the ranks, which the server does not."""
    signature = export.signatures[name]
    fed, fetched = ([t.name for t in own.values()] for own in (signature.inputs, signature.outputs))
    options = config_pb2.CallableOptions(feed=fed, fetch=fetched)
    call = export.session._make_callable_from_options(options)
    values = (
        np.array(inputs[key], np.int32 if name == "token_ids" else bytes)
        for key in signature.inputs
    )
    return dict(zip(signature.outputs, call(*values), strict=True))


def test_a_list_with_no_rows_may_lack_its_other_dimensions(tagger_session):
    empty = {"input_ids": [], "segment_ids": [], "lengths": []}
    assert len(as_the_server_calls(tagger_session, "token_ids", **empty)["logits"]) == 0


def test_a_list_of_words_may_be_empty_or_have_a_wrong_count(local_tagger):
    def tag_counts(**inputs):
        return local_tagger.call(Request("tokens", inputs))["tag_count"].tolist()

    assert tag_counts(tokens=[["a", ""]] * 3, token_count=[-1, 2, 99]) == [0, 2, 2]
    assert tag_counts(tokens=np.zeros((0, 0), object), token_count=[]) == []


@pytest.mark.thorough
def test_an_export_reads_words_in_their_document_as_the_model_does(nano, tmp_path):
    model = model_for("token-classification", nano.model, document_context=True)
    words = {"tokens": [["we", "go"], ["there"]]}
    export = zoo.Predictor(zoo.export(model, tmp_path))
    for x in (words, words | {"before": ["", "we go"], "after": ["there is food", "far"]}):
        assert_same(export(x), zoo.Predictor(model)(x))


IDS = {"input_ids": [[0, 9, 2]] * 2, "segment_ids": [[0] * 3] * 2, "lengths": [3, 3]}


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("serving_default", {"text": "a"}, "text must be a list, with an entry for each row"),
        ("serving_default", {"text": [["a", "b"]]}, r"text must be a list, .* is\] \[1 2\]"),
        ("token_ids", IDS | {"input_ids": [0, 9]}, "input_ids must be a list of lists"),
        ("token_ids", IDS | {"lengths": [[3], [3]]}, "lengths must be a list, "),
        ("token_ids", IDS | {"lengths": [3]}, "must have equal numbers of rows"),
    ],
)
def test_a_malformed_request_gets_a_plain_message(tagger_session, name, inputs, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"request is malformed: .*{message}"):
        as_the_server_calls(tagger_session, name, **inputs)


def test_questions_and_contexts_must_be_as_many(exports):
    export = SavedModelRuntime(exports("question-answering", "bert")[1])
    with pytest.raises(tf.errors.InvalidArgumentError, match="must have equal numbers of rows"):
        as_the_server_calls(
            LoadedExport(export.name), "serving_default", question=["Who?"], context=["I", "You"]
        )
    with pytest.raises(zoo.InputError, match="a text may have 100,000 characters"):
        export.predict_batch({"question": ["Who?"], "context": ["a " * 50_001]})


def test_a_tagger_reads_a_long_text_to_its_end(exports, local_tagger):
    text = " ".join(TEXTS * 300)
    (expected,) = exports("token-classification", "roberta")[0].predict([text], verbose=0)
    (row,) = local_tagger.predict_batch({"text": [text]})
    assert len(text) > 50_000 and not row["truncated"] and expected[-1]["end"] > len(text) - 200
    assert [e["start"] for e in row["entities"][-20:]] == [e["start"] for e in expected[-20:]]


def test_one_row_of_many_entities_cannot_pad_a_reply_past_its_limit(local_tagger):
    with pytest.raises(zoo.InputError, match=r"5,000,000 values in its reply.*--max_reply_values"):
        local_tagger.predict_batch({"text": [" ".join(TEXTS * 60)] + [""] * 4095})


def test_a_text_past_the_given_windows_is_refused_and_not_warmed_up_with(nano, tmp_path):
    model = model_for("token-classification", nano.model, max_seq_length=48)
    export = SavedModelRuntime(zoo.export(model, tmp_path, max_windows=1, max_reply_values=400))
    with pytest.raises(zoo.InputError, match="a text may have 1 windows, since this model reads"):
        export.predict_batch({"text": ["the " * 60]})
    with pytest.raises(zoo.InputError, match="400 values in its reply"):
        export.call(Request("token_ids", {name: own * 40 for name, own in IDS.items()}))
    warm_up = list(read_warm_up(export.version))
    assert len(warm_up) > 3 and all(export.call(Request(*request)) for request in warm_up)


def resident_megabytes():
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="reads memory use from /proc")
@pytest.mark.parametrize(
    ("task", "family"),
    [
        ("token-classification", "roberta"),
        pytest.param("question-answering", "bert", marks=pytest.mark.slow),
    ],
)
def test_eight_threads_get_the_single_threaded_answers_in_flat_memory(exports, task, family):
    loaded = SavedModelRuntime(exports(task, family)[1])
    requests = [
        dict.fromkeys(loaded.signatures["serving_default"], TEXTS[number:]) for number in range(5)
    ]
    expected = list(map(loaded.predict_batch, requests))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(loaded.predict_batch, requests * 40)) == expected * 40
        before = resident_megabytes()
        assert list(pool.map(loaded.predict_batch, requests * 160)) == expected * 160
    print(f"memory grew by {resident_megabytes() - before:.1f} MB")
    assert resident_megabytes() - before < 20


@pytest.mark.thorough
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_every_task_and_family_answers_under_the_servers_tensorflow(exports, precision):
    python = reference.ROOT / ".venvs/server/bin/python"
    if not python.exists():
        pytest.skip("needs TensorFlow 2.20: run tools/environment server")
    for task, family in PAIRINGS:
        _, version = exports(task, family, precision)
        request, reply = (
            json.loads((version / f"assets.extra/{name}.json").read_text())
            for name in ("request", "reply")
        )
        columns = arrays.ExampleColumns.of(request["instances"]).x
        warm_up = [(name, arrays.to_python(x)) for name, x in read_warm_up(version)]
        calls = [("serving_default", columns), ("serving_default", {n: [] for n in columns})]
        calls += WITHOUT_WARM_UP if task == "token-classification" else []
        ((answered, empty, *_),) = ask_exports([(version, calls + warm_up)], python)
        assert empty == {name: [] for name in reply["predictions"][0]}
        assert np.isfinite(floats_in(answered)).all()
        tolerance = 1e-5 if precision == "float32" else 0.02
        assert_same(arrays.transpose(answered), reply["predictions"], tolerance)
