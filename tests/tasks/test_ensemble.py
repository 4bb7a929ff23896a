import numpy as np
import pytest

import keras_bert_zoo as zoo
from tests import toy
from tests.samples import SAMPLES, TEXTS, assert_same, model_for

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    "task", ["text-classification", "multi-label-classification", "regression", "multiple-choice"]
)
@pytest.mark.eager
def test_an_ensemble_gives_its_members_mean_even_across_tokenizers(micro, nano, task):
    members, x = [model_for(task, folder) for folder in (micro(), nano.model)], SAMPLES[task].x
    assert_same(zoo.Ensemble(members).predict(x), np.mean([m.predict(x) for m in members], axis=0))


@pytest.mark.eager
def test_a_spans_logits_are_averaged(nano):
    """Over one encoder, that is what a head with the mean of the weights gives."""
    *members, mean = (model_for("question-answering", nano.model) for _ in range(3))
    heads = zip(*(member.head.get_weights() for member in members), strict=True)
    mean.head.set_weights([(first + second) / 2 for first, second in heads])
    x = SAMPLES["question-answering"].x
    found = zoo.Ensemble(members).predict(x)
    assert_same(found, mean.predict(x))
    assert found != members[0].predict(x)


@pytest.mark.eager
def test_a_tags_probabilities_are_averaged(nano):
    members = [model_for("token-classification", nano.model, labels=["A", "B"]) for _ in range(2)]
    x = [" ".join(toy.WORDS)]  # words of one piece each
    each = [member(member.preprocess(x)).numpy()[0, 1:-1] for member in members]
    mean = np.mean(each, axis=0)
    (found,) = zoo.Ensemble(members).predict(x)
    assert [entity["type"] for entity in found] == ["AB"[n] for n in mean.argmax(1)]
    assert_same([entity["score"] for entity in found], mean.max(1))
    assert np.abs(each[0] - mean).max() > 0.01


@pytest.mark.parametrize("task", ["question-answering", "token-classification"])
def test_token_tasks_are_averaged_only_over_the_same_windows(micro, nano, task):
    with pytest.raises(zoo.InputError, match=r"model 2 .* tokenizer"):
        zoo.Ensemble([model_for(task, micro()), model_for(task, nano.model)])


def test_it_follows_a_change_of_a_members_settings(nano):
    members = [model_for("text-classification", nano.model) for _ in range(2)]
    ensemble = zoo.Ensemble(members)
    before = ensemble.predict(TEXTS)
    members[1].configure(max_seq_length=5)
    assert_same(ensemble.predict(TEXTS), np.mean([m.predict(TEXTS) for m in members], axis=0))
    assert np.abs(ensemble.predict(TEXTS) - before).max() > 1e-4
