import functools
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import strategies
from tests import processes
from tests.samples import SAMPLES, assert_same, model_for, quick_only
from tests.training.trials import IN_SERVICE, TASKS, flat_weights, train, train_all, train_own_model

pytestmark = [pytest.mark.traced, pytest.mark.integration]

METRICS = ["sparse_categorical_accuracy"]
plainly = functools.cache(lambda *arguments: train(*arguments, metrics=METRICS))


@pytest.fixture(scope="module")
def two():
    return strategies.create("mirrored")


def assert_same_training(actual, expected):
    gap = np.abs(np.subtract(actual["moved"], expected["moved"])).max()
    print("moved by", np.abs(expected["moved"]).max(), "and differ by", gap)
    assert np.abs(expected["moved"]).max() > 1e-3 and gap < 1e-6
    for name in ("norms", "history"):
        assert_same(actual[name], expected[name], tolerance=1e-4)


@pytest.mark.parametrize(
    ("task", "optimizer"),
    [
        ("text-classification", "sgd, clipped"),
        ("text-classification", "adamw"),
        pytest.param("token-classification", "sgd", marks=pytest.mark.slow),
        ("pre-training", "sgd"),
    ],
)
def test_two_replicas_take_the_same_steps_as_one(nano, two, task, optimizer):
    on_two = train(task, nano, optimizer, two, metrics=METRICS)
    assert_same_training(on_two, plainly(task, nano, optimizer))


@pytest.mark.parametrize("way", quick_only(IN_SERVICE, "taught windows"))
def test_teachers_windows_calibration_and_kept_labels_are_the_same_on_two_replicas(nano, two, way):
    assert_same_training(train(way, nano, "sgd", two), train(way, nano, "sgd"))


@pytest.mark.slow
@pytest.mark.parametrize("way", IN_SERVICE)
def test_they_are_also_the_same_in_static_shapes_under_xla(nano, two, way):
    expected = train(way, nano, "sgd")
    assert_same_training(train(way, nano, "sgd", two, static_shapes=True), expected)
    assert_same_training(train(way, nano, "sgd", jit_compile=True), expected)


def test_train_on_batch_with_adapters_takes_the_same_step_on_two_replicas(nano, two):
    _, x, y = SAMPLES["text-classification"]
    steps = []
    for strategy in (tf.distribute.get_strategy(), two):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            model = model_for("text-classification", nano.model, dropout_rate=0.0, lora_rank=2)
            model.compile(keras.optimizers.SGD(0.5), metrics=[keras.metrics.F1Score()])
        start, logs = flat_weights(model), [model.train_on_batch(x, y) for _ in range(2)]
        moved, history = flat_weights(model) - start, np.hstack(logs[1])
        steps.append({"moved": moved, "norms": [], "history": history})
    assert_same_training(*steps)


def test_an_embedder_ranks_against_the_rows_of_both_replicas(nano, two):
    how = ("embedding", nano, "sgd, clipped")
    assert_same_training(train(*how, two), train(*how))
    with pytest.raises(zoo.InputError, match="cannot exchange"):
        train(*how, two, gradient_accumulation_steps=2)


@pytest.mark.parametrize("static_shapes", [False, True])
def test_evaluation_on_two_replicas_counts_each_example_once(nano, two, static_shapes):
    """71 rows are a full run of rows for both replicas, and an odd rest."""
    x, scores = (SAMPLES["regression"].x["text"] * 15)[:71], []
    for strategy, is_static in ((tf.distribute.get_strategy(), False), (two, static_shapes)):
        with strategy.scope():
            model = zoo.MaskedLM.from_pretrained(nano.model)
            model.compile(metrics=METRICS, static_shapes=is_static)
        scores.append(model.evaluate(x, batch_size=100, return_dict=True))
    assert_same(*scores)
    assert scores[1][METRICS[0]] == pytest.approx(scores[1]["masked_lm_accuracy"])


def test_a_users_own_model_takes_the_same_steps_on_two_replicas(nano, two):
    assert_same_training(train_own_model(nano, two), train_own_model(nano))


@pytest.mark.parametrize(
    ("layouts", "tasks"),
    [
        pytest.param([(1, 2)], ["token-classification"], marks=pytest.mark.thorough),
        pytest.param([(2, 1), (4, 1), (1, 2)], TASKS, marks=pytest.mark.slow),
    ],
    ids=["two workers", "all"],
)
def test_replicas_and_workers_take_the_same_steps_as_one_device(nano, tmp_path, layouts, tasks):
    expected = train_all(nano, tasks)
    for cpus, workers in layouts:
        outputs = [tmp_path / f"{cpus}-{index}.json" for index in range(workers)]
        program = ["-m", "tests.training.trials", nano.model.parent, cpus]
        commands = ([*program, output, *tasks] for output in outputs)
        with processes.started(*commands) as started:
            assert [process.wait(900) for process in started] == [0] * workers
        for output in outputs:
            for name, result in json.loads(output.read_text()).items():
                print(cpus, "replicas on", workers, "workers:", name, end=": ")
                assert_same_training(result, expected[name])


@pytest.mark.parametrize(
    "task", quick_only(["token-classification", "pre-training"], "pre-training")
)
def test_accumulated_batches_of_static_shape_on_two_replicas_make_one_batch(nano, two, task):
    options = {"gradient_accumulation_steps": 2, "static_shapes": True, "steps_per_execution": 4}
    accumulated = train(task, nano, "sgd", two, 2, metrics=METRICS, **options)
    expected = plainly(task, nano, "sgd")
    after_each_call = [expected["norms"][step - 1] for step in (4, 8, 10, 14, 18, 20)]
    assert_same_training(accumulated, expected | {"norms": after_each_call})


@pytest.mark.parametrize("as_dataset", [False, True])
def test_four_accumulated_batches_of_8_make_one_of_32(nano, as_dataset):
    _, x, y = SAMPLES["text-classification"]
    x, y, moved = (x["text"] * 15)[:73], (y * 15)[:73], []
    for size, parts in ((32, 1), (8, 4)):
        keras.utils.set_random_seed(0)
        model = model_for("text-classification", nano.model, dropout_rate=0.0)
        model.compile(keras.optimizers.SGD(0.05), gradient_accumulation_steps=parts)
        start = flat_weights(model)
        data = [tf.data.Dataset.from_tensor_slices((x, y))] if as_dataset else [x, y]
        history = model.fit(*data, batch_size=size, epochs=7, verbose=0, seed=0).history
        moved.append({"moved": flat_weights(model) - start, "norms": [], "history": history})
    assert_same_training(*moved)


def test_recomputed_activations_give_the_same_steps_with_dropout_on(nano, two):
    kept, recomputed = (
        train("pre-training", nano, "sgd", two, dropout_rate=0.2, recompute_activations=choice)
        for choice in (False, True)
    )
    assert_same_training(recomputed, kept)


@pytest.fixture
def policy():
    yield keras.config.set_dtype_policy
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("dtype", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_follows_float32(nano, policy, dtype):
    expected = plainly("pre-training", nano, "sgd")
    policy(dtype)
    mixed = train("pre-training", nano, "sgd")
    assert mixed["history"]["val_loss"] == pytest.approx(expected["history"]["val_loss"], rel=0.02)
    assert np.corrcoef(mixed["moved"], expected["moved"])[0, 1] > 0.9


def test_an_overflow_on_replica_1_alone_skips_the_step_on_both(nano, two, policy):
    policy("mixed_float16")
    with two.scope():
        model = model_for("text-classification", nano.model)
        model.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1), 8.0))
    before, states = flat_weights(model), []

    def note(batch, logs):
        copies = zip(*(two.experimental_local_results(v.value) for v in model.weights), strict=True)
        flat = [np.concatenate([part.numpy().ravel() for part in copy]) for copy in copies]
        states.append((flat, model.optimizer.dynamic_scale.numpy()))

    x, y, weights = ["good", "bad"] * 2, ["good", "bad"] * 2, [1.0, 1e12, 1.0, 1.0]
    watcher = keras.callbacks.LambdaCallback(on_train_batch_end=note)
    model.fit(x, y, 2, verbose=0, shuffle=False, sample_weight=weights, callbacks=[watcher])
    (skipped, scale), (taken, _) = states
    assert scale == 4 and (skipped[0] == before).all() and (skipped[1] == before).all()
    assert (taken[0] == taken[1]).all() and 0 < np.abs(taken[0] - before).max() < 1


@pytest.mark.parametrize(
    "clipping", [{}, {"global_clipnorm": 0.1}, {"clipnorm": 0.01}, {"clipvalue": 0.001}]
)
def test_a_step_is_keras_own_on_the_mean_loss(nano, clipping):
    _, x, y = SAMPLES["text-classification"]
    ours, stock = (model_for("text-classification", nano.model, dropout_rate=0.0) for _ in range(2))
    stock.set_weights(ours.get_weights())
    weights = tf.constant([1.0, 2.0, 0.0, 0.5, 1.0])
    batch, targets = stock.preprocess(x, y)
    with tf.GradientTape() as tape:
        by_class = tf.gather([3.0, 1.0, 1.0], targets)
        loss = keras.losses.SparseCategoricalCrossentropy()(
            targets, stock(batch), weights * by_class
        )
    gradients = map(tf.convert_to_tensor, tape.gradient(loss, stock.trainable_variables))
    keras.optimizers.SGD(1.0, **clipping).apply(list(gradients), stock.trainable_variables)

    ours.compile(keras.optimizers.SGD(1.0, **clipping))
    history = ours.fit(x, y, verbose=0, sample_weight=weights, class_weight={"bad": 3})
    assert history.history["loss"] == pytest.approx([float(loss)], rel=1e-5)
    np.testing.assert_allclose(flat_weights(ours), flat_weights(stock), atol=1e-5)


@pytest.mark.thorough
def test_xla_takes_the_same_steps(nano):
    task = "token-classification"
    compiled = train(task, nano, "sgd", jit_compile=True, metrics=METRICS)
    assert_same_training(compiled, plainly(task, nano, "sgd"))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["modernbert", "mpnet"])
def test_positions_within_attention_train_alike_on_replicas_under_xla_and_in_bfloat16(
    nano, micro, two, policy, family
):
    trial = functools.partial(
        train, "text-classification", nano._replace(model=micro(family)), "sgd"
    )
    expected = trial()
    assert_same_training(trial(two), expected)
    assert_same_training(trial(jit_compile=True), expected)
    policy("mixed_bfloat16")
    assert np.corrcoef(trial()["moved"], expected["moved"])[0, 1] > 0.9


def test_without_bias_correction_the_update_is_the_originals():
    kernel, bias = keras.Variable([[1.0, -2.0]]), keras.Variable([3.0])
    optimizer = zoo.AdamW(0.1, weight_decay=0.5, bias_correction=False)
    optimizer.apply([tf.constant([[0.2, 0.4]]), tf.constant([-0.1])], [kernel, bias])

    def update(gradient):
        return 0.1 * gradient / (np.sqrt(0.001 * gradient**2) + 1e-6)

    start = np.array([[1.0, -2.0]])
    np.testing.assert_allclose(
        kernel, start - 0.1 * (update(np.array([0.2, 0.4])) + 0.5 * start), rtol=1e-4
    )
    np.testing.assert_allclose(bias, [3.0 - 0.1 * update(-0.1)], rtol=1e-4)


def test_two_replicas_slice_their_own_rows(nano, two, monkeypatch):
    whole = plainly("text-classification", nano, "adamw")
    monkeypatch.setattr("keras_bert_zoo.training.slices._SLICE_BYTES", 1e5)
    assert_same_training(train("text-classification", nano, "adamw", two, metrics=METRICS), whole)
