"""Cohere's and Jina's route for reranking."""

from typing import Any

import numpy as np
from pydantic import PositiveInt

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.metrics.ranking import unit_length
from keras_bert_zoo.prediction import relevance
from keras_bert_zoo.server.batching import Arrays
from keras_bert_zoo.server.calls import Call
from keras_bert_zoo.server.embeddings_api import embed, embeds
from keras_bert_zoo.server.json_bodies import Schema, parsed, texts_in
from keras_bert_zoo.server.models import Version
from keras_bert_zoo.server.token_ends import token_ends


class _Reranking(Schema):
    query: str
    documents: list[Any]
    model: str | None = None
    top_n: PositiveInt | None = None
    return_documents: bool = False
    rank_fields: Any = "text"  # of documents that are objects
    max_tokens_per_doc: PositiveInt | None = None
    max_chunks_per_doc: PositiveInt | None = None  # which holds, since a document is read as one
    truncation: bool = True


def _ranks(version: Version) -> bool:
    """Whether it gives a pair of texts one score."""
    return embeds(version) or relevance.is_given_by(version.export.settings)


def _text_of(document: Any, fields: list[str]) -> str:
    texts: Any = (
        [document.get(name) for name in fields] if isinstance(document, dict) else [document]
    )
    if not all(isinstance(text, str) for text in texts):
        raise InputError("A document must be a text, or an object with a text for each rank_field.")
    return "\n".join(texts)


async def _compared(version: Version, query: str, passages: list[str]) -> tuple[np.ndarray, Arrays]:
    """Returns each passage's relevance from 0 to 1, and the model's outputs for the passages."""
    if embeds(version):
        of_query = await embed(version, [query], "query")
        outputs = await embed(version, passages, "passage")
        cosines = unit_length(outputs["embedding"]) @ unit_length(of_query["embedding"][0])
        outputs["truncated"] = outputs["truncated"] | of_query["truncated"]
        return np.clip((1 + cosines) / 2, 0, 1), outputs
    pairs = {"text": [query] * len(passages), "text_pair": passages}
    outputs = await version.call(version.export.request_for(pairs))
    return relevance.of(version.export.settings, outputs), outputs


async def rerank(call: Call) -> dict[str, Any]:
    request = parsed(_Reranking, call.fields)
    version = call.version_for(request.model, "reranking", _ranks)
    call.rows, query = len(request.documents), request.query
    version.export.bounds.check_rows(call.rows)
    if not request.documents:
        return {"model": call.model_name, "results": [], "usage": {"total_tokens": 0}}
    fields = list(dict.fromkeys(texts_in(request.rank_fields, "rank_fields")))
    documents = [_text_of(document, fields) for document in request.documents]
    queries = [query] * (1 if embeds(version) else call.rows)
    version.export.bounds.check_lengths(map(len, queries + documents))

    query_ends, *all_ends = await token_ends(version, [query, *documents])
    most = request.max_tokens_per_doc
    passages = [
        document[: ends[most - 1]] if most and len(ends) > most else document
        for document, ends in zip(documents, all_ends, strict=True)
    ]
    scores, outputs = await _compared(version, query, passages)
    are_cut = outputs["truncated"] | np.less([*map(len, passages)], [*map(len, documents)])
    require(request.truncation or not are_cut.any(), "A document is longer than the model reads.")
    call.answer = outputs | {"truncated": are_cut}
    results = [
        {"index": index, "relevance_score": float(scores[index]), "truncated": bool(are_cut[index])}
        | ({"document": {"text": documents[index]}} if request.return_documents else {})
        for index in np.argsort(-scores, kind="stable")[: request.top_n].tolist()
    ]
    tokens = len(query_ends) + sum(len(ends[:most]) for ends in all_ends)
    return {"model": call.model_name, "results": results, "usage": {"total_tokens": tokens}}
