"""The second stage of a search, which `Index` and the server share."""

from collections.abc import Sequence

import numpy as np

from keras_bert_zoo.errors import require
from keras_bert_zoo.prediction import relevance
from keras_bert_zoo.prediction.runtimes.base import Columns, Runtime
from keras_bert_zoo.search.store import Hit

DEPTH = 30  # the fewest hits that a reranker reads, however few are asked for


def check(reranker: Runtime, name: object) -> None:
    require(
        relevance.is_given_by(reranker.settings),
        f"{name}: is {reranker.task_name}, and not a reranker, which gives a pair one score.",
    )


def pairs(query: str, hits: Sequence[Hit]) -> Columns:
    return {"text": [query] * len(hits), "text_pair": [hit["text"] for hit in hits]}


def reordered(hits: Sequence[Hit], scores: np.ndarray, top_k: int) -> list[Hit]:
    order = np.argsort(-scores, kind="stable")[:top_k]
    return [hits[place] | {"score": float(scores[place])} for place in order]
