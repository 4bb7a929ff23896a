import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from keras_bert_zoo.metrics import ranking


@given(st.lists(st.integers(0, 3), max_size=30), st.randoms())
def test_one_querys_scores_are_those_of_a_sorted_list(gains, rng):
    gains = [0, 1, *gains]
    scores = rng.sample(range(100), len(gains))
    found = ranking.reranking(["q"] * len(gains), gains, scores)
    is_hit = np.array(gains)[np.argsort(scores)[::-1]] > 0
    assert found["ndcg_at_10"] == pytest.approx(ndcg_score([gains], [scores], k=10))
    assert found["mrr"] == pytest.approx(1 / (1 + is_hit.argmax()))
    assert found["recall_at_10"] == pytest.approx(is_hit[:10].sum() / is_hit.sum())


def test_a_model_that_scores_all_alike_gains_nothing_from_the_files_order():
    found = ranking.reranking("aaabbb", [1, 0, 0, 0, 0, 1], [0.5] * 6)
    assert (found["recall_at_1"], found["mrr"], found["queries"]) == (0, 1 / 3, 2)


def test_pairs_that_seldom_share_a_text_are_not_ranked():
    assert ranking.reranking("aabcd", [1, 0, 1, 0, 1], range(5)) == {}


def test_retrieval_never_holds_all_the_scores():
    vectors = np.linalg.qr(np.random.default_rng(0).normal(size=(6000, 64)))[0].astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    tracemalloc.start()
    found = ranking.retrieval(vectors, vectors, ((n, n, 1) for n in range(6000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["recall_at_1"] == 1 and peak < 6000 * 6000 * 4 / 3
