"""Mined negatives, a reranker as a teacher, and the way back to the starting weights."""

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.finetuning import distillation, mining, reranker_rows
from keras_bert_zoo.finetuning.starting_point import StartingPoint, Validation
from keras_bert_zoo.readers.examples import Example
from tests.samples import PAIRS, TEXTS, assert_same, model_for
from tests.toy import WORDS

pytestmark = pytest.mark.eager


def pairs_of(rows):
    return [Example({"text": query, "text_pair": passage}, None, "f:1") for query, passage in rows]


def negatives_by_query(rows):
    found = {}
    for row in rows:
        found.setdefault(row.x["text"], []).extend([row.x["text_pair"]] if not row.y else [])
    return found


def test_a_mined_negative_is_the_nearest_passage_that_is_not_likely_right():
    model = zoo.load("all-MiniLM-L6-v2")
    x = {
        "text": [
            "How can I pay?",
            "How can I pay?",
            "Which ways to pay are there?",
            "Is it raining?",
        ],
        "text_pair": [
            "We take cash.",
            "The price is ten euros.",
            "You can pay by card.",
            "It is sunny.",
        ],
    }
    negatives = mining.with_negatives(model, ExampleColumns(x)).x["negative"]
    assert negatives[:2] == ["It is sunny."] * 2  # and not the card, which it ranks above both
    assert negatives[2] == "We take cash."


def test_a_reranker_gets_the_nearest_passages_where_each_query_has_one_answer():
    topics = ["apple", "birch", "cedar", "daisy", "elder"]
    rows = [(f"{t} fact{n}", f"{t} fact{n} answer{t}{n}") for t in topics for n in "abcd"]
    rows = [(query.replace(" ", f" {query[:2]}"), p.replace(" ", f" {p[:2]}")) for query, p in rows]
    for query, negatives in negatives_by_query(reranker_rows.for_training(pairs_of(rows))).items():
        assert [text.split()[0] for text in negatives] == [query.split()[0]] * 3


def test_a_reranker_gets_no_near_passage_where_those_are_as_good_as_the_right_one():
    # Of a topic's five passages, BM25 prefers the shorter, whichever is the query's own.
    topics = ["apple", "birch", "cedar", "daisy", "elder"]
    rows = [(f"{t} q{n}", f"{t} {'word ' * n}") for t in topics for n in range(5)]
    negatives = negatives_by_query(reranker_rows.for_training(pairs_of(rows)))
    are_right = [
        text.split()[0] == q.split()[0] for q, texts in negatives.items() for text in texts
    ]
    assert np.mean(are_right) <= 1 / 3


def test_a_querys_own_text_and_its_other_passages_are_no_candidates():
    pairs = pairs_of([("a b", "b c"), ("b c", "a b"), ("a b", "c d"), ("x", "y")])
    for rows in (reranker_rows.for_training(pairs), reranker_rows.for_scoring(pairs)):
        assert negatives_by_query(rows)["a b"] == ["y"]
    scored = reranker_rows.for_scoring(pairs, corpus=["far off"])
    assert {*negatives_by_query(scored)["a b"]} == {"y", "far off"}


def test_a_querys_own_text_is_no_negative_whatever_the_prompts(micro):
    prompts = {"query_prompt": "Find this: ", "passage_prompt": "Text: "}
    model, (a, b, *_) = model_for("embedding", micro(), **prompts), TEXTS
    both_ways = ExampleColumns({"text": [a, b], "text_pair": [b, a]})
    assert float(model.objective().measure(model.element(both_ways), None, None).sums["loss"]) == 0
    assert model.evaluate(both_ways.x, return_dict=True)["recall_at_1"] == 1


def test_a_student_matches_its_teachers_softmax_beside_its_own_loss(micro):
    teacher, student = model_for("regression", micro()), model_for("embedding", micro())
    rows = ExampleColumns(PAIRS | {"negative": TEXTS[::-1][:2] + TEXTS[:1] * 3})
    targets = distillation.teacher_targets(teacher, student)(rows)
    plain = student.element(rows)
    losses = [
        float(student.objective().measure(element, None, None).sums["loss"])
        for element in (plain, plain._replace(targets=tf.constant(targets)))
    ]
    columns = [rows.x[name] for name in ("text_pair", "negative")]
    margins = np.subtract(*(teacher.predict({"query": TEXTS, "passage": c}) for c in columns))
    own = 20 * (student.predict(TEXTS) * np.subtract(*map(student.predict, columns))).sum(axis=1)
    share = 1 / (1 + np.exp(-margins / 2))
    expected = share * np.logaddexp(0, -own) + (1 - share) * np.logaddexp(0, own)
    assert_same(losses[1] - losses[0], float(expected.sum()), 1e-4)


@pytest.mark.parametrize(
    ("best", "margin", "share"),
    [(0.9, 0, 1), (0.3, 0, 0.5), (0.2, 0, 0.25), (0.1, 0, 0), (0.1, 0.35, 0.5)],
)
def test_weights_go_back_until_they_score_no_worse_than_at_the_start(nano, best, margin, share):
    model = model_for("embedding", nano.model)
    start = [variable.numpy() for variable in model.trainable_weights]

    def scores(are_weights_new):
        moved = (model.trainable_weights[0].numpy() - start[0]).mean()
        return {"mrr": -abs(moved - best)}

    point = StartingPoint(model, Validation("mrr", scores), margin)
    for variable in model.trainable_weights:
        variable.assign_add(np.ones(variable.shape, "float32"))
    assert point.go_back_while_worse() == share
    for variable, values in zip(model.trainable_weights, start, strict=True):
        np.testing.assert_allclose(variable.numpy(), values + share, atol=1e-6 * share)


@pytest.mark.integration
def test_fit_takes_pairs_for_a_reranker_and_saves_a_regression(nano, tmp_path):
    x = {"query": WORDS, "passage": [f"we {word}" for word in WORDS]}
    model = zoo.load(nano.model, "reranking")
    history = model.fit(x, validation_split=0.25, epochs=1, verbose=0).history
    assert "val_mrr" in history and model.evaluate(x, return_dict=True)["queries"] == len(WORDS)
    model.save_pretrained(tmp_path)
    model.save(tmp_path / "model.keras")
    assert type(zoo.load(tmp_path)) is zoo.TextRegressor
    for again in map(zoo.load, (tmp_path, tmp_path / "model.keras")):
        assert_same(again.predict(x), model.predict(x))
    assert 0 < model.predict(x).min() < model.predict(x).max() < 1
