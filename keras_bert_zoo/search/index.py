"""Searches an index in this process."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.values import to_python
from keras_bert_zoo.errors import require
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.prediction import relevance
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.search import reranking
from keras_bert_zoo.search.embedder import Embedder
from keras_bert_zoo.search.folder import EMBEDDER
from keras_bert_zoo.search.store import Hit, Store, check_query
from keras_bert_zoo.specs.search import TOP_K


class Index:
    """Finds passages by exact cosines fused with BM25, as `bert-zoo search` does.

    Args:
        folder: A folder from `build_index` or `bert-zoo index`.
        reranker: A cross-encoder that reorders the best 30 hits, as a model or whatever else
            `Predictor` takes.

    >>> _ = open("faq.csv", "w").write("id,answer\\nhours,We open at nine.\\ncards,We take Visa.")
    >>> counts = zoo.build_index("faq.csv", "index", model="all-MiniLM-L6-v2")
    >>> [hit["source"] for hit in zoo.Index("index").search("How can I pay?")]
    ['cards', 'hours']
    """

    def __init__(self, folder: str | os.PathLike[str], reranker: Any = None) -> None:
        location = Folder.at(folder)
        self._store, self._embedder = Store(location), Embedder(str(location / EMBEDDER))
        require(
            self._embedder.export.fingerprint == self._store.manifest.fingerprint,
            f"{location}: its vectors are another model's than the one in {EMBEDDER}. Make the "
            "index anew.",
        )
        self._reranker = None if reranker is None else Predictor(reranker)
        if self._reranker:
            reranking.check(self._reranker.runtime, reranker)

    def search(self, query: str | Sequence[str], top_k: int = 10) -> Any:
        """Finds the best passages.

        Args:
            query: A text, or a list of them.
            top_k: The number of hits for each.

        Returns:
            The hits, best first, or such a list for each query. A hit is a dict of `source`,
            `start`, `end`, `text` and `score`.
        """
        if isinstance(query, str):
            return self.search([query], top_k)[0]
        require(TOP_K.holds(top_k), f"top_k must be {TOP_K.wording}, not {top_k!r}.")
        arrays.check_texts("query", queries := to_python(query), 1)
        for text in queries:
            check_query(text)
        if not queries:
            return []
        vectors = self._embedder.vectors("query", queries)
        if not self._reranker:
            return list(self._store.hits(queries, vectors, top_k))
        candidates = self._store.hits(queries, vectors, max(top_k, reranking.DEPTH))
        return [self._reranked(*each, top_k) for each in zip(queries, candidates, strict=True)]

    def _reranked(self, query: str, hits: list[Hit], top_k: int) -> list[Hit]:
        assert self._reranker
        rows = self._reranker(reranking.pairs(query, hits))
        outputs = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        scores = relevance.of(self._reranker.runtime.settings, outputs)
        return reranking.reordered(hits, scores, top_k)
