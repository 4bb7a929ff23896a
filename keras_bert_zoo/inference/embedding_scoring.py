"""Scores an embedder. Each distinct text is embedded once, and all else follows from that."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.failures import explained_errors
from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.batches import elements
from keras_bert_zoo.errors import require
from keras_bert_zoo.files import spill
from keras_bert_zoo.inference.predictions import BatchPredictor, Prediction
from keras_bert_zoo.inference.scoring import ScoringInference
from keras_bert_zoo.inference.task_model import TaskModel
from keras_bert_zoo.metrics import ranking, scorers
from keras_bert_zoo.specs.settings import EmbedderSettings
from keras_bert_zoo.text import bm25
from keras_bert_zoo.training import contrastive, objective

ROLES = {"text": "query", "text_pair": "passage", "negative": "passage"}  # by the column of a pair
# A column of grades to rank by. A pair graded 0 only adds its passage to those that are searched,
# and needs no query. One graded below 0 takes its passage out of that query's search.
RELEVANCE = "relevance"
_LOSS_ROWS = 32  # a loss grows with its batch, so evaluation's does not follow the batch size


def embedded(embed: BatchPredictor, x: dict[str, list[Any]]) -> list[Prediction]:
    """Returns each row's vectors, by column. `embedding` is the query's, if the row has one."""
    vectors = {}
    for role in dict.fromkeys(ROLES.values()):
        distinct = {text for name in ROLES if ROLES[name] == role for text in x.get(name, ())}
        texts = sorted(distinct, key=lambda text: (len(text), text))
        vectors[role] = dict(zip(texts, embed({role: texts}), strict=True))
    columns = {n: [vectors[ROLES[n]][t]["embedding"] for t in x[n]] for n in ROLES if n in x}
    leads = [columns["text" if query else "text_pair"][row] for row, query in enumerate(x["text"])]
    return arrays.transpose(columns | {"embedding": leads})


def _grades(examples: arrays.ExampleColumns) -> np.ndarray:
    return arrays.numbers(list(examples.x.get(RELEVANCE) or [1] * examples.size))[:, 0]


def as_learnt(examples: arrays.ExampleColumns) -> arrays.ExampleColumns:
    """Scores that are all equal and above 0 order nothing. They say that each pair belongs."""
    if examples.y is None or "negative" in examples.x:
        return examples
    scores = arrays.numbers(list(examples.y))
    return examples._replace(y=None) if scores.min() == scores.max() > 0 else examples


def _cosines(rows: Sequence[Prediction]) -> list[float]:
    unit = ranking.unit_length
    return [float(unit(np.array(row["text"])) @ unit(np.array(row["text_pair"]))) for row in rows]


class Retrieval:
    """Each distinct query is looked for among all the passages and negatives, but for itself."""

    def __init__(self, examples: arrays.ExampleColumns, rows: Sequence[Prediction]) -> None:
        def vectors_by_text(name: str) -> dict[str, Any]:
            return {text: row[name] for text, row in zip(examples.x[name], rows, strict=True)}

        queries, passages = vectors_by_text("text"), vectors_by_text("text_pair")
        if "negative" in examples.x:
            passages |= {
                t: vector for t, vector in vectors_by_text("negative").items() if t.strip()
            }
        self.queries, self.passages = list(queries), list(passages)
        query_vectors, passage_vectors = (np.stack([*v.values()]) for v in (queries, passages))
        self._vectors = ranking.unit_length(query_vectors), ranking.unit_length(passage_vectors)

        grades = _grades(examples)
        require((grades > 0).any(), "no pair has a relevance above 0.")
        query_number, passage_number = (
            {t: n for n, t in enumerate(v)} for v in (queries, passages)
        )
        pairs = list(zip(examples.x["text"], examples.x["text_pair"], grades, strict=True))
        # A query that has no passage but its own text can only be asked to find that.
        has_another = {query for query, passage, grade in pairs if grade > 0 and query != passage}
        pairs = [pair for pair in pairs if not (pair[0] == pair[1] and pair[0] in has_another)]
        pairs += [(query, query, -1) for query in has_another & passages.keys()]
        self._judged = [(query_number[q], passage_number[p], grade) for q, p, grade in pairs]

    def scores(self) -> dict[str, Any]:
        return ranking.retrieval(*self._vectors, self._judged)

    def baselines(self) -> dict[str, Any]:
        """Returns the scores of BM25 alone, and fused with the cosines as `search` does."""
        lexical = bm25.BM25.of(self.passages)

        def alone(query: int, cosines: np.ndarray) -> np.ndarray:
            return lexical.scores(self.queries[query])

        def fused(query: int, cosines: np.ndarray) -> np.ndarray:
            return bm25.fused(cosines, alone(query, cosines))

        return {
            "baseline": {"method": "BM25"} | ranking.retrieval(*self._vectors, self._judged, alone),
            "fused": ranking.retrieval(*self._vectors, self._judged, fused),
        }

    def first_hits(self) -> dict[str, str]:
        queries, passages = self._vectors
        own = {query: passage for query, passage, grade in self._judged if grade < 0}
        hits = {}
        for number, query in enumerate(self.queries):
            cosines = passages @ queries[number]
            cosines[own.get(number, [])] = -np.inf
            hits[query] = self.passages[cosines.argmax()]
        return hits


def decisions(examples: arrays.ExampleColumns, rows: Sequence[Prediction]) -> list[Any]:
    """Returns each scored pair's cosine, or else the passage that each query finds first."""
    if as_learnt(examples).y is not None:
        return _cosines(rows)
    hits = Retrieval(examples, rows).first_hits()
    return [hits[query] if query else None for query in examples.x["text"]]


def scores(examples: arrays.ExampleColumns, rows: Sequence[Prediction]) -> dict[str, Any]:
    if as_learnt(examples).y is not None:
        gold = np.ravel(examples.y or []).astype(float).tolist()
        return scorers.correlations(gold, _cosines(rows), examples.groups())
    return Retrieval(examples, rows).scores() | {"examples": int((_grades(examples) > 0).sum())}


class PairScoring(ScoringInference):
    def __init__(self, members: Sequence[TaskModel]) -> None:
        super().__init__(members)
        dimensions = self.lead.settings.narrowed(EmbedderSettings).matryoshka_dims
        self._sums = Traced(lambda pairs: contrastive.sums(pairs, dimensions))

    @explained_errors()
    def evaluate(
        self,
        x: Any,
        y: Any = None,
        weights: Any = None,
        batch_size: int | None = None,
        steps: int | None = None,
        verbose: bool = False,
        callbacks: Any = None,
    ) -> tuple[dict[str, Any], Sequence[Prediction]]:
        inputs = keras.utils.unpack_x_y_sample_weight(getattr(x, "element_spec", (x,)))[0]
        if elements.is_preprocessed(inputs):
            return super().evaluate(x, y, weights, batch_size, steps, verbose, callbacks)
        chunks: Any = list(self.chunks((x, y, weights), batch_size, steps, ""))
        require(chunks, "there is no example to evaluate.")
        examples = as_learnt(arrays.ExampleColumns.join(chunks))
        self.lead.adapt(examples)
        self.lead.objective()  # which refuses a compiled loss

        callbacks, numbers = callbacks or keras.callbacks.CallbackList(), itertools.count()

        def embed(texts: dict[str, list[Any]]) -> list[Prediction]:
            parts: Any = self.chunks(
                (texts, None, None), batch_size, None, "Evaluating" if verbose else ""
            )
            predictions = []
            for part in parts:
                callbacks.on_test_batch_begin(number := next(numbers))
                predictions += self.predict_batch(part.x)
                callbacks.on_test_batch_end(number)
            return predictions

        rows = embedded(embed, examples.x)
        belong = _grades(examples) > 0
        metrics = scores(examples, rows)
        loss = self._loss(examples.where(belong), list(itertools.compress(rows, belong)))
        return {"examples": examples.size, "loss": loss} | metrics, rows

    def _loss(self, examples: arrays.ExampleColumns, rows: Sequence[Prediction]) -> float:
        totals: dict[str, float] = collections.defaultdict(float)
        names = [name for name in ROLES if name in examples.x]
        for start in range(0, examples.size, _LOSS_ROWS):
            part = examples.part(start, start + _LOSS_ROWS)
            part_rows = rows[start : start + _LOSS_ROWS]
            texts = [text for row in zip(*map(part.x.get, names), strict=True) for text in row]
            present = [[n != "negative" or bool(t.strip()) for t in part.x[n]] for n in names]
            pairs = contrastive.Pairs(
                np.array([[row[name] for name in names] for row in part_rows]),
                spill.numbered(texts).astype(np.int32).reshape(part.size, -1, 1),
                np.array(present, np.float32).T,
                np.array(part.weights or [1] * part.size, np.float32),
                np.zeros(part.size, np.int32) if part.y is None else arrays.numbers(part.y),
            )
            for name, total in self._sums(tf.nest.map_structure(tf.constant, pairs)).items():
                totals[name] += float(total)
        return objective.means(totals)["loss"]
