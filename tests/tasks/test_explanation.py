import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import keras_bert_zoo as zoo
from keras_bert_zoo.prediction import explanation
from keras_bert_zoo.specs.settings import RegressorSettings
from tests.samples import model_for

pytestmark = pytest.mark.integration

WORTH = {"good": 2.0, "don't": -1.0, "東": 0.5, "हिन्दी": 0.25, "🙂": 3.0, "well-made": 1.0}


@given(
    st.lists(st.sampled_from(sorted(WORTH)), max_size=300),
    st.sampled_from([" ", ", ", "\n", " — "]),
)
def test_an_additive_score_gives_each_word_its_worth_at_a_bounded_cost(words, gap):
    asked = []

    def predict(x):
        asked.extend(x["text"])
        return [
            {"score": sum(text.count(w) * worth for w, worth in WORTH.items())}
            for text in x["text"]
        ]

    text, settings = gap.join(words), RegressorSettings(max_seq_length=200)
    (row,) = explanation.explaining(predict, settings, {"text": [text]})
    weights, read = [word["weight"] for word in row["words"]], words[:200]
    assert [text[word["start"] : word["end"]] for word in row["words"]] == read
    assert len(asked) <= 1 + explanation.MOST_VARIANTS
    assert sum(weights) == pytest.approx(sum(map(WORTH.get, read)))
    assert len(read) > explanation.MOST_VARIANTS or weights == list(map(WORTH.get, read))


@pytest.mark.eager
@pytest.mark.parametrize(
    "task", ["text-classification", "multi-label-classification", "regression"]
)
def test_a_weight_is_what_the_log_odds_or_the_score_lose(command, nano, tmp_path, task):
    (model := model_for(task, nano.model)).save_pretrained(tmp_path / "model")
    (tmp_path / "in.csv").write_text("text,text_pair\ngood food there.,bad\n")
    printed = command(
        "predict", "--explain", model=tmp_path / "model", input_file=tmp_path / "in.csv"
    )
    row = json.loads(printed.out)
    texts = ["good food there.", "food there.", "good there.", "good food .", "good food there."]
    scores = model.predict({"text": texts, "text_pair": ["bad"] * 4 + [""]}).reshape(5, -1)
    best = scores[:, scores[0].argmax()].astype(float)
    whole, *without = best if task == "regression" else special.logit(best)
    weights = [word["weight"] for word in row["words"] + row["pair_words"]]
    np.testing.assert_allclose(weights, whole - without, atol=1e-5)


def test_a_sure_answer_still_has_words_that_weigh():
    def predict(x):
        logits = [
            [0.0, 0.0, 20 + 5 * text.count("awful") + text.count("late")] for text in x["text"]
        ]
        rows = special.softmax(logits, axis=1).astype(np.float32)
        assert (rows[:, 2] == 1).all()
        return [{"label": "bad", "score": 1.0, "probabilities": row} for row in rows]

    (row,) = explanation.explaining(predict, RegressorSettings(), {"text": ["awful and late"]})
    np.testing.assert_allclose([word["weight"] for word in row["words"]], [5, 0, 1], atol=1e-5)


def test_other_tasks_are_refused(nano):
    with pytest.raises(zoo.InputError, match="not for fill-mask"):
        zoo.Predictor(nano.model, explain=True)
