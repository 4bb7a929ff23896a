"""Finds a hard negative for each of an embedder's pairs, by the vectors that it starts with."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.files import spill
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.inference import embedding_scoring
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.metrics.ranking import unit_length

FEWEST_PAIRS = 64  # of fewer, a batch holds most passages anyway
_PAIRS_AT_ONCE = 20_000  # among whose passages a negative is sought, so that the time is linear
_QUERIES_AT_ONCE = 256
# A passage with over this share of the positive's cosine is likely right too (Moreira et al. 2024).
_LIKELY_RIGHT = 0.95


def block_bounds(count: int) -> Iterator[tuple[int, int]]:
    """Divides rows into blocks of equal size, each of which is mined by itself."""
    blocks = math.ceil(count / _PAIRS_AT_ONCE)
    return itertools.pairwise(count * number // blocks for number in range(blocks + 1))


def no_negatives_of(queries: Iterable[str], passages: Iterable[str]) -> dict[str, set[str]]:
    """Returns for each query its own text, its passages, and those that it is a passage for."""
    excluded = collections.defaultdict[str, set[str]](set)
    for query, passage in zip(queries, passages, strict=True):
        excluded[query] |= {query, passage}
        excluded[passage].add(query)
    return excluded


def with_negatives(model: TrainableModel, rows: ExampleColumns) -> ExampleColumns:
    blocks = (rows.part(*bounds).x for bounds in block_bounds(rows.size))
    negatives = itertools.chain.from_iterable(_negatives(model, x) for x in blocks)
    return rows._replace(x=rows.x | {"negative": spill.materialize(negatives)})


def _negatives(model: TrainableModel, x: dict[str, list[str]]) -> Iterator[str]:
    """Yields each pair's nearest passage that is likely wrong, or a blank if there is none."""

    def embed(texts: dict[str, list[str]]) -> list[Prediction]:
        chunks: Any = model.inference.chunks((texts, None, None), None, None, "Mining negatives")
        return [row for chunk in chunks for row in model.inference.predict_batch(chunk.x)]

    rows, excluded = (
        embedding_scoring.embedded(embed, x),
        no_negatives_of(x["text"], x["text_pair"]),
    )
    by_passage = {text: row["text_pair"] for text, row in zip(x["text_pair"], rows, strict=True)}
    texts, passages = list(by_passage), unit_length(np.stack([*by_passage.values()]))
    numbers = {text: number for number, text in enumerate(texts)}
    for start in range(0, len(rows), _QUERIES_AT_ONCE):
        part = slice(start, start + _QUERIES_AT_ONCE)
        block = unit_length(np.stack([row["text"] for row in rows[part]])) @ passages.T
        for query, passage, cosines in zip(
            x["text"][part], x["text_pair"][part], block, strict=True
        ):
            # From the mean, since some models give all pairs cosines above 0.7.
            cosines -= cosines.mean()
            cosines[cosines > _LIKELY_RIGHT * cosines[numbers[passage]]] = -np.inf
            cosines[[numbers[text] for text in excluded[query] if text in numbers]] = -np.inf
            yield texts[cosines.argmax()] if np.isfinite(cosines.max()) else ""
