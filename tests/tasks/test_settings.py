"""A setting is obeyed or refused, and what is saved keeps it."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from tests.samples import TEXTS, assert_same, model_for

pytestmark = pytest.mark.integration


@pytest.mark.slow
def test_the_pooling_follows_configure_and_export(nano, tmp_path):
    encoder, tokenizer = (c.from_pretrained(nano.model) for c in (zoo.Encoder, zoo.Tokenizer))
    first_tokens = encoder(tokenizer(TEXTS))["sequence_output"][:, 0].numpy()
    model = zoo.TextEmbedder.from_pretrained(nano.model)
    means = model.predict(TEXTS)
    assert np.abs(means - first_tokens).max() > 0.1

    served = tf.saved_model.load(zoo.export(model, tmp_path, pooling="cls"))
    reply = served.signatures["serving_default"](text=tf.constant(TEXTS))
    assert_same(reply["embedding"].numpy(), first_tokens)
    assert_same(model.predict(TEXTS), means)
    model.configure(pooling="cls")
    assert_same(model.predict(TEXTS), first_tokens)


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("text-classification", {"labels": ["bad", "good"]}),
        ("text-classification", {"labels": ["good", "bad", "so-so"]}),
        ("token-classification", {"bilstm_layers": 1}),
        ("question-answering", {"feature_layers": "embeddings"}),
    ],
)
def test_a_change_that_the_head_was_not_made_for_is_refused(nano, task, changes):
    model = model_for(task, nano.model)
    before = model.settings
    with pytest.raises(zoo.InputError, match=f"head was made for {next(iter(changes))}"):
        model.configure(**changes)
    assert model.settings == before


def test_labels_can_be_renamed(nano):
    model = model_for("text-classification", nano.model)
    model.configure(labels=["a", "b", "c"])
    assert model.labels == ["a", "b", "c"]


def test_a_models_tokenizer_cuts_where_the_model_does(nano):
    model, text = model_for("regression", nano.model, max_seq_length=200), ["good " * 300]
    assert model.tokenizer(text)["lengths"].numpy().tolist() == [200]
    model.configure(max_seq_length=9)
    assert model.tokenizer(text)["lengths"].numpy().tolist() == [9]


def own_model(nano):
    text = keras.Input((), dtype="string")
    encoder = zoo.Encoder.from_pretrained(nano.model)
    pooled = encoder(zoo.Tokenizer.from_pretrained(nano.model)(text))["pooled_output"]
    return keras.Model(text, keras.layers.Dense(2)(pooled)), encoder


def task_model(nano):
    model = model_for("text-classification", nano.model)
    return model, model.encoder


@pytest.mark.parametrize("make", [task_model, own_model])
def test_a_keras_file_keeps_what_was_frozen_and_the_dtype_policy(nano, tmp_path, make):
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        model, encoder = make(nano)
    finally:
        keras.config.set_dtype_policy("float32")
    encoder.blocks[0].trainable = False
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    trained = [variable.trainable for variable in loaded.weights]
    assert trained == [variable.trainable for variable in model.weights]
    assert True in trained and False in trained
    (loaded_encoder,) = (layer for layer in loaded.layers if isinstance(layer, zoo.Encoder))
    assert loaded_encoder.blocks[0].expand.dtype_policy.name == "mixed_bfloat16"


def test_an_own_model_evaluates_after_our_fit(nano):
    batch, y = zoo.Tokenizer.from_pretrained(nano.model)(TEXTS), np.array([0, 1, 1, 0, 1])
    inputs = {n: keras.Input(t.shape[1:], dtype="int32", name=n) for n, t in batch.items()}
    pooled = zoo.Encoder.from_pretrained(nano.model)(inputs)["pooled_output"]
    model = keras.Model(inputs, keras.layers.Dense(2, "softmax")(pooled))
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    dataset = tf.data.Dataset.from_tensor_slices((batch, y)).batch(5)
    zoo.fit(model, dataset, verbose=0)
    found = model(batch).numpy()
    expected = {
        "loss": float(-np.log(found[range(5), y]).mean()),
        "accuracy": float(np.mean(found.argmax(1) == y)),
    }
    assert_same(model.evaluate(dataset, return_dict=True, verbose=0), expected)
