"""Classifiers from a few rows, against scikit-learn on an embedder's vectors."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.linear_model import LogisticRegression

import keras_bert_zoo as zoo
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.specs.labels import as_text
from tests import toy
from tests.fresh_session import ask_export
from tests.samples import assert_same, write_rows

pytestmark = [pytest.mark.eager, pytest.mark.integration]
LABELS = toy.WORDS[:3]
TEXTS = [f"{label} {other}" for other in toy.WORDS[3:7] for label in LABELS]
Y = LABELS * 4


def vectors_of(model, texts):
    embedder = zoo.TextEmbedder(model.tokenizer, model.encoder, normalize=True, max_seq_length=16)
    return embedder.predict(texts, verbose=0)


def scikit(**options):
    return LogisticRegression(C=100, tol=1e-8, max_iter=1000, **options)


def test_the_head_is_a_logistic_regression_on_the_trained_encoders_vectors(nano):
    model = zoo.TextClassifier.from_pretrained(nano.model, labels=LABELS, few_shot=True)
    untrained, weights = vectors_of(model, TEXTS), np.linspace(0.5, 2, len(Y))
    model.compile(learning_rate=0.01)
    model.fit(TEXTS, Y, epochs=2, verbose=0, sample_weight=weights, class_weight={LABELS[0]: 3})
    vectors = vectors_of(model, TEXTS + LABELS)
    assert np.abs(vectors[: len(Y)] - untrained).max() > 1e-3
    indices, weights = [0, 1, 2] * 5, [*weights, 1, 1, 1]
    theirs = scikit(class_weight={0: 3}).fit(vectors, indices, weights).predict_proba(vectors)
    assert_same(model.predict(TEXTS + LABELS), theirs, 2e-3)


def test_each_of_several_labels_is_weighed_against_its_absence(nano):
    model = zoo.MultiLabelClassifier.from_pretrained(nano.model, labels=[0, 1], few_shot=True)
    y = [[0], [1], [0, 1], [], [], [0]] * 2
    model.fit(TEXTS, y, verbose=0)
    vectors, ours = vectors_of(model, TEXTS), model.predict(TEXTS)
    for label, weight in ((0, 1), (1, 2)):
        theirs = scikit(class_weight={True: weight}).fit(vectors, [label in row for row in y])
        assert_same(ours[:, label], theirs.predict_proba(vectors)[:, 1], 2e-3)


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("card_not_working", "card not working"),
        ("LostCard", "Lost Card"),
        ("配送", "配送"),
        ("5 stars", "5 stars"),
        *((label, "") for label in (3, "2.5", "LABEL_0", "class 1", "+")),
    ],
)
def test_a_labels_name_is_read_as_words(label, text):
    assert as_text(label) == text


def test_mean_pooling_survives_saving_or_is_refused(command, nano, tmp_path):
    model = zoo.TextClassifier.from_pretrained(nano.model, labels=LABELS, few_shot=True)
    assert model.predict(LABELS).argmax(axis=1).tolist() == [0, 1, 2]
    model.fit(TEXTS, Y, verbose=0)
    model.save_pretrained(tmp_path / "model")
    model.save(tmp_path / "model.keras")
    for loaded in (zoo.load(tmp_path / "model"), keras.saving.load_model(tmp_path / "model.keras")):
        assert_same(loaded.predict(TEXTS), model.predict(TEXTS))
    flags = {"model": tmp_path / "model", "format": "keras_nlp", "output_dir": tmp_path / "preset"}
    assert "cannot hold a head with mean pooling" in command("convert", **flags, status=1).err
    with pytest.raises(InputError, match="not a dataset"):
        model.fit(tf.data.Dataset.from_tensor_slices((TEXTS, Y)))
    with pytest.raises(InputError, match="not for pairs"):
        model.fit({"text": TEXTS, "text_pair": TEXTS}, Y)


@pytest.fixture
def rows(tmp_path):
    lines = (f"{text},{label}\n" for text, label in zip(TEXTS, Y, strict=True))
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(lines))
    return tmp_path / "rows.csv"


def test_a_run_wastes_no_row_and_is_an_ordinary_one(command, nano, rows, tmp_path):
    flags = {"model": nano.model, "train_file": rows, "output_dir": tmp_path / "run"}
    warned = command("finetune", "--dry_run", "--nosolve_head", task="text-classification", **flags)
    assert "only 20 steps" in warned.err
    printed = command("finetune", "--few_shot", **flags)
    assert json.loads(printed.out)["examples"] == 1 and "steps, and" not in printed.err
    assert "Training for 20 epochs" in printed.err
    assert "finished already" in command("finetune", flagfile=tmp_path / "run/run.flags").err
    model = zoo.load(tmp_path / "run")
    vectors = vectors_of(model, TEXTS + LABELS)
    theirs = scikit().fit(vectors, Y + LABELS).predict_proba(vectors)
    assert_same(model.predict(TEXTS + LABELS), theirs, 2e-3)


@pytest.mark.parametrize("task", ["text-classification", "multi-label-classification"])
def test_labels_alone_make_a_classifier(command, nano, rows, tmp_path, task):
    flags = {"task": task, "model": nano.model, "labels": ",".join(LABELS[::-1])}
    printed = command("finetune", "--few_shot", **flags, output_dir=tmp_path / "run")
    assert "random" not in printed.err and "names" in (tmp_path / "run/README.md").read_text()
    assert zoo.load(tmp_path / "run").predict(LABELS).argmax(axis=1).tolist() == [2, 1, 0]
    scored = command("finetune", "--few_shot", **flags, eval_file=rows, output_dir=tmp_path / "b")
    assert json.loads(scored.out)["examples"] == len(Y)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "give --train_file, or --labels"),
        ({"labels": "0,1"}, "nothing to learn the labels 0, 1 from"),
        ({"labels": "a,b", "seed": "1,2"}, "a sweep needs --train_file"),
        ({"labels": "a,b", "task": "regression"}, "does not apply to regression"),
        ({"labels": ",".join(LABELS[:2]), "train_file": "rows.csv"}, "rows.csv:4: the label"),
    ],
)
@pytest.mark.usefixtures("rows")
def test_what_cannot_be_learnt_is_refused(command, nano, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    printed = command("finetune", "--few_shot", model=nano.model, output_dir="r", **flags, status=1)
    assert message in printed.err


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_its_export_answers_alike(nano, tmp_path, precision):
    tf.config.run_functions_eagerly(False)
    model = zoo.TextClassifier.from_pretrained(nano.model, labels=LABELS, few_shot=True)
    version = zoo.export(model, tmp_path, precision=precision)
    (reply,) = ask_export(version, [("serving_default", {"text": TEXTS})])
    assert_same(reply["probabilities"], model.predict(TEXTS), 0.1 if precision == "int8" else 1e-5)


def test_a_model_that_goes_on_with_another_label_reports_the_old_ones_as_kept(
    command, nano, tmp_path
):
    model = zoo.TextClassifier.from_pretrained(nano.model, labels=LABELS[:2], few_shot=True)
    model.save_pretrained(tmp_path / "first")
    rows = write_rows(tmp_path / "rows.csv", zip(TEXTS, Y, strict=True))
    flags = {"model": tmp_path / "first", "train_file": rows, "output_dir": tmp_path / "next"}
    said = command("finetune", "--dry_run", **flags).err
    assert "2 kept (" in said and f"1 added ({LABELS[2]}); 0 dropped" in said
