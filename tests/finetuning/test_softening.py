"""A student of a few labels learns at a temperature, and from augmented texts."""

import collections

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from keras_bert_zoo.batches import feeds
from keras_bert_zoo.finetuning import augmentation, distillation
from tests import toy
from tests.samples import model_for

pytestmark = [pytest.mark.eager, pytest.mark.integration]
TEXTS = [f"{first} {second} food" for first in toy.WORDS[:4] for second in toy.WORDS[4:8]]


@pytest.fixture
def teach(nano, monkeypatch):
    """Trains under a teacher with this logit for the last label, and notes what that is asked."""

    def fit(logit, labels=("bad", "good"), recipe=None, **how):
        asked, probabilities = [], special.softmax([0] * (len(labels) - 1) + [logit])

        def targets(rows):
            asked.extend(rows.x["text"])
            return np.tile(probabilities, (rows.size, 1)).astype(np.float32)

        monkeypatch.setattr(distillation, "teacher_targets", lambda *_: targets)
        teacher, student = (
            model_for("text-classification", nano.model, labels=labels, dropout_rate=0.0)
            for _ in range(2)
        )
        student.compile(**recipe or {})
        history = student.fit(teacher=teacher, verbose=0, seed=0, **{"unlabelled": TEXTS} | how)
        return student, history, asked

    return fit


@pytest.mark.parametrize(("logit", "temperature"), [(1.0, 1.0), (6.9, 4.0), (40.0, 8.0)])
def test_a_surer_teacher_gets_a_higher_temperature(teach, logit, temperature):
    still = {"learning_rate": 1e-12, "solve_head": False}
    student, history, _ = teach(logit, recipe=still, epochs=1)
    wanted = special.softmax([0, logit / temperature])
    given = special.log_softmax(np.log(student.predict(TEXTS, verbose=0)) / temperature, axis=1)
    assert history.history["loss"][0] == pytest.approx(-(given @ wanted).mean(), 1e-4)


def test_labelled_rows_alone_get_no_temperature(teach):
    still = {"learning_rate": 1e-12, "solve_head": False}
    rows = {"x": TEXTS, "y": ["good"] * len(TEXTS), "unlabelled": None}
    student, history, _ = teach(40.0, recipe=still, epochs=1, **rows)
    expected = -np.log(student.predict(TEXTS, verbose=0)[:, 1]).mean()
    assert history.history["loss"][0] == pytest.approx(expected, 1e-4)


def test_a_student_ends_as_sure_as_its_teacher(teach):
    recipe = {"learning_rate": 1e-3}
    student, *_ = teach(
        5.0,
        recipe=recipe,
        epochs=3,
        callbacks=[keras.callbacks.EarlyStopping("loss", restore_best_weights=True)],  # no refit
    )
    assert special.logit(student.predict(TEXTS, verbose=0)[:, 1]) == pytest.approx(5.0, abs=0.7)


def test_new_texts_take_the_place_of_repeats_and_labelled_rows_are_still_repeated(
    teach, monkeypatch
):
    seen, augmented_feeds = [], distillation.augmented_feeds
    monkeypatch.setattr(
        distillation, "augmented_feeds", lambda *a: seen.append(augmented_feeds(*a)) or seen[0]
    )
    rows = {"x": ["bad"] * 8, "y": ["bad"] * 8, "batch_size": 8, "epochs": 3}
    student, _, asked = teach(5.0, **rows)
    assert asked[:24] == rows["x"] + TEXTS and len(asked) == 8 + 3 * 16 and len({*asked}) > 30
    assert int(student.optimizer.iterations) == 9
    steps = seen[0][1].from_step(0, feeds.Share()).take(9)
    targets = np.concatenate([element.targets for _, element in steps])
    assert collections.Counter(targets[:, 0] > 0.5) == {True: 3 * 8, False: 3 * 16}


@pytest.mark.parametrize("how", [{"recipe": {"augment": False}}, {"labels": tuple("abcdefghij")}])
def test_there_are_no_new_texts_on_request_or_among_many_labels(teach, how):
    assert teach(5.0, epochs=3, **how)[2] == TEXTS


@given(st.lists(st.text("ab \n", max_size=9), min_size=1, max_size=9), st.integers(1, 3))
def test_new_texts_have_only_the_given_words_and_more_rounds_begin_alike(texts, rounds):
    made = augmentation.varied(texts, rounds)
    assert [rows.size for rows in made] == [len(texts)] * rounds
    assert made == augmentation.varied(texts, rounds + 1)[:rounds]
    assert {*" ".join(made[-1].x["text"]).split()} <= {*" ".join(texts).split()}


def test_a_large_file_gets_fewer_new_texts_or_none():
    assert [augmentation.rounds_for(n, 3) for n in (60_000, 100_000, 10**6)] == [2, 1, 0]
