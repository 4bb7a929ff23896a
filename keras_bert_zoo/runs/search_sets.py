"""The rows that an embedder or a reranker is scored on, where a file has only right pairs."""

import itertools
from collections.abc import Iterable, Sequence

from keras_bert_zoo.files import spill
from keras_bert_zoo.finetuning import reranker_rows
from keras_bert_zoo.inference.embedding_scoring import RELEVANCE
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.tasks import RERANKING


def as_scored(
    task: str, rows: Sequence[Example], others: Iterable[Example] = ()
) -> Sequence[Example]:
    """Has each query looked for among the passages of these rows and of the others."""
    reranks = task == RERANKING or (task == "regression" and rows[0].y is None)
    if not ((reranks or task == "embedding") and reranker_rows.are_plain_pairs(rows)):
        return rows
    corpus = reranker_rows.passages_in(others)
    if reranks:
        return reranker_rows.for_scoring(rows, corpus)
    known = set(reranker_rows.passages_in(rows))
    if not (further := dict.fromkeys(passage for passage in corpus if passage not in known)):
        return rows
    blank = dict.fromkeys(rows[0].x, "") | {RELEVANCE: 0.0}
    graded = (row._replace(x={RELEVANCE: 1.0} | row.x, y=None) for row in rows)
    unasked = (Example(blank | {"text_pair": passage}, None, "") for passage in further)
    return spill.materialize(itertools.chain(graded, unasked))
