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
from keras_bert_zoo.inference.predictions import BatchPredictor, Prediction
from keras_bert_zoo.inference.scoring import ScoringInference
from keras_bert_zoo.inference.task_model import TaskModel
from keras_bert_zoo.metrics import ranking, scorers
from keras_bert_zoo.specs.settings import EmbedderSettings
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


def _numbered(texts: Sequence[str]) -> tuple[list[int], list[int]]:
    """Returns each text's number among the distinct ones, and an index of each of those."""
    places = {text: place for place, text in enumerate(texts)}
    numbers = {text: number for number, text in enumerate(places)}
    return [numbers[text] for text in texts], list(places.values())


def _distinct_vectors(
    examples: arrays.ExampleColumns, rows: Sequence[Prediction], name: str
) -> tuple[list[int], np.ndarray]:
    """Returns each row's number among a column's distinct texts, and their unit vectors."""
    numbers, places = _numbered(examples.x[name])
    return numbers, keras.utils.normalize(np.stack([rows[place][name] for place in places]))


def decisions(examples: arrays.ExampleColumns, rows: Sequence[Prediction]) -> list[Any]:
    """Returns each scored pair's cosine, or else the passage that each query finds first."""
    (query_of_row, queries), (passage_of_row, passages) = (
        _distinct_vectors(examples, rows, name) for name in ("text", "text_pair")
    )
    if examples.y is not None:
        return [
            float(queries[q] @ passages[p])
            for q, p in zip(query_of_row, passage_of_row, strict=True)
        ]
    texts = list(dict.fromkeys(examples.x["text_pair"]))
    found = [texts[(passages @ query).argmax()] for query in queries]
    return [
        found[q] if text else None for q, text in zip(query_of_row, examples.x["text"], strict=True)
    ]


def scores(examples: arrays.ExampleColumns, rows: Sequence[Prediction]) -> dict[str, Any]:
    if examples.y is not None:
        gold = np.ravel(examples.y).astype(float).tolist()
        return scorers.correlations(gold, decisions(examples, rows), examples.groups())
    (query_of_row, queries), (passage_of_row, passages) = (
        _distinct_vectors(examples, rows, name) for name in ("text", "text_pair")
    )
    grades = _grades(examples)
    require((grades > 0).any(), "no pair has a relevance above 0.")
    metrics = ranking.retrieval(
        queries, passages, zip(query_of_row, passage_of_row, grades, strict=True)
    )
    return metrics | {"examples": int((grades > 0).sum())}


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
        examples = arrays.ExampleColumns.join(chunks)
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
                np.array(_numbered(texts)[0], np.int32).reshape(part.size, -1, 1),
                np.array(present, np.float32).T,
                np.array(part.weights or [1] * part.size, np.float32),
                np.zeros(part.size, np.int32) if part.y is None else arrays.numbers(part.y),
            )
            for name, total in self._sums(tf.nest.map_structure(tf.constant, pairs)).items():
                totals[name] += float(total)
        return objective.means(totals)["loss"]
