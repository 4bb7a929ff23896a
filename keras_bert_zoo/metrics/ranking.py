"""Scores for search: how near the top each query's relevant passages come."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keras_bert_zoo.files import spill
from keras_bert_zoo.metrics import intervals

NAMES = ("ndcg_at_10", "recall_at_1", "recall_at_10", "mrr")
_SCORES_AT_ONCE = 2**22


class Ranking(NamedTuple):
    """The ranking of one query's passages."""

    scores: np.ndarray  # of all its candidates
    relevant: np.ndarray  # their indices
    gains: np.ndarray  # how relevant each of those is

    def measures(self) -> tuple[float, ...]:
        """Returns the metrics in the order of NAMES. A tie counts against the model."""
        relevant_scores = self.scores[self.relevant]
        order = np.lexsort((self.gains, -relevant_scores))[:10]
        others_ahead = [
            (self.scores >= s).sum() - (relevant_scores >= s).sum() for s in relevant_scores[order]
        ]
        places = np.arange(1, len(order) + 1)
        ranks = places + others_ahead
        gained = (self.gains[order] / np.log2(ranks + 1))[ranks <= 10].sum()
        ideal = (np.sort(self.gains)[::-1][:10] / np.log2(places + 1)).sum()
        recalls = ((ranks <= top).sum() / len(relevant_scores) for top in (1, 10))
        return gained / ideal, *recalls, 1 / ranks[0]


def _means(rankings: Iterable[Ranking]) -> dict[str, Any]:
    each = np.fromiter((ranking.measures() for ranking in rankings), (float, len(NAMES)))
    scores: dict[str, Any] = {}
    for name, by_query in zip(NAMES, each.T, strict=True):
        scores[name] = float(by_query.mean())
        scores[name + intervals.SUFFIX] = intervals.of_ratio(by_query, 1)
    return scores | {"queries": len(each)}


def retrieval(
    queries: np.ndarray,
    passages: np.ndarray,
    judged: Iterable[tuple[int, int, float]],
    rescored: Callable[[int, np.ndarray], np.ndarray] = lambda query, products: products,
) -> dict[str, Any]:
    """Ranks all passages by dot product, for each query that has a relevant one.

    `judged` has a query's index, a passage's, and its gain. One below 0 is no candidate.
    `rescored` may put other scores in the place of a query's dot products.
    """
    gains = collections.defaultdict[int, dict[int, float]](dict)
    for query, passage, gain in judged:
        if gain:
            gains[query][passage] = max(gain, gains[query].get(passage, gain))
    judged_queries = sorted(
        query for query, by_passage in gains.items() if max(by_passage.values()) > 0
    )

    def rankings() -> Iterator[Ranking]:
        size = max(_SCORES_AT_ONCE // len(passages), 16)
        for start in range(0, len(judged_queries), size):
            block = judged_queries[start : start + size]
            for query, products in zip(block, queries[block] @ passages.T, strict=True):
                scores, places = rescored(query, products), np.array([*gains[query]])
                query_gains = np.array([*gains[query].values()], float)
                scores[places[query_gains < 0]] = -np.inf
                yield Ranking(scores, places[query_gains > 0], query_gains[query_gains > 0])

    return _means(rankings()) | {"passages": len(passages)}


def rankable(queries: Sequence[str], gains: Sequence[float]) -> list[np.ndarray]:
    """The rows of each query that has both relevant passages and others, whose gain is 0.

    Nothing, unless that is what most rows are: pairs of another kind share a text now and then.
    """
    if not len(queries):
        return []
    owners, values = spill.numbered(queries), np.asarray(gains, float)
    rows, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)
    starts = np.cumsum(sizes) - sizes
    least, most = (extreme.reduceat(values[rows], starts) for extreme in (np.minimum, np.maximum))
    mixed = np.flatnonzero((least == 0) & (most > 0) & (2 * len(sizes) <= len(queries)))
    return [rows[starts[query] :][: sizes[query]] for query in mixed]


def reranking(queries: Sequence[str], gains: Sequence[float], scores: ArrayLike) -> dict[str, Any]:
    """Ranks each query's own rows."""
    all_gains, all_scores = np.asarray(gains, float), np.asarray(scores, float)

    def ranking(rows: np.ndarray) -> Ranking:
        query_gains = all_gains[rows]
        return Ranking(all_scores[rows], np.flatnonzero(query_gains), query_gains[query_gains > 0])

    groups = rankable(queries, gains)
    return _means(map(ranking, groups)) if groups else {}


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Scales vectors so that their dot products are cosines."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
