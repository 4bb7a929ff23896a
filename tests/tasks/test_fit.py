"""A task behaves as a Keras user expects."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from tests.samples import SAMPLES, TEXTS, assert_same, model_for

pytestmark = pytest.mark.integration

LABELS = SAMPLES["text-classification"].y


@pytest.fixture
def model(nano):
    return model_for("text-classification", nano.model)


def moved(model, *data, **options):
    before = model.get_weights()
    model.fit(*data or (TEXTS, LABELS), verbose=0, **{"epochs": 1} | options)
    return [not np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True)]


@pytest.mark.eager
def test_each_fit_without_compile_has_a_fresh_schedule(model):
    for _ in range(2):
        assert moved(model, epochs=2) == ["pooler" not in weight.path for weight in model.weights]


def test_a_frozen_encoder_stays_as_it_is_and_can_be_thawed(model):
    model.encoder.trainable = False
    assert moved(model) == [weight.trainable for weight in model.weights]
    model.encoder.trainable = True
    assert moved(model) == ["pooler" not in weight.path for weight in model.weights]


@pytest.mark.eager
def test_the_same_seed_gives_the_same_weights_with_dropout_on(model):
    start, results = model.get_weights(), []
    for seed in (1, 1, 2):
        model.set_weights(start)
        model.fit(TEXTS, LABELS, batch_size=2, epochs=2, verbose=0, seed=seed)
        results.append(np.concatenate([weight.ravel() for weight in model.get_weights()]))
    assert np.array_equal(results[0], results[1]) and not np.array_equal(results[0], results[2])


@pytest.mark.eager
def test_keras_callbacks_work(model, tmp_path):
    callbacks = [
        keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=9),
        keras.callbacks.EarlyStopping(patience=2, min_delta=9, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(
            tmp_path / "best.keras", "val_accuracy", save_best_only=True
        ),
        keras.callbacks.TensorBoard(tmp_path / "logs"),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    model.compile(learning_rate=5e-5)
    logs = model.fit(TEXTS, LABELS, epochs=9, validation_split=0.4, callbacks=callbacks).history
    assert logs["learning_rate"] == pytest.approx([5e-5, 5e-5, 2.5e-5])
    assert {"loss", "accuracy", "val_loss", "val_accuracy", "val_macro_f1"} <= set(logs)
    assert model.evaluate(TEXTS[3:], LABELS[3:])[0] == pytest.approx(logs["val_loss"][0])
    assert zoo.load(tmp_path / "best.keras").labels == model.labels
    assert len(pd.read_csv(tmp_path / "log.csv")) == 3


@pytest.mark.parametrize(
    "loss",
    [
        "sparse_categorical_crossentropy",
        "categorical_crossentropy",
        keras.losses.SparseCategoricalCrossentropy(),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    ],
)
@pytest.mark.eager
def test_each_spelling_of_the_loss_is_the_default_one(model, loss):
    expected = model.evaluate(TEXTS, LABELS)
    model.compile("sgd", loss, metrics=["accuracy"])
    assert_same(model.evaluate(TEXTS, LABELS), expected)
    assert all(moved(model)[-2:])


@pytest.mark.eager
def test_arrays_and_pandas_are_taken_like_lists(model):
    frame = pd.DataFrame({"text": TEXTS, "label": LABELS}, index=[9, 3, 7, 1, 0])
    expected = model.evaluate(TEXTS, LABELS, return_dict=True)
    for x, y in [
        (frame["text"], frame["label"].astype("category")),
        (frame, [model.labels.index(label) for label in LABELS]),
        (np.array(TEXTS), np.array(LABELS)),
        (tf.constant(TEXTS), tf.constant(LABELS)),
    ]:
        assert model.evaluate(x, y, return_dict=True) == expected


def test_preprocessed_filtered_and_endless_datasets_work(model):
    raw = tf.data.Dataset.from_tensor_slices((TEXTS, LABELS))
    ready = raw.batch(2).map(model.preprocess)
    assert_same(model.evaluate(ready), model.evaluate(TEXTS, LABELS))
    assert_same(model.predict(ready), model.predict(TEXTS))
    for dataset, options, steps in [
        (ready, {"validation_data": ready}, 3),
        (raw.filter(lambda _, label: label != "bad"), {"batch_size": 2}, 2),
        (raw.repeat().batch(2), {"steps_per_epoch": 4}, 4),
    ]:
        model.fit(dataset, epochs=1, verbose=0, **options)
        assert int(model.optimizer.iterations) == steps


@pytest.mark.eager
def test_integer_labels_are_values_not_indices(micro):
    model = zoo.TextClassifier.from_pretrained(micro(), labels=np.array([1, 2, 5]))
    for y in ([5, 1], tf.constant([5.0, 1.0])):
        dataset = tf.data.Dataset.from_tensors((TEXTS[:2], y)).map(model.preprocess)
        assert next(iter(dataset))[1].numpy().tolist() == [2, 0]
        assert model.preprocess(TEXTS[:2], y)[1].numpy().tolist() == [2, 0]


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (TEXTS, LABELS[:2], "differ in length"),
        (TEXTS, None, "needs the examples' labels"),
        ([], [], "no example"),
        ("one text", ["bad"], "single text in a list"),
        (["a", float("nan")], ["bad", "bad"], r"text\[1\] is nan"),
        ({"sentence": ["a"]}, ["bad"], "needs text, but x has sentence"),
        (["a"], ["great"], "'great' is not one of the model's: bad, good, so-so"),
        (tf.data.Dataset.from_tensors((["a"], ["great"])), None, "not one of the model's.*great"),
        (tf.data.Dataset.from_tensors((["a"], ["bad"])).repeat(), None, "steps_per_epoch"),
    ],
)
def test_wrong_input_is_refused_with_its_cause(model, x, y, message):
    with pytest.raises(zoo.InputError, match=message):
        model.fit(x, y, verbose=0)


@pytest.mark.eager
def test_a_loss_that_is_not_finite_stops_the_fit(nano):
    with pytest.raises(zoo.InputError, match="the loss is inf at step 1"):
        model_for("regression", nano.model).fit(TEXTS, [1e30, -1e30, 0, 1e30, -1e30], verbose=0)


@pytest.mark.eager
def test_a_masked_lm_is_validated_on_a_bare_list_of_texts(nano):
    model = model_for("fill-mask", nano.model)
    logs = model.fit(TEXTS, validation_data=TEXTS[:2], verbose=0).history
    assert logs["val_masked_lm_perplexity"] == pytest.approx(np.exp(logs["val_loss"]))
