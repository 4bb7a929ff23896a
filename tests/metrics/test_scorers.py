import json

import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

from keras_bert_zoo.metrics import entities, scorers, squad
from tests import real_data


@pytest.mark.parametrize(
    ("predictions", "exact_match", "f1"),
    [
        ("v1.1-bert-ensemble", 86.206, 92.196),
        ("v1.1-logistic-regression", 40.142, 50.982),
        ("v2.0-bert-single", 78.742, 81.775),
        ("v2.0-bidaf-elmo", 65.704, 67.876),
    ],
)
def test_squad_scorer_reproduces_the_leaderboard(command, predictions, exact_match, f1):
    printed = command(
        "evaluate",
        task="question-answering",
        eval_file=real_data.path(f"squad/dev-{predictions[:4]}.json"),
        predictions_file=real_data.path(f"squad/predictions/{predictions}.json"),
    )
    scores = json.loads(printed.out)
    assert [round(100 * scores[name], 3) for name in ("exact_match", "f1")] == [exact_match, f1]


@pytest.mark.parametrize(("predictions", "f1"), [("uh_ritual", 41.86), ("spinningbytes", 40.78)])
def test_entity_scorer_reproduces_the_shared_task(command, predictions, f1):
    printed = command(
        "evaluate",
        task="token-classification",
        eval_file=real_data.path("wnut17/test.conll"),
        predictions_file=real_data.path(f"wnut17/predictions/{predictions}.conll"),
    )
    assert round(100 * json.loads(printed.out)["f1"], 2) == f1


@pytest.mark.parametrize(
    "tags",
    [
        "I-A I-A B-A O I-B",
        "B-A I-A B-A O B-B",
        "B-A E-A S-A O S-B",
        "B-A L-A U-A O U-B",
        "A-B A-I A-B O B-B",
    ],
    ids=["IOB1", "IOB2", "BIOES", "BILOU", "suffixes"],
)
def test_every_tagging_scheme_means_the_same(tags):
    assert entities.Scheme(tags.split()).to_iob2(tags.split()) == ["B-A", "I-A", "B-A", "O", "B-B"]


@given(st.lists(st.tuples(st.sampled_from([[], ["x"], ["x y"]]), st.integers(-3, 3)), min_size=1))
def test_no_threshold_beats_the_chosen_one(rows):
    gold, odds = zip(*rows, ([], 0), strict=True)

    def f1(threshold):
        return squad.score(gold, ["x" if value <= threshold else "" for value in odds])["f1"]

    chosen = squad.best_threshold(gold, ["x"] * len(gold), odds)
    assert f1(chosen) == pytest.approx(max(map(f1, range(-4, 4))))


def test_binary_scores_follow_from_the_confusion_matrix():
    gold, predicted = [1] * 5 + [0] * 5, [1, 1, 1, 0, 0, 1, 0, 0, 0, 0]
    scores = scorers.classification(gold, predicted, ["no", "yes"], positive=1)
    expected = {"accuracy": 0.7, "precision": 0.75, "recall": 0.6, "matthews": 10 / np.sqrt(600)}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_a_constant_prediction_has_no_correlation_rather_than_nan():
    scores = scorers.correlations([1, 2, 3], [2, 2, 2])
    assert (scores["pearson"], scores["spearman"], scores["pearson_interval"]) == (0, 0, [-1, 1])


@pytest.mark.parametrize(
    ("gold", "predicted", "f1"),
    [
        ("O B-X M-X M-X E-X S-Y", "O B-X M-X M-X O S-Y", 0.5),
        ("O X-B X-I X-I Y-B", "O X-B X-I O Y-B", 0.5),
        ("O X-B X-I X-I Y-B", "O B-X I-X I-X S-Y", 1.0),
        ("B M E S B E", "B M E B E S", 1 / 3),
        ("DET N N N-S V", "DET N V N-S V", 0.8),
        ("O X X O Y", "O X O O Y", 0.5),
    ],
    ids=["BMES", "suffixes", "two schemes", "word segmentation", "parts of speech", "bare types"],
)
def test_each_scheme_is_scored_as_its_field_scores_it(gold, predicted, f1):
    assert entities.score_tags([gold.split()], [predicted.split()])["f1"] == pytest.approx(f1)


@pytest.mark.parametrize(
    ("gold", "given", "exact_match", "f1"),
    [
        ("上海火车站", "上海火车", 0, 8 / 9),
        ("「カイロ」の港", "カイロの 港。", 1, 1),
        ("1990年", "1990", 0, 2 / 3),
    ],
)
def test_each_chinese_or_japanese_character_is_a_word(gold, given, exact_match, f1):
    scores = squad.score([[gold]], [given])
    assert (scores["exact_match"], scores["f1"]) == pytest.approx((exact_match, f1))


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 3)), min_size=1))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_classifiers_scores_are_scikit_learns(rows):
    gold, predicted = zip(*rows, strict=True)
    scores = scorers.classification(gold, predicted, "abcd", None)
    by_label = sklearn.metrics.precision_recall_fscore_support(gold, predicted, labels=range(4))
    assert np.allclose(
        [[*own.values()] for own in scores.pop("per_label").values()], np.transpose(by_label)
    )
    low, high = scores.pop("accuracy_interval")
    assert low <= scores["accuracy"] <= high
    assert scores == pytest.approx(
        {
            "accuracy": sklearn.metrics.accuracy_score(gold, predicted),
            "macro_f1": sklearn.metrics.f1_score(gold, predicted, average="macro"),
            "matthews": sklearn.metrics.matthews_corrcoef(gold, predicted),
        },
        abs=1e-9,
    )


@given(st.lists(st.lists(st.booleans(), min_size=6, max_size=6), min_size=1))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_scores_of_several_labels_are_scikit_learns(rows):
    sides = np.hsplit(np.array(rows), 2)
    scores = scorers.multi_label([sides], "abc")
    micro = sklearn.metrics.precision_recall_fscore_support(*sides, average="micro")[:3]
    others = [
        sklearn.metrics.f1_score(*sides, average="macro"),
        sklearn.metrics.accuracy_score(*sides),
    ]
    names = ("precision", "recall", "f1", "macro_f1", "accuracy")
    assert [scores[name] for name in names] == pytest.approx([*micro, *others])
