"""Each task's export, with each tokenizer, as a fresh `Session` finds it."""

import concurrent.futures
import json
import re
from pathlib import Path

import numpy as np
import pytest
from tensorflow.core.protobuf import config_pb2

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.serving import client, server_files
from tests import real_data, reference
from tests.fresh_session import ask_exports
from tests.samples import SAMPLES, TEXTS, assert_same, model_for

HOSTILE = ["", " \n\t", b"caf\xe9 \xff\xf0\x9f ok", "a\0b", "[MASK] " * 99, "wörd " * 200_000]
OUTPUTS = {
    "text-classification": "label score probabilities",
    "multi-label-classification": "labels label_count probabilities",
    "regression": "score",
    "token-classification": "entity_text entity_type entity_start entity_end entity_score "
    "entity_count",
    "question-answering": "answer start end score no_answer_score",
    "multiple-choice": "choice probabilities",
    "fill-mask": "tokens scores mask_count",
    "embedding": "embedding",
}
QUICK = [("token-classification", "roberta"), ("question-answering", "bert")]
FAMILIES = ["electra", "camembert", "distilbert", "xlm-roberta", "roberta", "mpnet", "modernbert"]
FAMILIES += ["bert"]  # one for each task
CASES = [
    pytest.param(task, family, marks=[] if (task, family) in QUICK else [pytest.mark.slow])
    for task in SAMPLES
    for family in ("bert", "roberta", "modernbert")
]
CASES += [
    pytest.param(task, family, marks=pytest.mark.slow)
    for task in ("token-classification", "fill-mask")
    for family in ("xlm-roberta", "mpnet", "electra")
]


def columns_for(model, texts):
    names = model.takes.signatures(model.settings)["serving_default"]
    x = {name: [[t, "Yes"] for t in texts] if name == "choices" else texts for name in names}
    return model.takes.request(x)


def rows_of(model, reply, request):
    return model.rows(
        reply | {name: request[name] for name in model.private_outputs if name in request}
    )


def floats_in(value):
    values = list(value.values()) if isinstance(value, dict) else value
    return (
        arrays.flatten(map(floats_in, values))
        if isinstance(values, list)
        else [value] * isinstance(value, float)
    )


@pytest.fixture(scope="module")
def exports(micro, tmp_path_factory):
    made = {}

    def export(task, family, precision="float32"):
        if (key := (task, family, precision)) not in made:
            model, folder = model_for(task, micro(family)), tmp_path_factory.mktemp("export")
            made[key] = model, zoo.export(model, folder, precision=precision)
        return made[key]

    return export


@pytest.mark.parametrize(("task", "family"), CASES)
def test_the_export_answers_as_the_model_does_whatever_shares_the_batch(exports, task, family):
    model, version = exports(task, family)
    real = real_data.banking_texts("test")[::200] if real_data.is_there() else []
    texts = [*TEXTS, "One [MASK] and another [MASK].", *real]
    plain, mixed = columns_for(model, texts), columns_for(model, HOSTILE + texts)
    batch = arrays.to_python(model.preprocess(plain))
    wrong_ids = {name: (np.array(values) * 1000 - 7000).tolist() for name, values in batch.items()}
    calls = [
        *(("serving_default", request) for request in (plain, mixed, {name: [] for name in plain})),
        ("tokenize", plain),
        ("token_ids", batch),
        ("token_ids", wrong_ids),
    ]
    ((alone, together, empty, tokens, raw, garbage),) = ask_exports([(version, calls)])

    assert set(alone) == {*OUTPUTS[task].split(), "truncated"}
    expected = [model.public(row) for row in model.inference.answer(plain)]
    assert_same(rows_of(model, alone, plain), expected)
    rows = rows_of(model, together, mixed)
    assert_same(rows[len(HOSTILE) :], expected)
    assert np.isfinite(floats_in([together, garbage])).all()
    assert [row["truncated"] for row in rows[:4] + rows[5:6]] == [False] * 4 + [True]
    assert empty == {name: [] for name in alone}
    assert set(tokens) == {*batch, "starts", "ends", "truncated"}
    assert {name: tokens[name] for name in batch} == batch
    np.testing.assert_allclose(
        raw[model.raw_output], model.logits(model.preprocess(plain)), atol=1e-5, rtol=1e-5
    )

    for text, row in zip(arrays.to_python(HOSTILE + texts), rows, strict=True):
        for span in row.get("entities", [row] if "answer" in row else []):
            assert text[span["start"] : span["end"]] == span.get("text", span.get("answer"))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ({"text": ["a"] * 4097}, "may have 4,096 rows. Send it in parts, or export with a higher"),
        ({"text": ["é" * 200_000] * 41}, "may have 4,000,000 characters"),
        ({"text": ["a " * 9000] * 65}, "may have 8,192 windows"),
    ],
)
def test_a_request_past_a_limit_is_refused_with_the_reason(local_tagger, x, message):
    with pytest.raises(zoo.InputError, match=message):
        local_tagger.answer(x)


@pytest.fixture(scope="module")
def local_tagger(exports):
    return client.LocalExport(exports("token-classification", "roberta")[1])


def test_a_list_with_no_rows_may_lack_its_other_dimensions(local_tagger):
    """As the REST API gives it. `Session.run` would check the rank, which the server does not."""
    signature = local_tagger.loaded.signatures["token_ids"]
    names = {"feed": [t.name for t in signature.inputs.values()]}
    options = config_pb2.CallableOptions(**names, fetch=[signature.outputs["logits"].name])
    call = local_tagger.loaded.session._make_callable_from_options(options)
    assert len(call(*[np.zeros([0], np.int32)] * 3)[0]) == 0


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
    loaded = client.LocalExport(exports(task, family)[1])
    requests = [dict.fromkeys(loaded.task.takes.forms[0], TEXTS[number:]) for number in range(5)]
    expected = list(map(loaded.answer, requests))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(loaded.answer, requests * 40)) == expected * 40
        before = resident_megabytes()
        assert list(pool.map(loaded.answer, requests * 160)) == expected * 160
    print(f"memory grew by {resident_megabytes() - before:.1f} MB")
    assert resident_megabytes() - before < 20


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_every_task_and_family_answers_under_the_servers_tensorflow(exports, precision):
    python = reference.ROOT / ".venvs/server/bin/python"
    if not python.exists():
        pytest.skip("needs TensorFlow 2.20: run tools/environment server")
    for task, family in zip(SAMPLES, FAMILIES, strict=True):
        _, version = exports(task, family, precision)
        request, reply = (
            json.loads((version / f"assets.extra/{name}.json").read_text())
            for name in ("request", "reply")
        )
        columns = arrays.Rows.of(request["instances"]).x
        warm_up = [(name, arrays.to_python(x)) for name, x in server_files.read_warm_up(version)]
        calls = [("serving_default", columns), ("serving_default", {n: [] for n in columns})]
        ((answered, empty, *_),) = ask_exports([(version, calls + warm_up)], python)
        tolerance = 1e-5 if precision == "float32" else 0.02
        assert_same(arrays.transpose(answered), reply["predictions"], tolerance)
        assert empty == {name: [] for name in answered}
