"""Turns pairs of a query and its passage into a reranker's rows, with wrong passages from BM25.

The rows depend on no model, so any two rerankers are scored on the same ones.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from keras_bert_zoo import progress
from keras_bert_zoo.errors import require
from keras_bert_zoo.files import spill
from keras_bert_zoo.finetuning import mining
from keras_bert_zoo.inference.embedding_scoring import RELEVANCE
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.text import bm25

_NEGATIVES = 3  # for each pair that is trained on
_CANDIDATES = 20  # for each query that is scored
_TYPICAL = 0.75  # the share of the right passages that rank above the first negative


def are_plain_pairs(examples: Sequence[Example]) -> bool:
    """Whether each row is a query with a right passage: with no label, or all with one above 0."""
    label = examples[0].y
    is_right = label is None or (isinstance(label, int | float) and label > 0)
    return "text_pair" in examples[0].x and is_right and all(e.y == label for e in examples)


def passages_in(examples: Iterable[Example]) -> Iterator[str]:
    texts = (example.x.get(name, "") for example in examples for name in ("text_pair", "negative"))
    return filter(str.strip, texts)


def _row(example: Example, passage: str, relevance: float) -> Example:
    query = example.x["text"]
    return example._replace(x={"text": query, "text_pair": passage}, y=relevance, group=query)


class _FirstStage:
    def __init__(self, pairs: Sequence[Example], passages: Iterable[str]) -> None:
        self._passages = list(dict.fromkeys(passages))
        self._numbers = {passage: number for number, passage in enumerate(self._passages)}
        self._bm25, self._random = bm25.BM25.of(self._passages), np.random.default_rng(0)
        self._excluded = mining.no_negatives_of(
            *([e.x[n] for e in pairs] for n in ("text", "text_pair"))
        )
        require(
            len(self._passages) > 1,
            f"{pairs[0].where}: all rows have one passage, so a reranker has nothing to rank.",
        )

    def _scores_of_others(self, query: str, scores: np.ndarray) -> np.ndarray:
        scores[[self._numbers[t] for t in self._excluded[query] if t in self._numbers]] = -np.inf
        return scores

    def count_ahead(self, pair: Example) -> int:
        """Counts the other passages that BM25 puts before this pair's."""
        scores = self._bm25.scores(pair.x["text"])
        own = scores[self._numbers[pair.x["text_pair"]]]
        return int((self._scores_of_others(pair.x["text"], scores) > own).sum())

    def others(self, query: str, count: int, skipped: int = 0) -> list[str]:
        """Returns the best passages that are not known to be right, after `skipped` of them."""
        scores = self._scores_of_others(query, self._bm25.scores(query))
        # Or the file's first passages would fill in for every query that few passages match.
        scores += self._random.random(len(scores), np.float32) * 1e-4
        ranked = [n for n in bm25.best(scores, skipped + count) if np.isfinite(scores[n])]
        return [self._passages[number] for number in ranked[-count:]]


def for_training(pairs: Sequence[Example]) -> Sequence[Example]:
    """Each pair once, with the file's negatives, or else with mined ones."""
    blocks = (pairs[start:end] for start, end in mining.block_bounds(len(pairs)))
    rows = itertools.chain.from_iterable(map(_with_negatives, blocks))
    return spill.materialize(progress.counted(rows, "Mining negatives"))


def _with_negatives(pairs: Sequence[Example]) -> Iterator[Example]:
    first_stage, seen = _FirstStage(pairs, passages_in(pairs)), set[tuple[str, str]]()
    # A passage that ranks where right ones usually do is likely right too. Where each query has
    # one answer, BM25 mostly puts it first, and nothing is skipped.
    ahead = [first_stage.count_ahead(pair) for pair in pairs]
    skipped = int(np.quantile(ahead, _TYPICAL)) if np.median(ahead) else 0
    mined = collections.Counter[str]()  # how many negatives each query has had
    for pair in pairs:
        query, negatives = pair.x["text"], [pair.x.get("negative", "")]
        if not negatives[0].strip():
            negatives = first_stage.others(query, _NEGATIVES, skipped + mined[query])
            mined[query] += _NEGATIVES
        for passage, relevance in (
            (pair.x["text_pair"], 1.0),
            *((text, 0.0) for text in negatives),
        ):
            if (query, passage) not in seen:
                seen.add((query, passage))
                yield _row(pair, passage, relevance)


def for_scoring(pairs: Sequence[Example], corpus: Iterable[str] = ()) -> Sequence[Example]:
    """Each query with its right passages, and BM25's best others among these and the corpus."""
    right = [pair for pair in pairs if pair.x.get(RELEVANCE, 1) > 0]
    first_stage = _FirstStage(right, itertools.chain(passages_in(pairs), corpus))
    by_query: dict[str, dict[str, Example]] = {}
    for pair in right:
        by_query.setdefault(pair.x["text"], {})[pair.x["text_pair"]] = pair

    def rows() -> Iterator[Example]:
        for query, by_passage in by_query.items():
            pairs = [p for text, p in by_passage.items() if text != query] or [*by_passage.values()]
            yield from (_row(pair, pair.x["text_pair"], 1.0) for pair in pairs)
            yield from (
                _row(pairs[0], text, 0.0) for text in first_stage.others(query, _CANDIDATES)
            )

    return spill.materialize(rows())
