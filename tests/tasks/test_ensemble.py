import numpy as np
import pytest

import keras_bert_zoo as zoo
from tests.samples import SAMPLES, assert_same, model_for


@pytest.mark.parametrize(
    "task", ["text-classification", "multi-label-classification", "regression", "multiple-choice"]
)
def test_an_ensemble_gives_its_members_mean_even_across_tokenizers(micro, task):
    members, x = [model_for(task, micro(family)) for family in ("bert", "roberta")], SAMPLES[task].x
    assert_same(zoo.Ensemble(members).predict(x), np.mean([m.predict(x) for m in members], axis=0))


@pytest.mark.parametrize("task", ["question-answering", "token-classification"])
def test_token_tasks_are_averaged_only_over_the_same_windows(micro, task):
    model, x = model_for(task, micro()), SAMPLES[task].x
    assert_same(zoo.Ensemble([model, model]).predict(x), model.predict(x))
    with pytest.raises(zoo.InputError, match=r"model 2 .* tokenizer"):
        zoo.Ensemble([model, model_for(task, micro("roberta"))])
