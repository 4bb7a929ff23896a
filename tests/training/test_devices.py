"""What matters on a GPU or a TPU, by the nearest means that a CPU has."""

import json
import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import strategies
from keras_bert_zoo.exporting import sample_requests, verify
from keras_bert_zoo.exporting.export import serving_copy
from keras_bert_zoo.exporting.quantization import QuantizedWeights
from keras_bert_zoo.exporting.signatures import Signature
from keras_bert_zoo.layers import parts
from keras_bert_zoo.specs.training import Execution
from keras_bert_zoo.training.objective import LossSums, Objective
from keras_bert_zoo.training.step import TrainingStep
from tests.samples import SAMPLES, TEXTS, assert_same, model_for, quick_only

pytestmark = [pytest.mark.traced, pytest.mark.integration]

OTHER = "/device:CPU:1"  # which stands in for a GPU


@pytest.fixture
def visible_gpu(monkeypatch):
    gpu = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: [gpu])


def test_keras_leaves_xla_off_for_a_model_on_the_encoder(nano, visible_gpu):
    shapes = {"input_ids": (None,), "segment_ids": (None,), "lengths": ()}
    x = {name: keras.Input(shape, dtype="int32", name=name) for name, shape in shapes.items()}
    ours = keras.Model(x, zoo.Encoder.from_pretrained(nano.model)(x))
    plain = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    for model in (ours, plain):
        model.compile()
    assert plain.jit_compile and not ours.jit_compile


def test_under_a_users_own_xla_no_shape_depends_on_the_lengths(nano):
    encoder, tokenizer = (
        zoo.Encoder.from_pretrained(nano.model),
        zoo.Tokenizer.from_pretrained(nano.model),
    )
    compiled = tf.function(lambda batch: encoder(batch)["pooled_output"], jit_compile=True)
    batch = tokenizer(TEXTS[:2])
    shorter = batch | {"lengths": batch["lengths"] - 1}
    assert "s32[2]{0} parameter" in compiled.experimental_get_compiler_ir(batch)("hlo")
    assert_same(compiled(shorter).numpy(), encoder(shorter)["pooled_output"].numpy())


def test_under_xla_each_replica_and_each_late_step_has_its_own_dropout(nano):
    with strategies.create("mirrored").scope():
        model = model_for("regression", nano.model)
        model.compile(keras.optimizers.SGD(0.0), jit_compile=True)

    def measure(element, seed, global_counts):
        mask = tf.cast(parts.draw_dropout(tf.ones([20]), 0.5, seed)[0], tf.float32)
        code = tf.reduce_sum(mask * 2.0 ** np.arange(20))
        is_first = tf.cast(element.weights[0] == 1, tf.float32)
        sums = {"first": code * is_first, "second": code * (1 - is_first), "items": tf.ones([])}
        return LossSums(sums | {"loss": tf.reduce_sum(model.head.logits.bias)}, ())

    step, codes = TrainingStep(model, Objective(measure), 0, Execution()), set()
    element = model.element(model.checked_examples(TEXTS[:2], [0, 0], [1, 2]))
    for done in (0, 2**19):  # whose seeds are 2**32 apart
        model.optimizer.iterations.assign(done)
        codes |= {*map(step.on_batch(element).sums.get, ("first", "second"))}
    assert len(codes) == 4


@pytest.mark.parametrize("task", quick_only(SAMPLES, "token-classification"))
def test_text_stays_on_the_cpu_and_the_encoder_does_not(nano, task):
    model = model_for(task, nano.model)

    @tf.function(autograph=False)
    def answer(features):
        with tf.device(OTHER):
            return model.inference.respond(features)[0]

    graph = answer.get_concrete_function(model.features(SAMPLES[task].x)).graph
    on_other = [op for op in graph.get_operations() if op.device.endswith(OTHER)]
    assert "While" in str({op.type for op in on_other})
    for op in on_other:
        assert op.type != "Bincount" and tf.string not in [
            t.dtype for t in (*op.inputs, *op.outputs)
        ], op
    with tf.device(OTHER):
        made = [
            model.tokenizer(TEXTS),
            model.tokenizer.tokenize(TEXTS).values,
            model.preprocess(*SAMPLES[task][1:]),
        ]
    assert {tensor.device[-5:] for tensor in tf.nest.flatten(made)} == {"CPU:0"}


@pytest.mark.fresh_process
def test_an_export_is_checked_on_the_cpu(nano, tmp_path, monkeypatch):
    devices, environments = [], []
    signature = Signature(lambda _: devices.append(tf.add(1.0, 1.0).device) or {}, {})
    with tf.device(OTHER):
        copy = serving_copy(model := model_for("regression", nano.model), {})
        sample_requests.sample_calls(copy, {"serving_default": signature})
    assert model.weights[0].value.device.endswith(OTHER)
    assert {name[-5:] for name in (*devices, *(own.value.device for own in copy.weights))} == {
        "CPU:0"
    }

    def run(command, env, **_):
        environments.append(env)
        report = json.dumps({"ops": [], "core_ops": [], "replies": {}})
        return subprocess.CompletedProcess(command, 0, report)

    monkeypatch.setattr(subprocess, "run", run)
    (tmp_path / "variables").mkdir()
    verify.check_in_fresh_process(tmp_path, {}, {}, "float32")
    assert environments[0]["CUDA_VISIBLE_DEVICES"] == "-1"


def test_workers_with_gpus_ask_for_nccl(monkeypatch, visible_gpu):
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": {"worker": ["a", "b"]}}))
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", dict)
    assert strategies._on_workers()["communication_options"].implementation.name == "NCCL"


def test_the_encoder_refuses_what_is_past_its_tables(nano):
    encoder = zoo.Encoder.from_pretrained(nano.model)
    ids = tf.ones([1, 513], tf.int32)
    wide = {"input_ids": ids, "segment_ids": 0 * ids, "lengths": tf.constant([512])}
    assert encoder(wide)["sequence_output"].shape[1] == 513  # which is padding
    for changes, message in [
        ({"lengths": tf.constant([513])}, "more than the 512 tokens"),
        ({"input_ids": 999 * ids}, "outside the vocabulary"),
    ]:
        with pytest.raises(zoo.InputError, match=message):
            encoder(wide | changes)
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            tf.function(encoder)(wide | changes)


@pytest.mark.parametrize(("precision", "is_pinned"), [("int8", True), ("bfloat16", False)])
def test_only_int8_is_pinned_to_the_cpu(nano, precision, is_pinned):
    served = QuantizedWeights(model_for("regression", nano.model), precision, 64)
    with tf.device(OTHER), served.tracing():
        assert tf.add(1.0, 1.0).device.endswith("CPU:0") == is_pinned


def test_a_regressions_score_has_more_digits_than_bfloat16(nano):
    with parts.under_policy("mixed_bfloat16"):
        model = model_for("regression", nano.model)
    model.head.logits.bias.assign([1000.5])
    model.head.logits.kernel.assign(tf.zeros_like(model.head.logits.kernel))
    assert model.logits(model.preprocess(TEXTS[:1])).numpy().item() == 1000.5
