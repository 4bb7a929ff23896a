import random

import hypothesis.strategies as st
import keras
import numpy as np
import pytest
from hypothesis import given, settings

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.finetuning import replay
from tests.samples import TEXTS, model_for

pytestmark = pytest.mark.integration

TOPICS = ["good", "bad", "food", "people"]  # each is the label of the texts that have it


def rows_about(topics, count=24):
    rng, filler = random.Random(0), ["we", "go", "there", "is", "in"]
    y = list(topics) * count
    return [" ".join(rng.sample([label, *rng.sample(filler, 2)], 3)) for label in y], y


def last_layer(model):
    columns = np.vstack(model.head.logits.get_weights()).T.tolist()
    return dict(zip(model.labels, columns, strict=True))


@pytest.fixture(scope="module")
def trained(nano, tmp_path_factory):
    keras.utils.set_random_seed(0)
    model = zoo.TextClassifier.from_pretrained(nano.model, labels=TOPICS[:3])
    model.compile(learning_rate=1e-2)
    model.fit(*rows_about(TOPICS[:3]), epochs=30, verbose=0)
    model.save_pretrained(folder := tmp_path_factory.mktemp("trained"))
    return folder


@pytest.mark.parametrize(
    "task", ["text-classification", "multi-label-classification", "token-classification"]
)
def test_each_label_that_both_know_keeps_its_weights(nano, task):
    first = model_for(task, nano.model)
    old, checkpoint = last_layer(first), first.to_checkpoint()

    @settings(max_examples=6)
    @given(st.lists(st.sampled_from([*old, "B-X", "I-X"]), min_size=3, unique=True), st.booleans())
    def check(labels, keeps):
        model = type(first).from_checkpoint(checkpoint, labels=labels, keep_labels=keeps)
        assert {*model.labels} == {*labels, *old} if keeps else model.labels == labels
        assert all(own == old[name] for name, own in last_layer(model).items() if name in old)
        assert {*model.label_history.added} == {*labels} - {*old}
        assert {*model.label_history.dropped} == {*old} - {*model.labels}

    check()


def test_an_added_label_is_solved_for_before_the_first_step(trained, tmp_path):
    zoo.load(trained, labels=TOPICS).save(tmp_path / "model.keras")
    model, (x, y) = zoo.load(tmp_path / "model.keras"), rows_about(TOPICS)
    before = last_layer(model)
    assert model.evaluate(x, y, verbose=0)[1] == 0.75
    model.compile(keras.optimizers.SGD(0.0))
    model.fit(x, y, verbose=0)
    assert model.evaluate(x, y, verbose=0)[1] > 0.85
    assert [name for name, own in last_layer(model).items() if own != before[name]] == ["people"]


def test_kept_labels_outlast_a_training_that_has_none_of_them(trained, monkeypatch):
    monkeypatch.setattr(replay, "_WORDS_PER_LABEL", 2)  # of so small a vocabulary
    accuracies = []
    for keeps in (False, True):
        model = zoo.load(trained, labels=TOPICS, keep_labels=keeps)
        model.compile(learning_rate=1e-2)
        model.fit(*rows_about(["people"]), epochs=30, verbose=0)
        accuracies.append(model.evaluate(*rows_about(TOPICS), verbose=0)[1])
    assert accuracies[0] < 0.5 and accuracies[1] > 0.9


@pytest.mark.eager
def test_a_file_without_a_label_or_a_type_does_not_deny_it(nano):
    first = model_for("multi-label-classification", nano.model)
    model = type(first).from_checkpoint(first.to_checkpoint(), labels=["new"], keep_labels=True)
    real, _ = replay.elements(model, arrays.ExampleColumns({"text": TEXTS}, [["new"]] * 5))
    np.testing.assert_allclose(real.targets, np.c_[first.predict(TEXTS), np.ones(5)], 1e-5)

    first, x = model_for("token-classification", nano.model), {"tokens": [["we", "go"]]}
    how = {"labels": ["O", "B-PER"], "keep_labels": True}
    model = type(first).from_checkpoint(first.to_checkpoint(), **how)
    (real,) = replay.elements(model, arrays.ExampleColumns(x, [["B-PER", "O"]]))
    _, *places, _ = model(model.preprocess(x))[0, 2].numpy()
    expected = [[0, 0, 0, 0], [0, 0, 0, 1], [1 - sum(places), *places, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(real.targets[0], expected, 1e-5)
    assert np.isfinite(model.fit(x, [["B-PER", "O"]], verbose=0).history["loss"]).all()


def test_convert_renames_labels_and_keeps_their_weights(command, trained, tmp_path):
    command("convert", model=trained, rename_labels="up,down,meal", output_dir=tmp_path)
    before, after = (last_layer(zoo.load(folder)) for folder in (trained, tmp_path))
    assert after == dict(zip(["up", "down", "meal"], before.values(), strict=True))
    printed = command(
        "convert", model=trained, rename_labels="a,b", output_dir=tmp_path / "x", status=1
    )
    assert "has 2 names" in printed.err and "3 labels: good, bad, food" in printed.err


def test_a_keras_file_has_the_label_history_under_the_keys_of_earlier_releases(nano):
    model = model_for("text-classification", nano.model)
    stored = {"kept": ["bad", "good"], "added": ["so-so"], "dropped": ["odd"], "is_guarded": True}
    loaded = type(model).from_config(model.get_config() | {"inherited": stored})
    assert [*loaded.label_history.added] == ["so-so"] and loaded.label_history.keep_labels
    assert loaded.get_config()["inherited"] == stored
