"""The step as a GPU and a TPU get it: compiled, and with room for only the tokens it needs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import strategies
from keras_bert_zoo.batches import feeds, shapes
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.training.fitting import fitted
from keras_bert_zoo.training.step import TrainingStep
from tests import real_data
from tests.samples import TO_LEARN, model_for, quick_only
from tests.tasks.test_every_task import as_dataset
from tests.training import trials
from tests.training.test_step import assert_same_training

# The long rows come together, so that their batch overflows.
TEXTS = ["good food", "bad", "very good"] * 20 + ["good bad food " * n for n in (60, 40, 50, 45)]
LABELS = ["good", "bad"] * 32


@pytest.fixture
def gpu(monkeypatch):
    """Call it, and our code plans for a GPU. The CPU's XLA then runs that plan."""
    return lambda size=80e9: monkeypatch.setattr(strategies, "gpu_bytes", lambda: size)


def fitting_of(model, x, y, rows):
    feed = model.feed(x, y, None, feeds.Order(rows))
    with fitted(model, feed, model.objective(), model.execution) as fitting:
        return fitting


@pytest.mark.eager
@given(st.lists(st.integers(0, 40), min_size=1, max_size=20), st.integers(40, 200))
def test_no_part_overflows_or_is_left_out_and_a_batch_that_fits_is_one(lengths, capacity):
    parts = shapes.parts_within(Batch((), (), tf.constant(lengths)), capacity).numpy()
    assert np.bincount(parts, lengths).max() <= capacity and np.bincount(parts).all()
    assert (parts.max() == 0) == (sum(lengths) <= capacity)


@pytest.mark.eager
@given(st.lists(st.integers(1, 512), min_size=1, max_size=200), st.integers(1, 64))
def test_there_are_three_widths_at_most_and_any_row_fits_the_capacity(lengths, rows):
    sizes = shapes.RowSizes(np.array(lengths), np.array(lengths))
    widths = sizes.few_widths(rows, 512)
    assert len(widths) <= 3 and widths == sorted(widths) and widths[-1] == 512
    assert max(lengths) <= sizes.likely_tokens(rows) <= sizes.most_tokens(rows)
    assert sizes.most_tokens(rows) >= sum(sorted(lengths)[-rows:])


@pytest.mark.traced
def test_sst2_has_one_shape_with_room_for_a_quarter_of_its_positions(nano, gpu):
    rows = real_data.path("glue/SST-2/train.tsv").read_text().splitlines()[1::10]
    x, y = zip(*(row.split("\t") for row in rows), strict=True)
    gpu()
    fitting = fitting_of(model_for("text-classification", "bert-tiny", labels=["0", "1"]), x, y, 32)
    (width,) = fitting.widths
    assert fitting.can_overflow and fitting.capacity <= 32 * width / 3


def trained_on_uneven_rows(nano, strategy=None, **options):
    keras.utils.set_random_seed(0)
    with (strategy or tf.distribute.get_strategy()).scope():
        model = model_for("text-classification", nano.model, dropout_rate=0.0)
        model.compile(keras.optimizers.SGD(0.05), **options)
    start = trials.flat_weights(model)
    history = model.fit(TEXTS, LABELS, 8, epochs=1, shuffle=False, verbose=0).history
    return model, {"moved": trials.flat_weights(model) - start, "norms": [], "history": history}


@pytest.mark.traced
@pytest.mark.integration
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_batch_that_overflows_takes_the_same_step_in_parts(nano, gpu, replicas):
    _, expected = trained_on_uneven_rows(nano)
    gpu()
    strategy = strategies.create("mirrored") if replicas == 2 else None
    model, actual = trained_on_uneven_rows(nano, strategy)
    fitting = fitting_of(model, TEXTS, LABELS, 8)
    last_batch = int(tf.reduce_sum(model.tokenizer(TEXTS[-4:])["lengths"]))
    assert fitting.can_overflow and fitting.capacity < last_batch and fitting.needs_jit
    assert_same_training(actual, expected)


@pytest.mark.traced
@pytest.mark.integration
@pytest.mark.parametrize("task", quick_only(trials.TASKS, "embedding", "pre-training"))
def test_a_gpus_step_is_the_cpus(nano, gpu, task):
    expected = trials.train(task, nano, "adamw")
    gpu()
    assert_same_training(trials.train(task, nano, "adamw"), expected)


@pytest.mark.traced
@pytest.mark.integration
def test_a_rare_long_row_gets_a_width_of_its_own(nano, gpu):
    x, y = ["good food", "bad"] * 200 + ["good " * 300], ["good", "bad"] * 200 + ["good"]
    moved = []
    for size in (0, 80e9):
        gpu(size)
        keras.utils.set_random_seed(0)
        model = model_for("text-classification", nano.model, dropout_rate=0.0)
        model.compile(keras.optimizers.SGD(0.05))
        model.fit(x, y, 16, epochs=1, verbose=0, seed=0)
        moved.append(trials.flat_weights(model))
    assert fitting_of(model, x, y, 16).widths == (32, 320)
    np.testing.assert_allclose(*moved, atol=1e-6)


@pytest.mark.traced
@pytest.mark.parametrize(
    "options", [{"jit_compile": False}, {"metrics": ["accuracy"]}, {"loss": "mse"}]
)
def test_xla_is_left_off_on_request_and_around_a_users_own_ops(nano, gpu, options):
    gpu()
    model = model_for("text-classification", nano.model)
    assert fitting_of(model, TEXTS, LABELS, 8).needs_jit
    model.compile(**options)
    assert not fitting_of(model, TEXTS, LABELS, 8).is_static


@pytest.mark.traced
def test_a_batch_that_is_too_large_for_the_gpu_is_sliced(nano, gpu, monkeypatch):
    monkeypatch.setattr("keras_bert_zoo.training.slices._SLICE_BYTES", 1)
    gpu(1e6)
    fitting = fitting_of(model_for("text-classification", nano.model), TEXTS, LABELS, 8)
    assert fitting.footprint and not fitting.needs_jit


@pytest.mark.traced
@pytest.mark.parametrize("options", [{}, {"static_shapes": True}])
@pytest.mark.parametrize("task", ["text-classification", "embedding"])
def test_long_rows_never_hold_all_heads_scores(micro, task, options):
    model = model_for(task, micro("modernbert"))
    model.compile(**options)
    feed = feeds.Feed(1, None, largest=feeds.BatchShape(2, 1, 8192 * 2))
    with fitted(model, feed, model.objective(), model.execution):
        assert model.encoder.attends_by_head and model.encoder.recomputes


@pytest.mark.traced
@pytest.mark.integration
@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v2", "mpnet"])
def test_no_batch_or_weight_is_compiled_into_the_step(micro, gpu, family):
    """XLA makes a constant of all that a shape seems to depend on, and compiles for each value."""
    gpu()
    x, y = ["good food", "bad"] * 200 + ["good " * 300], ["good", "bad"] * 200 + ["good"]
    model = model_for("text-classification", micro(family))
    model.compile(keras.optimizers.SGD(0.1))
    fitting = fitting_of(model, x, y, 4)._replace(widths=(32, 64))
    step = TrainingStep(model, model.objective(), 0, model.execution, fitting)
    element = model.element(model.checked_examples(x[:4], y[:4])).filled(4, 32)
    specs = tf.nest.map_structure(tf.type_spec_from_value, element)
    any_width = specs.batch.map_tokens(lambda _: tf.TensorSpec([4, None], tf.int32))

    @tf.function(jit_compile=True, input_signature=[specs._replace(batch=any_width)])
    @tf.autograph.experimental.do_not_convert
    def compiled(own):
        return step.as_compiled(own)

    program = compiled.experimental_get_compiler_ir(element)("stablehlo")
    arguments = program[program.index("@main") :].split("->")[0].count("%arg")
    captured = compiled.get_concrete_function().captured_inputs
    assert arguments == len(tf.nest.flatten(element)) + len(captured)


def trained_on_dataset(nano, task, dataset, **options):
    keras.utils.set_random_seed(0)
    model = model_for(task, nano.model, dropout_rate=0.0)
    model.compile(keras.optimizers.SGD(0.05), **options)
    start = trials.flat_weights(model)
    history = model.fit(dataset, batch_size=4, epochs=1, verbose=0, seed=0).history
    return model, {"moved": trials.flat_weights(model) - start, "norms": [], "history": history}


@pytest.mark.traced
@pytest.mark.integration
@pytest.mark.parametrize("task", quick_only(TO_LEARN, "token-classification"))
def test_a_gpus_step_on_a_dataset_is_the_cpus(nano, gpu, task):
    dataset = as_dataset(*TO_LEARN[task][1:])
    _, expected = trained_on_dataset(nano, task, dataset)
    gpu()
    model, actual = trained_on_dataset(nano, task, dataset)
    assert fitting_of(model, dataset, None, 4).needs_jit == (task != "multiple-choice")
    assert_same_training(actual, expected)


@pytest.mark.traced
@pytest.mark.integration
@pytest.mark.parametrize("device", ["gpu", "static shapes"])
def test_a_dataset_may_have_longer_rows_than_its_first_batches(nano, gpu, device):
    rows = (TEXTS[:2] * 140 + ["good bad food " * 150] * 4, LABELS[:2] * 142)
    dataset = tf.data.Dataset.from_tensor_slices(rows).batch(4)
    _, expected = trained_on_dataset(nano, "text-classification", dataset)
    gpu(80e9 if device == "gpu" else 0)
    options = {"static_shapes": device != "gpu"}
    model, actual = trained_on_dataset(nano, "text-classification", dataset, **options)
    fitting = fitting_of(model, dataset, None, 32)
    assert (fitting.capacity, fitting.widths) == (512, (32, 512)) and fitting.can_overflow
    assert_same_training(actual, expected)


@pytest.mark.traced
@pytest.mark.parametrize(
    "batched",
    [
        lambda rows: rows.batch(2).repeat(3).concatenate(rows.batch(8)),
        lambda rows: rows.batch(4).map(lambda x, y: (tf.tile(x, [2]), tf.tile(y, [2]))),
    ],
)
def test_a_gpu_does_not_compile_for_batches_whose_size_is_unsure(nano, gpu, batched):
    gpu()
    dataset = batched(tf.data.Dataset.from_tensor_slices((TEXTS, LABELS)))
    assert not fitting_of(model_for("text-classification", nano.model), dataset, None, 4).is_static


@pytest.mark.traced
def test_short_records_get_room_for_their_tokens(nano, command, tmp_path):
    (tmp_path / "short.txt").write_text("good food .\nbad food .\n\n" * 200)
    flags = {"tokenizer": nano.model, "max_seq_length": 64, "output_dir": tmp_path / "records"}
    command("prepare", input_file=tmp_path / "short.txt", **flags)
    model = zoo.Pretrainer.from_pretrained(nano.model, max_seq_length=64)
    model.compile(static_shapes=True)
    fitting = fitting_of(model, tmp_path / "records", None, 32)
    assert fitting.can_overflow and fitting.capacity <= 32 * 64 / 2
