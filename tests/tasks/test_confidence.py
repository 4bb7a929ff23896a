import numpy as np
import pytest
from scipy import special

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.finetuning import temperature_scaling
from tests import toy
from tests.samples import TEXTS, model_for

pytestmark = [pytest.mark.eager, pytest.mark.integration]
SENTENCES = ["text-classification", "multi-label-classification"]


@pytest.mark.parametrize("task", SENTENCES)
def test_the_best_labels_come_with_their_scores(nano, task):
    model = model_for(task, nano.model, top_k=2)
    for row in model.inference.predict_batch({"text": TEXTS}):
        best = sorted(zip(row["probabilities"].tolist(), model.labels, strict=True))[:-3:-1]
        assert list(zip(row["top_scores"], row["top_labels"], strict=True)) == best
        assert task != "text-classification" or (row["score"], row["label"]) == best[0]
    with pytest.raises(zoo.InputError, match="top_k is 4, but there are 3 labels"):
        model.configure(top_k=4)


@pytest.mark.parametrize("task", SENTENCES)
def test_calibration_finds_the_temperature_that_the_labels_were_drawn_at(nano, task):
    is_multi = task != "text-classification"
    model = model_for(
        task, nano.model, initializer_range=2.0, **{"threshold": 0.3} if is_multi else {}
    )
    texts, random = toy.text(400).split(".")[:-1], np.random.default_rng(0)
    logits = model.logits(model.preprocess(texts)).numpy().astype(float) / 3
    if is_multi:
        present = random.random(logits.shape) < special.expit(logits)
        y = [np.array(model.labels)[row].tolist() for row in present]
    else:
        y = [str(random.choice(model.labels, p=row)) for row in special.softmax(logits, axis=1)]

    def decisions():
        predictions = model.inference.predict_batch({"text": texts})
        return [model.evaluator.decision(model.public(row)) for row in predictions]

    before = decisions()
    assert temperature_scaling.fit(
        model, arrays.ExampleColumns({"text": texts}, y), 2000
    ) == pytest.approx(3, 0.1)
    assert decisions() == before
    np.testing.assert_allclose(model.logits(model.preprocess(texts)), logits, rtol=0.1, atol=1e-4)


def test_fit_calibrates_a_tagger_on_its_validation_rows(nano):
    x = {"tokens": [text.split() for text in toy.text(20).split(".")[:-1]]}
    y = [["B-LOC" if word == "there" else "O" for word in words] for words in x["tokens"]]
    model = model_for("token-classification", nano.model, initializer_range=2.0)
    model.compile(solve_head=False)  # so that it is far too sure of itself
    history = model.fit(x, y, epochs=1, validation_data=(x, y), calibrate=True, verbose=0).history
    scores = model.evaluate(x, y, return_dict=True, verbose=0)
    assert scores["loss"] < history["val_loss"][0] and scores["f1"] == history["val_f1"][0]
    with pytest.raises(zoo.InputError, match="calibrate needs validation_data"):
        model.fit(x, y, calibrate=True)
    with pytest.raises(zoo.InputError, match="not for regression"):
        model_for("regression", nano.model).fit(TEXTS, [1.0] * 5, calibrate=True)
