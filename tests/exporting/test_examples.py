"""The signatures that take `tf.train.Example`s."""

import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.session import LoadedExport
from keras_bert_zoo.formats.warm_up import read_warm_up
from keras_bert_zoo.inference.input_columns import as_request
from tests import reference, tfrecords
from tests.fresh_session import ask_exports
from tests.samples import SAMPLES, TEXTS, assert_same, model_for

pytestmark = pytest.mark.integration


@pytest.mark.thorough
@pytest.mark.parametrize("task", SAMPLES)
def test_examples_get_the_answers_of_texts_under_the_servers_tensorflow(exports, task):
    python = reference.ROOT / ".venvs/server/bin/python"
    if not python.exists():
        pytest.skip("needs TensorFlow 2.20: run tools/environment server")
    x = {name: column for name, column in SAMPLES[task].x.items() if name != "text_pair"}
    serialized = [
        {"hex": tfrecords.example(row | {"label": 1}).hex()} for row in arrays.transpose(x)
    ]
    method = "regression" if task == "regression" else "classification"
    calls = [("serving_default", as_request(x)), ("examples", {"examples": serialized})]
    calls.append(("examples", {"examples": []}))
    if task in ("text-classification", "multi-label-classification", "regression"):
        calls.append((method, {"inputs": serialized}))
    model, version = exports(task)
    ((of_texts, of_examples, of_none, *others),) = ask_exports([(version, calls)], python)
    assert of_examples == of_texts and of_none == {name: [] for name in of_texts}
    if task == "regression":
        assert others == [{"outputs": of_texts["score"]}]
    elif others:
        assert others == [{"classes": [model.labels] * 5, "scores": of_texts["probabilities"]}]


@pytest.mark.parametrize(
    ("task", "name", "method", "outputs"),
    [
        ("text-classification", "classification", "classify", {"classes": 2, "scores": 2}),
        ("regression", "regression", "regress", {"outputs": 1}),
    ],
)
def test_they_are_what_tf_servings_classify_and_regress_demand(
    exports, task, name, method, outputs
):
    """By its classifier.cc and regressor.cc. No warm-up packs the weights for them."""
    _, version = exports(task)
    signature = LoadedExport(str(version)).signatures[name]
    assert signature.method_name == f"tensorflow/serving/{method}"
    assert {key: info.dtype for key, info in signature.inputs.items()} == {"inputs": tf.string}
    assert {key: len(info.tensor_shape.dim) for key, info in signature.outputs.items()} == outputs
    assert all(o.dtype == tf.float32 for key, o in signature.outputs.items() if key != "classes")
    assert not {name, "examples"} & {warmed for warmed, _ in read_warm_up(version)}


@pytest.fixture(scope="module")
def limited(nano, tmp_path_factory):
    model = model_for("multiple-choice", nano.model, columns={"context": "story"})
    limits = {"max_rows": 3, "max_characters": 50, "max_request_characters": 300}
    version = zoo.export(model, tmp_path_factory.mktemp("limited"), warm_up=("examples",), **limits)
    return version, LoadedExport(str(version))


def ask(export, *rows):
    return export.call("examples", {"examples": list(map(tfrecords.example, rows))})


ROW = {"context": TEXTS[1], "choices": ["we go", "is far"]}


def test_the_trained_column_a_stated_count_and_the_limits_are_obeyed(limited):
    version, export = limited
    renamed = ROW | {"story": ROW["context"], "context": "other words"}
    padded = ROW | {"choices": [*ROW["choices"], ""], "choice_count": 2}
    plain, *others = ask(export, ROW, renamed, padded)["probabilities"]
    assert_same(others, [plain.tolist()] * 2)
    assert ask(export, ROW, ROW | {"context": "a" * 51})["truncated"].tolist() == [False, True]
    warm_up = list(read_warm_up(version))
    assert len(warm_up) > 1 and all(
        name == "examples" and export.call(name, x) for name, x in warm_up
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([ROW] * 4, "it may have 3 rows"),
        ([ROW, {"choices": ["a"]}], r"needs the feature context, with one value.*rows\] \[1\]"),
        ([ROW | {"context": ["a", "b"]}], "needs the feature context, with one value"),
        ([ROW, ROW | {"choices": [""] * 151}], "300 values in a feature"),
    ],
)
def test_a_wrong_example_is_refused_with_the_reason(limited, rows, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ask(limited[1], *rows)
