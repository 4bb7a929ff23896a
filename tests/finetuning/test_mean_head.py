"""The default head of a classifier or a regression: on the mean, and never below its probe."""

import json
import random
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.linear_model import LogisticRegression

import keras_bert_zoo as zoo
from tests import real_data, reference, toy
from tests.samples import SAMPLES, TEXTS, assert_same, model_for, write_rows

pytestmark = pytest.mark.integration

SENTENCES = ["text-classification", "multi-label-classification", "regression"]


def fitted(task, folder, **settings):
    model = model_for(task, folder, **settings)
    model.fit(TEXTS, SAMPLES[task].y, epochs=1, verbose=0)
    return model


def intents(name, count):
    rows = real_data.labelled_rows(f"banking77/{name}.csv")
    wanted = sorted({label for _, label in rows})[::8]
    return random.Random(0).sample([row for row in rows if row[1] in wanted], count)


@pytest.mark.eager
@pytest.mark.parametrize(
    ("task", "family"), zip(SENTENCES, ["bert", "distilbert", "roberta"], strict=True)
)
def test_sentence_transformers_answers_alike_and_transformers_is_told_of_no_head(
    micro, tmp_path, task, family
):
    (model := fitted(task, micro(family))).save_pretrained(tmp_path)
    expected = model.predict(TEXTS)
    assert_same(zoo.load(tmp_path).predict(TEXTS), expected)
    theirs = reference.run("sentences", model=tmp_path, texts=TEXTS)
    assert_same(np.reshape(theirs, expected.shape), expected, 1e-4)
    config = json.loads((tmp_path / "config.json").read_text())
    assert "For" not in config["architectures"][0] and not {"id2label", "problem_type"} & {*config}
    assert config["keras_bert_zoo"]["format_version"] == 3

    shutil.rmtree(tmp_path / "3_Dense")
    with pytest.raises(zoo.InputError, match="with its sub-folders"):
        zoo.load(tmp_path)


@pytest.mark.eager
def test_transformers_own_head_stays_wherever_the_mean_gains_nothing(nano):
    task, y = "text-classification", SAMPLES["text-classification"].y
    pairs, plain, papers = (model_for(task, nano.model) for _ in range(3))
    pairs.fit({"text": TEXTS, "text_pair": TEXTS}, y, epochs=1, verbose=0)
    plain.compile(keras.optimizers.SGD())
    papers.compile(solve_head=False)
    for model in (plain, papers):
        model.fit(TEXTS, y, epochs=1, verbose=0)
    told = fitted(task, nano.model, pooling="cls")
    going_on = type(told).from_checkpoint(told.to_checkpoint())
    going_on.fit(TEXTS, y, epochs=1, verbose=0)
    assert {model.settings.pooling for model in (pairs, plain, papers, told, going_on)} == {"cls"}

    streamed = model_for(task, nano.model)
    streamed.fit(tf.data.Dataset.from_tensor_slices((TEXTS, y)), epochs=1, verbose=0)
    assert streamed.settings.pooling == "mean"
    with pytest.raises(zoo.InputError, match="few_shot uses mean pooling"):
        model_for(task, nano.model, few_shot=True, pooling="cls")


@pytest.mark.eager
@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_weights_bring_their_pooling_into_a_new_model(nano, tmp_path, pooling):
    task, path = "text-classification", tmp_path / "model.weights.h5"
    (model := fitted(task, nano.model, pooling=pooling)).save_weights(path)
    for make in (model_for, fitted):
        from_file, from_list = make(task, nano.model), make(task, nano.model)
        from_file.load_weights(path)
        from_list.set_weights(model.get_weights())
        for other in (from_file, from_list):
            assert_same(other.predict(TEXTS), model.predict(TEXTS))
    other = model_for(task, nano.model, pooling={"mean": "cls", "cls": "mean"}[pooling])
    with pytest.raises(zoo.InputError, match=f"of a model with pooling={pooling}"):
        other.set_weights(model.get_weights())


def test_a_training_that_does_harm_ends_at_scikit_learns_probe(command, tmp_path):
    train, test = intents("train", 200), intents("test", 300)
    printed = command(
        "finetune",
        task="text-classification",
        model="bert-tiny",
        train_file=write_rows(tmp_path / "train.csv", train),
        eval_file=write_rows(tmp_path / "test.csv", test),
        learning_rate=0.1,
        num_train_epochs=1,
        output_dir=tmp_path / "run",
    )
    embedder = zoo.TextEmbedder.from_pretrained("bert-tiny", pooling="mean", normalize=True)
    (x, y), (x_test, y_test) = (zip(*rows, strict=True) for rows in (train, test))
    probe = LogisticRegression(C=100, max_iter=1000).fit(embedder.predict(x), y)
    metrics = json.loads(printed.out)
    assert metrics["accuracy"] > probe.score(embedder.predict(x_test), y_test) - 0.02
    assert "probe" in metrics["eval_rows_chose"] and "on the frozen encoder" in printed.err


def test_fit_alone_is_calibrated_and_a_small_one_is_never_certain():
    (x, y), (x_test, y_test) = (
        zip(*rows, strict=True) for rows in (intents("train", 600), intents("test", 400))
    )
    for count in (600, 60):
        model = zoo.TextClassifier.from_pretrained("bert-tiny", labels=sorted({*y}))
        model.fit(x[:count], y[:count], verbose=0, seed=0)
        scores = model.evaluate(x_test, y_test, verbose=0, return_dict=True)
        assert count < 500 or scores["calibration_error"] < 0.05
        assert count > 500 or model.predict(x_test, verbose=0).max() < 0.999


def test_a_sentence_behind_200_tokens_is_read():
    greeting = "Dear team, thank you for your time, and I hope that this finds you well. " * 12
    train, test = intents("train", 100), intents("test", 200)
    accuracies = []
    for start in ("", greeting):
        model = zoo.TextClassifier.from_pretrained("bert-tiny", labels=sorted({y for _, y in test}))
        (x, y), (x_test, y_test) = (
            zip(*[(start + text, label) for text, label in rows], strict=True)
            for rows in (train, test)
        )
        model.fit(x, y, epochs=5, verbose=0, seed=0)
        accuracies.append(model.evaluate(x_test, y_test, verbose=0)[1])
    assert model.settings.max_seq_length == 512 and accuracies[1] > 0.6 * accuracies[0] > 0.4


@pytest.mark.eager
@pytest.mark.parametrize(
    ("long_rows", "settings", "expected"),
    [(3, {}, "windows"), (1, {}, "cut"), (3, {"max_seq_length": 32}, "cut")],
)
def test_windows_are_taken_where_a_tenth_of_the_rows_is_too_long(
    nano, long_rows, settings, expected
):
    model = model_for("regression", nano.model, **settings)
    long = " ".join(toy.WORDS * (model.encoder.config.max_length // len(toy.WORDS) + 1))
    model.fit([long] * long_rows + ["good"] * 20, [1] * long_rows + [0] * 20, epochs=1, verbose=0)
    assert model.settings.long_text == expected
