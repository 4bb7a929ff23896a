import math

import numpy as np
import pytest

from keras_bert_zoo.text import bm25


def test_the_score_is_lucenes_formula():
    # Without stop words, and with the one term that every passage has, the lengths are 4, 2 and 2.
    scores = bm25.BM25.of(["The cat, a cat and dogs", "Dog", "bird"]).scores("CATS")
    idf = math.log(1 + (3 - 1 + 0.5) / (1 + 0.5))
    assert scores == pytest.approx([idf * 2 / (2 + 0.9 * (0.6 + 0.4 * 4 / (8 / 3))), 0, 0])


@pytest.mark.parametrize(("query", "found"), [("東京", 1), ("ＣＡＦÉ", 0), ("cafe\u0301", 0)])
def test_other_scripts_and_spellings_are_found(query, found):
    assert bm25.BM25.of(["a café", "東京都の天気", "..."]).scores(query).argmax() == found


def test_a_query_or_a_corpus_with_no_words_leaves_the_ranking_to_the_vectors():
    cosines = np.array([0.1, 0.9, 0.5], np.float32)
    for passages, query in ((["a b", "c", "d"], "?!"), (["🙂", "!", "?"], "word")):
        scores = bm25.fused(cosines, bm25.BM25.of(passages).scores(query))
        assert bm25.best(scores, 2).tolist() == [1, 2]


def test_of_equal_scores_the_earlier_comes_first():
    assert bm25.best(np.array([0.0, 1, 0, 1, 0]), 3).tolist() == [1, 3, 0]
    assert bm25.best(np.array([0.0, 1]), 10).tolist() == [1, 0]
