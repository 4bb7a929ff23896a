import collections
import concurrent.futures
import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config import model_server_config_pb2

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.startup import SERVER_ENVIRONMENT
from keras_bert_zoo.exporting import compatibility, request_limits, tf_serving
from keras_bert_zoo.exporting.export import publish
from keras_bert_zoo.files import atomic
from keras_bert_zoo.formats.export_folder import DESCRIPTION
from keras_bert_zoo.formats.warm_up import read_warm_up
from keras_bert_zoo.inference.predictions import unpadded
from tests import real_data
from tests.fresh_session import ask_export
from tests.samples import TEXTS, assert_same, model_for

pytestmark = pytest.mark.integration


def extra(version, name):
    return json.loads((version / f"assets.extra/{name}.json").read_text())


@pytest.fixture(scope="module")
def served(micro, tmp_path_factory):
    model = model_for("text-classification", micro())
    folder = tmp_path_factory.mktemp("exports") / "reviews"
    (folder / "7").mkdir(parents=True)
    return model, zoo.export(model, folder, max_seq_length=9)


def test_a_version_follows_the_last_and_comes_with_the_servers_files(served):
    model, version = served
    assert sorted(path.name for path in version.parent.iterdir()) == [
        "7",
        "8",
        "models.config",
        "monitoring.config",
    ]
    assert model.settings.max_seq_length == 512 and extra(version, "labels") == model.labels
    config = text_format.Parse(
        (version.parent / "models.config").read_text(), model_server_config_pb2.ModelServerConfig()
    )
    assert config.model_config_list.config[0].base_path == "/models/reviews"
    instructions = tf_serving.instructions(version)
    assert (
        "tensorflow/serving:2.20.0" in instructions and "/v1/models/reviews:predict" in instructions
    )
    assert "-e TF_ENABLE_ONEDNN_OPTS=1 -e TF_ONEDNN_ASSUME_FROZEN_WEIGHTS=1 " in instructions

    assert "batching" not in instructions
    assert re.findall(r"-p (\S+)", instructions) == ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    assert "--monitoring_config_file=/models/reviews/monitoring.config " in instructions
    monitoring = (version.parent / "monitoring.config").read_text()
    assert monitoring.split()[:4] == ["prometheus_config", "{", "enable:", "true"]
    timeout = 1000 * (30 + extra(version, "keras_bert_zoo")["slowest_seconds"])
    assert f"--rest_api_timeout_in_ms={timeout}\n" in instructions

    warm_up = [(name, arrays.to_python(x)) for name, x in read_warm_up(version)]
    assert arrays.transpose(warm_up[0][1]) == extra(version, "request")["instances"]
    counts = collections.Counter(name for name, _ in warm_up)
    assert counts == dict.fromkeys(
        ["serving_default", "text", "text_pair", "tokenize", "token_ids"], 6
    )
    reply, twin, *_ = ask_export(version, warm_up)
    assert twin == reply
    assert_same(arrays.transpose(reply), extra(version, "reply")["predictions"])
    assert reply["truncated"] == [True, False]


@pytest.mark.slow
def test_only_the_named_signatures_are_warmed(nano, tmp_path):
    model = model_for("embedding", nano.model)
    with pytest.raises(zoo.InputError, match="signatures: serving_default, tokenize, token_ids"):
        zoo.export(model, tmp_path, warm_up=["text_pair"])
    version = zoo.export(model, tmp_path, warm_up=["token_ids"])
    assert [name for name, _ in read_warm_up(version)] == ["token_ids"] * 6


def test_an_earlier_batching_config_is_warned_of_and_left_alone(tmp_path, caplog):
    tf_serving.write_configs(tmp_path)
    assert not caplog.text
    (tmp_path / "batching.config").write_text("num_batch_threads { value: 2 }\n")
    tf_serving.write_configs(tmp_path)
    assert "hang TF-Serving" in caplog.text and (tmp_path / "batching.config").exists()


def test_the_printed_lines_of_a_copied_folder_follow_its_config(served, tmp_path):
    copy = shutil.copytree(served[1].parent, tmp_path / "copy")
    instructions = tf_serving.instructions(copy / "8")
    assert f"-v {copy}:/models/reviews:ro " in instructions and "/models/copy" not in instructions
    (copy / "models.config").write_text("model_config_list {\n  name: 3")
    with pytest.raises(zoo.InputError, match=r"models\.config:2:"):
        tf_serving.instructions(copy / "8")


def test_the_timeout_allows_for_the_largest_request():
    """BERT-base took 1.26 seconds for 32 rows of about 25 tokens, on two cores."""
    loss_sums = 1.26 / (32 * 25) * 4096 * 128
    assert (
        2 * loss_sums
        < request_limits.slowest_seconds([zoo.EncoderConfig()], 4096, 128)
        < 8 * loss_sums
    )


def test_a_version_that_would_break_clients_needs_force_and_leftovers_go(served, nano, tmp_path):
    folder = shutil.copytree(served[1].parent, tmp_path / "reviews")
    (folder / ".partial-0123456789ab/variables").mkdir(parents=True)
    before, embedder = {*os.listdir(served[1].parent)}, model_for("embedding", nano.model)
    with atomic.scratch_folder(folder) as in_use:
        with pytest.raises(zoo.InputError, match=r"8 would break: it is text-class.*--force"):
            zoo.export(embedder, folder)
        assert {*os.listdir(folder)} == {*before, in_use.name}
    assert zoo.export(embedder, folder, force=True).name == "9"
    with pytest.raises(zoo.InputError, match="embedding of serving_default has 8 values, not 16"):
        zoo.export(embedder, folder, dimensions=8)


def _without_scores(signatures):
    del signatures["text"].outputs["score"]


@pytest.mark.parametrize(
    ("labels", "change", "message"),
    [
        (["bad", "good", "so-so", "odd"], id, None),
        (["bad", "good"], id, "the labels so-so are gone"),
        (["good", "bad", "so-so"], id, "the order of probabilities becomes good, bad"),
        (None, lambda own: own["text"].outputs.get_or_create("more"), None),
        (None, lambda own: own["text"].inputs.get_or_create("more"), "text takes more, text, not"),
        (None, _without_scores, "text no longer gives score"),
        (None, lambda own: own.pop("token_ids"), "the signature token_ids is gone"),
    ],
)
def test_which_changes_break_clients(served, tmp_path, labels, change, message):
    new = shutil.copytree(served[1], tmp_path / "new")
    saved = saved_model_pb2.SavedModel.FromString((new / "saved_model.pb").read_bytes())
    change(saved.meta_graphs[0].signature_def)
    (new / "saved_model.pb").write_bytes(saved.SerializeToString())
    described = extra(new, "keras_bert_zoo")
    described["settings"]["labels"] = labels or served[0].labels
    (new / DESCRIPTION).write_text(json.dumps(described))
    with pytest.raises(zoo.InputError, match=message) if message else contextlib.nullcontext():
        compatibility.check_successor(served[1], new)


def test_two_exports_that_finish_at_once_get_a_version_each(tmp_path):
    scratches = [tmp_path / f".scratch{number}" for number in range(16)]
    for scratch in scratches:
        (scratch / "variables").mkdir(parents=True)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        published = pool.map(lambda scratch: publish(scratch, tmp_path), scratches)
    assert sorted(int(version.name) for version in published) == list(range(1, 17))


def test_predict_queries_the_newest_version_with_texts_or_pairs(served, command, tmp_path):
    model, version = served
    for x in ({"text": ["Bad.", "Good"]}, {"text": ["Bad.", "Good"], "text_pair": ["Yes", "No"]}):
        (tmp_path / "rows.json").write_text(json.dumps(arrays.transpose(x)))
        printed = command("predict", model=version.parent, input_file=tmp_path / "rows.json")
        answers = map(model.public, model.inference.predict_batch(x))
        assert_same(
            list(map(json.loads, printed.out.splitlines())),
            [row | answer for row, answer in zip(arrays.transpose(x), answers, strict=True)],
        )


def own_model(folder, last_layer):
    text = keras.Input((), dtype="string", name="text")
    batch = zoo.Tokenizer.from_pretrained(folder, max_seq_length=12)(text)
    pooled = zoo.Encoder.from_pretrained(folder)(batch)["pooled_output"]
    return keras.Model(text, {"stars": last_layer(keras.layers.Dropout(0.5)(pooled))})


@pytest.mark.thorough
def test_a_users_own_model_trains_saves_and_exports(micro, command, tmp_path):
    model, texts = own_model(micro("roberta"), keras.layers.Dense(1)), tf.constant(TEXTS)
    model.compile(keras.optimizers.SGD(0.01), "mse")
    before = model(texts)["stars"]
    model.fit(texts, {"stars": np.full(5, 3.0)}, epochs=5, verbose=0)
    expected = model(texts)["stars"].numpy()
    assert (np.abs(expected - 3) < np.abs(before - 3)).all()

    model.save(tmp_path / "own.keras")
    command("export", model=tmp_path / "own.keras", export_dir=tmp_path / "own")
    batch = arrays.to_python(model.layers[1](TEXTS))
    reply, from_ids = ask_export(
        tmp_path / "own/1", [("serving_default", {"text": TEXTS}), ("token_ids", batch)]
    )
    assert_same(reply, {"stars": expected, "truncated": [True, False, True, False, False]})
    assert_same(from_ids["stars"], expected)


@pytest.mark.fresh_process
@pytest.mark.parametrize(
    ("function", "message"),
    [
        pytest.param(
            lambda x: tf.ensure_shape(tf.py_function(tf.abs, [x], tf.float32), x.shape),
            "fails in a Session",
            marks=pytest.mark.slow,
        ),
        (lambda x: tf.function(tf.abs, jit_compile=True)(x), "cannot run XlaLaunch"),
        (lambda x: tf.cast(x, tf.float16), "float16, which the REST API cannot carry"),
        (lambda x: tf.reduce_sum(x, axis=0), "does not have the batch as its first dimension"),
        pytest.param(lambda x: x / 0, "not finite", marks=pytest.mark.slow),
    ],
)
def test_an_export_that_the_server_would_fail_on_is_not_published(
    nano, tmp_path, function, message
):
    with pytest.raises(zoo.InputError, match=message):
        zoo.export(
            own_model(nano.model, keras.layers.Lambda(function, output_shape=(16,))), tmp_path
        )
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_base_checkpoints_export_at_their_size_and_read_a_long_text_to_its_end(command, tmp_path):
    words = json.loads(real_data.path("squad/dev-v1.1.json").read_text())["data"][3]["paragraphs"]
    filler = " ".join(" ".join(paragraph["context"] for paragraph in words).split()[:5000])
    text = f"{filler}. The lighthouse 🙂 on the Zürich lake is kept by Renée Okafor."
    assert len(text.split()) > 5000

    command("export", model="dslim/bert-base-NER", export_dir=tmp_path / "ner", doc_stride=126)
    size = sum(path.stat().st_size for path in (tmp_path / "ner").rglob("*"))
    weights = 4 * zoo.load("dslim/bert-base-NER").count_params()
    print(f"the export has {size:,} bytes, and its weights {weights:,}")
    assert size <= 1.05 * weights + 10e6
    (reply,) = ask_export(tmp_path / "ner/1", [("serving_default", {"text": [text]})])
    last = unpadded(reply)[0]["entities"][-1]
    assert (last["type"], text[last["start"] : last["end"]]) == ("PER", "Renée Okafor")

    command(
        "export", model="deepset/roberta-base-squad2", export_dir=tmp_path / "qa", doc_stride=300
    )
    request = {"question": ["Who keeps the lighthouse on the lake?"], "context": [text]}
    (reply,) = ask_export(tmp_path / "qa/1", [("serving_default", request)])
    assert reply["answer"] == [text[reply["start"][0] : reply["end"][0]]] == ["Renée Okafor"]
    assert reply["truncated"] == [False]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not on PATH"
)
def test_the_real_server_answers_by_rest_and_grpc(served):
    import grpc

    _, version = served
    grpc_port, rest_port = free_port(), free_port()
    flags = {"port": grpc_port, "rest_api_port": rest_port, "model_name": "reviews"}
    flags |= {"model_base_path": version.parent}
    server = subprocess.Popen(
        ["tensorflow_model_server", *(f"--{k}={v}" for k, v in flags.items())],
        env=os.environ | SERVER_ENVIRONMENT,
    )
    try:
        body, expected = extra(version, "request"), extra(version, "reply")
        request = predict_pb2.PredictRequest()
        request.model_spec.name = "reviews"
        request.inputs["text"].CopyFrom(
            tf.make_tensor_proto([row["text"] for row in body["instances"]])
        )
        with grpc.insecure_channel(f"127.0.0.1:{grpc_port}") as channel:
            stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
            outputs = stub.Predict(request, timeout=120, wait_for_ready=True).outputs
        reply = arrays.to_python({name: tf.make_ndarray(outputs[name]) for name in outputs})
        assert_same(arrays.transpose(reply), expected["predictions"])

        time.sleep(1)  # the REST port opens after the gRPC one
        url = f"http://127.0.0.1:{rest_port}/v1/models/reviews:predict"
        with urllib.request.urlopen(url, json.dumps(body).encode(), timeout=60) as response:
            assert_same(json.load(response), expected)
    finally:
        server.kill()
        server.wait()
