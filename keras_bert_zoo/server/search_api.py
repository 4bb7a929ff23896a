"""The route that searches an index."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pydantic
from starlette.exceptions import HTTPException

from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.files import urls
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.prediction import relevance
from keras_bert_zoo.search import reranking
from keras_bert_zoo.search.folder import MANIFEST
from keras_bert_zoo.search.store import Store, check_query
from keras_bert_zoo.server.calls import Call
from keras_bert_zoo.server.embeddings_api import embed
from keras_bert_zoo.server.json_bodies import Schema, parsed
from keras_bert_zoo.specs.search import TOP_K, SearchOptions


class _Search(Schema):
    query: str
    top_k: pydantic.PositiveInt = SearchOptions.top_k


class ServedIndex:
    """`embedder` and `reranker` are the names of served models."""

    def __init__(self, location: str, embedder: str, reranker: str | None) -> None:
        self.embedder, self.reranker = embedder, reranker
        self._folder, self._follows = Folder.at(location), not urls.is_url(location)
        self._stored = self._folder.peek_json(MANIFEST)
        self._store = Store(self._folder)
        # One scan of the vectors takes all the memory's bandwidth.
        self._scans = ThreadPoolExecutor(1, "search")

    def refresh(self) -> None:
        """Moves to an update once `bert-zoo index` has finished it."""
        stored = self._folder.peek_json(MANIFEST) if self._follows else self._stored
        if stored == self._stored or not stored.get("parts"):
            return
        self._stored = stored
        try:
            self._store = Store(self._folder)
            log.info("The index now has %s passages.", f"{self._store.manifest.passages:,}")
        except InputError as error:
            log.error("The updated index is not served. %s", error)

    async def search(self, call: Call) -> dict[str, Any]:
        request, store = parsed(_Search, call.fields), self._store
        query, top_k = request.query, request.top_k
        require(TOP_K.holds(top_k), f"top_k must be {TOP_K.wording}.")
        check_query(query)
        embedder, call.rows = call.model(self.embedder).version(), 1
        if embedder.export.fingerprint != store.manifest.fingerprint:
            raise HTTPException(503, "The index has another model's vectors than its embedder's.")
        call.answer = await embed(embedder, [query], "query")
        count = max(top_k, reranking.DEPTH) if self.reranker else top_k
        found = store.hits([query], call.answer["embedding"], count)
        hits = await asyncio.get_running_loop().run_in_executor(self._scans, next, found)
        if not self.reranker:
            return {"hits": hits}
        reranker = call.models[self.reranker].version()
        outputs = await reranker.call(reranker.export.request_for(reranking.pairs(query, hits)))
        scores = relevance.of(reranker.export.settings, outputs)
        return {"hits": reranking.reordered(hits, scores, top_k)}


async def refuse(call: Call) -> None:
    raise HTTPException(404, "This server has no index. Start it with --index.")
