"""No TPU is at hand, so these check what one would need."""

import functools
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.distribute import tpu_strategy

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays, strategies
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.batches.feeds import Order, Share
from keras_bert_zoo.training.fitting import fitted
from keras_bert_zoo.training.step import TrainingStep
from keras_bert_zoo.training.train import corrupted
from tests.samples import TO_LEARN, model_for, quick_only
from tests.training.trials import flat_weights

pytestmark = [pytest.mark.traced, pytest.mark.integration]


def assert_static_hlo(function, *arguments):
    def on_replica(*inputs):
        return tf.distribute.get_strategy().run(function, args=inputs)

    compiled = tf.function(on_replica, jit_compile=True, autograph=False)
    hlo = compiled.experimental_get_compiler_ir(*arguments)("hlo")
    assert "dot(" in hlo and "<=" not in hlo and "set-dimension-size" not in hlo


@pytest.mark.parametrize(
    "task",
    quick_only(
        [*TO_LEARN, "bilstm", "mlm_nsp", "ltr"],
        "text-classification",
        "question-answering",
        "embedding",
        "mlm_nsp",
    ),
)
def test_the_training_and_the_evaluation_step_lower_to_hlo_with_static_shapes(nano, task):
    parts = 2 if task == "mlm_nsp" else 1
    if task in ("mlm_nsp", "ltr"):
        model = zoo.Pretrainer.from_pretrained(nano.model, objective=task, max_seq_length=24)
        model.compile(static_shapes=True, gradient_accumulation_steps=parts)
        feed = model.feed(nano.records, None, None, Order(4, parts))
    else:
        extra = {"bilstm_layers": 1, "bilstm_size": 4} if task == "bilstm" else {}
        task = "token-classification" if extra else task
        model = model_for(task, nano.model, max_seq_length=96, **extra)
        model.compile(static_shapes=True)
        feed = model.feed(*TO_LEARN[task][1:], None, Order(4))
    model.optimizer, objective = zoo.AdamW(total_steps=10, global_clipnorm=1.0), model.objective()
    step = TrainingStep(model, objective, 0, model.execution)
    iterator = step.distribute(lambda share: corrupted(feed, objective, 0).from_step(0, share))
    assert all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(iterator.element_spec))
    element = next(iterator)
    assert_static_hlo(step.on_replica, element, tf.constant(0.0))
    assert_static_hlo(model.inference.distributed_sums.on_replica, element)
    if model.needs_labels:
        assert_static_hlo(model.inference.distributed_logits.on_replica, Element.of(element.batch))


@pytest.fixture
def tpu_calls(monkeypatch):
    """Puts a stand-in in a TPU's place, and gives the calls that set it up."""
    calls = []

    class TPUStrategy(tf.distribute.OneDeviceStrategy):
        """With a TPU's rules: nothing runs eagerly, and all that runs is compiled by XLA."""

        def __init__(self, resolver):
            calls.append(("strategy", resolver))
            super().__init__("CPU:0")

        def run(self, fn, args=(), kwargs=None, options=None):
            tpu_strategy.validate_run_function(fn)
            run = functools.partial(super().run, fn, kwargs=kwargs, options=options)
            return tf.function(lambda own: run(own), jit_compile=True, autograph=False)(args)

    def noting(name):
        return lambda argument: calls.append((name, argument)) or "the resolver"

    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", noting("resolve"))
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", noting("connect"))
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", noting("initialize"))
    monkeypatch.setattr(tf.distribute, "TPUStrategy", TPUStrategy)
    # A cache of its own: a second MirroredStrategy in this process would reuse the first one's
    # collective keys, and fail.
    monkeypatch.setattr(strategies, "create", functools.cache(strategies.create.__wrapped__))
    return calls


def test_a_tpu_is_resolved_connected_and_initialized_in_that_order(
    tpu_calls, command, nano, tmp_path
):
    flags = {"model": nano.model, "input_file": nano.records, "num_train_steps": 3}
    printed = command("pretrain", tpu="stand-in", **flags, output_dir=tmp_path)
    later = [(name, "the resolver") for name in ("connect", "initialize", "strategy")]
    assert tpu_calls == [("resolve", "stand-in"), *later] and "masked_lm_accuracy" in printed.out
    with strategies.create("auto", "stand-in").scope():
        assert zoo.load(nano.model).execution.static_shapes


@pytest.mark.parametrize(
    ("task", "dtype", "tolerance"),
    [*((task, "float32", 1e-4) for task in TO_LEARN), ("text-classification", "auto", 0.05)],
)
def test_every_task_goes_through_a_whole_run_under_a_tpus_rules(
    tpu_calls, command, nano, tmp_path, task, dtype, tolerance
):
    _, x, y = TO_LEARN[task]
    rows = arrays.transpose(x | ({"label": y} if y else {}))
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    files = dict.fromkeys(("train_file", "eval_file"), tmp_path / "rows.json")
    flags = {"task": task, "model": nano.model, "output_dir": tmp_path / "run", **files}
    sizes = {"num_train_epochs": 2, "train_batch_size": 4, "max_seq_length": 64}
    trained = json.loads(command("finetune", tpu="stand-in", dtype=dtype, **flags, **sizes).out)
    on_host = zoo.load(tmp_path / "run").evaluate(x, y, verbose=0, return_dict=True)
    assert tpu_calls and trained["loss"] == pytest.approx(on_host["loss"], rel=tolerance)
    assert ("=mixed_bfloat16" in (tmp_path / "run/run.flags").read_text()) == (dtype == "auto")


@pytest.mark.parametrize("task", ["text-classification", "token-classification", "embedding"])
def test_a_rare_long_row_takes_a_branch_of_its_own_under_a_tpus_rules(tpu_calls, nano, task):
    _, x, y = TO_LEARN[task]
    x, y = {name: column * 40 for name, column in x.items()}, y and y * 40
    x["text"] = [x["text"][0] + " good" * 200, *x["text"][1:]]
    trained = []
    for strategy in (tf.distribute.get_strategy(), strategies.create("auto", "stand-in")):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            model = model_for(task, nano.model, dropout_rate=0.0, max_seq_length=256)
            model.compile(keras.optimizers.SGD(0.01))
        model.fit(x, y, 8, epochs=1, verbose=0, seed=0)
        trained.append(flat_weights(model))
    np.testing.assert_allclose(*trained, atol=1e-5)
    feed, objective = model.feed(x, y, None, Order(8)), model.objective()
    with fitted(model, feed, objective, model.execution) as fitting:
        step = TrainingStep(model, objective, 0, model.execution, fitting)
        element = next(iter(feed.from_step(0, Share(static=True))))[1]
        assert len(fitting.widths) == 2
        assert_static_hlo(step.as_compiled, element)


def test_compiled_metrics_are_counted_under_a_tpus_rules(tpu_calls, nano):
    _, x, y = TO_LEARN["text-classification"]
    with strategies.create("auto", "stand-in").scope():
        model = model_for("text-classification", nano.model, max_seq_length=32)
        model.compile(metrics=["sparse_categorical_crossentropy"])
    loss, counted = model.evaluate(x, y, batch_size=3, verbose=0)
    assert counted == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize(
    ("flags", "config", "message"),
    [
        ({"distribution_strategy": "tpu"}, "", "needs a TPU. Give --tpu"),
        ({"distribution_strategy": "mirrored", "tpu": "x"}, "", "--tpu does not go with"),
        ({"distribution_strategy": "multi_worker_mirrored"}, "", "need TF_CONFIG"),
        ({"distribution_strategy": "multi_worker_mirrored"}, "{", "TF_CONFIG is not a JSON"),
    ],
)
def test_a_strategy_that_cannot_be_had_is_refused(command, monkeypatch, flags, config, message):
    monkeypatch.setenv("TF_CONFIG", config)
    printed = command("pretrain", model="x", input_file=__file__, output_dir="x", **flags, status=1)
    assert message in printed.err
