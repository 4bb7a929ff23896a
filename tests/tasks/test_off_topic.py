"""`off_topic`, from training to each place where a classifier is kept."""

import random

import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial import distance
from sklearn.metrics import roc_auc_score

import keras_bert_zoo as zoo
from keras_bert_zoo.finetuning import off_topic_fitting
from tests import toy
from tests.fresh_session import ask_export
from tests.samples import assert_same

pytestmark = pytest.mark.integration

_RANDOM = random.Random(0)
TOPICS = toy.WORDS[:5]
TEXTS = [f"{label} {' '.join(_RANDOM.choices(toy.WORDS[5:], k=3))}" for label in TOPICS * 40]
LABELS = [text.split()[0] for text in TEXTS]
STRANGERS = ["".join(_RANDOM.choices("qzxjkv0123 ", k=12)) for _ in range(30)]
ASKED = TEXTS[150:] + STRANGERS


def off_topic(source, texts=ASKED, **options):
    return np.array([row["off_topic"] for row in zoo.Predictor(source, **options)(texts)])


@pytest.fixture(scope="module")
def model(nano):
    model = zoo.TextClassifier.from_pretrained(nano.model, labels=TOPICS)
    model.fit(
        TEXTS[:150], LABELS[:150], epochs=2, validation_data=(TEXTS[150:], LABELS[150:]), seed=0
    )
    return model


def test_the_distance_is_scipys_mahalanobis_to_the_nearest_mean():
    rng, labels = np.random.default_rng(0), np.arange(400) % 3
    vectors = (rng.normal(size=(400, 4)) @ rng.normal(size=(4, 4)) + labels[:, None]).astype("f")
    means = np.array([vectors[labels == label].mean(axis=0) for label in range(3)])
    covariance, share = (
        np.cov((vectors - means[labels]).T, ddof=3),
        off_topic_fitting._LEAST_SHRINKAGE,
    )
    shrunk = (1 - share) * covariance + share * np.trace(covariance) / 4 * np.eye(4)
    to_label, to_all = (
        distance.cdist(vectors, centres, "mahalanobis", VI=np.linalg.inv(spread)).min(axis=1)
        for centres, spread in [
            (means, shrunk),
            (vectors.mean(axis=0)[None], shrunk + np.cov(means[labels].T, ddof=0)),
        ]
    )
    ours = off_topic_fitting._without_scale(vectors, labels).distances(vectors)
    np.testing.assert_allclose(ours, to_label**2 - 0.9 * to_all**2, rtol=1e-3, atol=1e-3)


def test_it_is_the_share_of_held_out_rows_that_are_nearer(model):
    shares = off_topic(model)
    np.testing.assert_allclose(np.sort(shares[:50]), np.arange(1, 51) / 50, atol=0.021)
    assert roc_auc_score([0] * 50 + [1] * 30, shares) > 0.95 and shares.max() == 1


@pytest.mark.eager
def test_it_is_kept_with_the_weights_and_goes_when_they_change(model, tmp_path):
    model.save_pretrained(tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    for name in ("folder", "model.keras"):
        assert_same(off_topic(tmp_path / name), off_topic(model))
    assert not zoo.load(tmp_path / "folder", "regression").off_topic
    assert not zoo.load(tmp_path / "folder", "text-classification", labels=["x", "y"]).off_topic
    copy = zoo.load(tmp_path / "folder")
    copy.train_on_batch(TEXTS[:2], LABELS[:2])
    assert "off_topic" not in zoo.Predictor(copy)(["good"])[0]


def test_windows_and_datasets_get_it_without_held_out_rows(nano):
    model = zoo.TextClassifier.from_pretrained(
        nano.model, labels=TOPICS, long_text="windows", max_seq_length=8
    )
    long = [f"{text} {text}" for text in TEXTS]
    model.fit(tf.data.Dataset.from_tensor_slices((long[:150], LABELS[:150])), epochs=1)
    shares = off_topic(model, long[150:] + STRANGERS)
    assert roc_auc_score([0] * 50 + [1] * 30, shares) > 0.9 and 0.2 < shares[:50].mean() < 0.8


@pytest.mark.eager
def test_without_its_old_labels_rows_a_model_gives_none_and_not_a_wrong_one(model, caplog):
    later = zoo.TextClassifier.from_checkpoint(
        model.to_checkpoint(), labels=["code"], keep_labels=True
    )
    later.fit(STRANGERS, ["code"] * 30, epochs=1, seed=0)
    assert (
        "off_topic" not in zoo.Predictor(later)(["good"])[0] and "no longer has the" in caplog.text
    )


@pytest.mark.eager
def test_few_labels_get_none_and_nor_do_those_on_a_scale(nano):
    few = zoo.TextClassifier.from_pretrained(nano.model, labels=TOPICS[:3])
    few.fit(TEXTS[:3] * 4, LABELS[:3] * 4, epochs=1, verbose=0)
    stars = zoo.TextClassifier.from_pretrained(nano.model, labels=[0, 1, 2, 3, 4])
    reviews = ["good " * count + "bad " * (4 - count) for count in range(5)]
    stars.fit(reviews * 4, stars.labels * 4, epochs=1, verbose=0)
    assert not {"off_topic"} & {
        *zoo.Predictor(few)(["good"])[0],
        *zoo.Predictor(stars)(["good"])[0],
    }


@pytest.mark.thorough
def test_the_export_and_replicas_give_it_too(model, tmp_path):
    assert_same(off_topic(zoo.export(model, tmp_path / "m")), off_topic(model), 0.01)
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        mirrored = zoo.TextClassifier.from_checkpoint(model.to_checkpoint())
    assert_same(off_topic(mirrored), off_topic(model), 0.01)


@pytest.mark.thorough
def test_in_int8_a_request_with_no_rows_is_answered_and_harms_no_later_one(model, tmp_path):
    calls = [("serving_default", {"text": texts}) for texts in ([], TEXTS[:4])]
    version = zoo.export(model, tmp_path, precision="int8")
    empty, answered = ask_export(version, calls)
    assert empty == {name: [] for name in answered}
    assert [answered] == list(ask_export(version, calls[1:]))
