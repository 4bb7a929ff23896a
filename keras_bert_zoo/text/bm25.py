"""BM25, and its fusion with an embedder's cosines. No TensorFlow."""

import collections
import functools
import itertools
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import bm25s
import numpy as np
import Stemmer

logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets its own to DEBUG

# Each Chinese, Japanese or Thai character is a word, since no spaces part theirs.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD = rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+"
_WORDS = re.compile(WORD)
_STOP_WORDS = frozenset(bm25s.stopwords.STOPWORDS_EN)
_K1, _B = 0.9, 0.4  # Anserini's, under which BEIR's baselines were published
# Against 1 for the cosine. More helps where queries quote their passage, and hurts paraphrases.
_FUSED_WEIGHT = 0.6


def _words(text: str) -> list[str]:
    words = _WORDS.findall(unicodedata.normalize("NFKC", text).casefold())
    return [word for word in words if word not in _STOP_WORDS]


def _stems(words: list[str]) -> list[str]:
    return Stemmer.Stemmer("english", maxCacheSize=0).stemWords(words)  # threads cannot share one


class BM25:
    def __init__(self, scorer: bm25s.BM25) -> None:
        self._scorer = scorer

    @classmethod
    def of(cls, passages: Iterable[str]) -> Self:
        ids_of_stems = collections.defaultdict[str, int](itertools.count().__next__)
        # Each passage has this too, so that there is a term even if none has a word.
        ids_of_words, terms = {"": ids_of_stems[""]}, []
        for passage in passages:
            words = ["", *_words(passage)]
            if new := [word for word in dict.fromkeys(words) if word not in ids_of_words]:
                ids_of_words.update(
                    zip(new, map(ids_of_stems.__getitem__, _stems(new)), strict=True)
                )
            terms.append(list(map(ids_of_words.__getitem__, words)))
        scorer = bm25s.BM25(k1=_K1, b=_B, csc_backend="scipy")
        scorer.index((terms, dict(ids_of_stems)), show_progress=False)
        return cls(scorer)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(bm25s.BM25.load(folder, mmap=True))

    def save(self, folder: Path) -> None:
        self._scorer.save(folder, show_progress=False)

    def scores(self, query: str) -> np.ndarray:
        """Returns one for each passage. A term counts once, however often the query has it."""
        terms = list(dict.fromkeys(_stems(_words(query))))
        return self._scorer.get_scores_from_ids(self._scorer.get_tokens_ids(terms))


def of_pairs(queries: Iterable[str], passages: Sequence[str]) -> np.ndarray:
    """Scores each passage for its query. The corpus is the distinct passages."""
    numbers = {passage: number for number, passage in enumerate(dict.fromkeys(passages))}
    scores = functools.lru_cache(1)(BM25.of(numbers).scores)  # a query's rows mostly lie together
    return np.array([scores(q)[numbers[p]] for q, p in zip(queries, passages, strict=True)])


def fused(cosines: np.ndarray, lexical: np.ndarray) -> np.ndarray:
    """Adds one query's cosines and BM25 scores, each standardized over all the passages."""
    return _standardized(cosines, 1.0) + _standardized(lexical, _FUSED_WEIGHT)


def _standardized(scores: np.ndarray, weight: float) -> np.ndarray:
    centred = scores - scores.mean()
    return centred * (weight / max(float(np.sqrt(centred @ centred / len(scores))), 1e-6))


def best(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns the indices of the highest scores, best first. Of equal ones, the earlier wins."""
    least = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    places = np.flatnonzero(scores >= least)
    return places[np.argsort(-scores[places], kind="stable")[:count]]
