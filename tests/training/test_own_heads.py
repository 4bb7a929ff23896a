"""`zoo.fit` on a model with two heads, and `Encoder.save_pretrained`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import strategies
from tests.samples import TEXTS, assert_same
from tests.training.trials import flat_weights

pytestmark = pytest.mark.integration

LOSSES = {"topic": "sparse_categorical_crossentropy", "stars": keras.losses.Huber()}
LABELS = {"topic": [0, 2, 1, 1, 0], "stars": [1.0, -2.0, 0.5, 3.0, 0.0]}
# The first replica has every label of one head, and the second most of the other's.
SOME = {"topic": [0, 2, 1, -1, -100], "stars": [np.nan, np.nan, 0.5, 3.0, -1.0]}


def two_heads(nano, as_list=False, **options):
    keras.utils.set_random_seed(0)
    shapes = {"input_ids": (None,), "segment_ids": (None,), "lengths": ()}
    x = {name: keras.Input(shape, dtype="int32", name=name) for name, shape in shapes.items()}
    pooled = zoo.Encoder.from_pretrained(nano.model, dropout_rate=0.0)(x)["pooled_output"]
    topic = keras.layers.Dense(3, "softmax", name="topic")(pooled)
    stars = keras.layers.Dense(1, name="stars")(pooled)
    model = keras.Model(x, [topic, stars] if as_list else {"topic": topic, "stars": stars})
    usual = {"loss": LOSSES, "loss_weights": {"topic": 1.0, "stars": 0.3}}
    model.compile(keras.optimizers.SGD(0.1), **usual | options)
    return model


def dataset(nano, *others):
    others = [{name: tf.constant(v) for name, v in by_head.items()} for by_head in others]
    batch = zoo.Tokenizer.from_pretrained(nano.model)(TEXTS)
    return tf.data.Dataset.from_tensor_slices((batch, *others)).batch(5)


def moved(model, fit):
    start = flat_weights(model)
    history = fit(model).history
    return flat_weights(model) - start, {name: values[0] for name, values in history.items()}


def assert_same_step(found, expected):
    assert np.abs(expected[0]).max() > 1e-3
    np.testing.assert_allclose(found[0], expected[0], atol=1e-6)
    assert_same(found[1], expected[1])


@pytest.mark.parametrize("as_list", [False, True])
def test_with_every_label_the_step_and_the_logs_are_those_of_keras(nano, as_list):
    weights = {"topic": [1.0, 2.0, 0.0, 1.0, 1.0], "stars": [0.5] * 5}
    data, metrics = dataset(nano, LABELS, weights), {"topic": ["accuracy"], "stars": ["mae"]}
    theirs = (
        data.map(lambda x, *by_head: (x, *((v["topic"], v["stars"]) for v in by_head)))
        if as_list
        else data
    )
    assert_same_step(
        moved(two_heads(nano, as_list, metrics=metrics), lambda m: zoo.fit(m, data, verbose=0)),
        moved(two_heads(nano, as_list, metrics=metrics), lambda m: m.fit(theirs, verbose=0)),
    )


def test_a_head_learns_from_the_rows_that_have_its_label(nano):
    """In Keras, weights can say the same: a mean over three of the five rows."""
    filled = {"topic": [0, 2, 1, 0, 0], "stars": [0.0, 0.0, 0.5, 3.0, -1.0]}
    weights = {"topic": [5 / 3] * 3 + [0.0] * 2, "stars": [0.0] * 2 + [5 / 3] * 3}
    ours = two_heads(nano, metrics={"stars": ["mae"]})
    theirs = two_heads(nano, weighted_metrics={"stars": ["mae"]})
    assert_same_step(
        moved(ours, lambda model: zoo.fit(model, dataset(nano, SOME), verbose=0)),
        moved(theirs, lambda model: model.fit(dataset(nano, filled, weights), verbose=0)),
    )


@pytest.mark.traced
def test_two_replicas_and_accumulation_take_the_step_of_one(nano):
    data, metrics = dataset(nano, SOME), {"topic": ["accuracy"], "stars": ["mae"]}

    def step(strategy, data=data, **options):
        with strategies.create(strategy).scope():
            model = two_heads(nano, metrics=metrics)
        return moved(model, lambda _: zoo.fit(model, data, verbose=0, **options))

    alone = step("auto")
    assert_same_step(step("mirrored"), alone)
    assert_same_step(step("auto", data.rebatch(3), gradient_accumulation_steps=2), alone)


@pytest.mark.parametrize(
    ("loss", "activation", "labels"),
    [("binary_crossentropy", "sigmoid", [0, 1, 1, 0, 1]), (LOSSES["topic"], "softmax", [0.0] * 5)],
)
def test_labels_may_be_integers_or_floats_as_in_keras(nano, loss, activation, labels):
    def one_head():
        both = two_heads(nano)
        head = keras.layers.Dense(1 if activation == "sigmoid" else 2, activation)
        model = keras.Model(both.input, head(both.output["topic"]))
        model.compile(keras.optimizers.SGD(0.1), loss)
        return model

    data = dataset(nano, {"y": labels}).map(lambda x, y: (x, y["y"]))
    assert_same_step(
        moved(one_head(), lambda model: zoo.fit(model, data, verbose=0)),
        moved(one_head(), lambda model: model.fit(data, verbose=0)),
    )


def test_a_token_without_a_label_counts_as_under_keras_ignore_class(nano):
    def tagger(loss):
        both = two_heads(nano)
        (encoder,) = (layer for layer in both.layers if isinstance(layer, zoo.Encoder))
        states = encoder(both.input)["sequence_output"]
        model = keras.Model(both.input, keras.layers.Dense(3, "softmax")(states))
        model.compile(keras.optimizers.SGD(0.1), loss)
        return model

    batch = zoo.Tokenizer.from_pretrained(nano.model)(TEXTS)
    ids = batch["input_ids"]
    tags = tf.where(tf.sequence_mask(batch["lengths"], ids.shape[1]), ids % 3, -1)
    data = tf.data.Dataset.from_tensors((batch, tags))
    ignoring = keras.losses.SparseCategoricalCrossentropy(ignore_class=-1)
    assert_same_step(
        moved(tagger(LOSSES["topic"]), lambda model: zoo.fit(model, data, verbose=0)),
        moved(tagger(ignoring), lambda model: model.fit(data, verbose=0)),
    )


def test_labels_that_do_not_go_with_the_heads_are_named(nano):
    for labels, message in (
        ({"topic": [0] * 5}, "labels for stars"),
        ({"a": [0] * 5}, "stars, topic"),
    ):
        with pytest.raises(zoo.InputError, match=message):
            zoo.fit(two_heads(nano), dataset(nano, labels))


@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert"])
def test_a_saved_encoder_gives_the_same_states_with_its_adapters_merged(micro, tmp_path, family):
    encoder, tokenizer = (
        kind.from_pretrained(micro(family)) for kind in (zoo.Encoder, zoo.Tokenizer)
    )
    encoder.enable_lora(2)
    for weight in encoder.trainable_weights:
        weight.assign_add(keras.random.normal(weight.shape, stddev=0.1))
    encoder.save_pretrained(tmp_path / "encoder")
    batch = zoo.Tokenizer.from_pretrained(tmp_path / "encoder")(TEXTS)
    again = zoo.Encoder.from_pretrained(tmp_path / "encoder")(batch)
    for name, expected in encoder(tokenizer(TEXTS)).items():
        np.testing.assert_allclose(again[name], expected, atol=1e-5)


def test_a_run_starts_from_the_encoder_of_a_keras_file(nano, command, tmp_path):
    two_heads(nano).save(tmp_path / "own.keras")
    layers = keras.saving.load_model(tmp_path / "own.keras").layers
    (encoder,) = (layer for layer in layers if isinstance(layer, zoo.Encoder))
    with pytest.raises(zoo.InputError, match="Give its tokenizer"):
        encoder.save_pretrained(tmp_path / "encoder")
    encoder.save_pretrained(tmp_path / "encoder", zoo.Tokenizer.from_pretrained(nano.model))
    (rows := tmp_path / "rows.csv").write_text("text,label\ngood food,a\nbad food,b\n")
    flags = {
        "train_file": rows,
        "eval_file": rows,
        "num_train_epochs": 1,
        "output_dir": tmp_path / "run",
    }
    printed = command(
        "finetune", model=tmp_path / "encoder", task="text-classification", **flags
    ).err
    assert "which are random" not in printed and zoo.load(tmp_path / "run").labels == ["a", "b"]
