"""`redact`: a tagger's text with each entity replaced by its type, however long the text is."""

import contextlib
from collections.abc import Sequence
from typing import Any

from keras_bert_zoo.errors import RefusedRows
from keras_bert_zoo.inference.example_spec import as_request
from keras_bert_zoo.inference.predictions import BatchPredictor, Prediction
from keras_bert_zoo.serving.runtime import Columns

_MOST_CHARACTERS = 100_000  # at once, which is also what an export takes by default
_FEWEST_CHARACTERS = 16
_MARGIN = 1000  # by which each half reads into the other, so that it sees a whole entity


def redacting(predict: BatchPredictor, x: Columns) -> list[Prediction]:
    texts = as_request(x)["text"]
    whole: Sequence[Prediction | None] = [None] * len(texts)
    if max(map(len, texts)) <= _MOST_CHARACTERS:
        with contextlib.suppress(RefusedRows):
            whole = predict({"text": texts})
    predictions = []
    for text, row in zip(texts, whole, strict=True):
        entities = row["entities"] if row and not row["truncated"] else _entities(predict, text)
        predictions.append(
            {"entities": entities, "redacted": _redacted(text, entities), "truncated": False}
        )
    return predictions


def _entities(predict: BatchPredictor, text: str) -> list[dict[str, Any]]:
    """A text that the model would cut or refuse is read in halves."""
    if len(text) <= _MOST_CHARACTERS:
        with contextlib.suppress(*[RefusedRows] * (len(text) > _FEWEST_CHARACTERS)):
            (row,) = predict({"text": [text]})
            if not row["truncated"]:
                return row["entities"]
        if len(text) <= _FEWEST_CHARACTERS:
            raise RefusedRows("the model reads too little of a text at once to redact it.")
    middle, margin = len(text) // 2, min(_MARGIN, len(text) // 8)
    shift = middle - margin
    first = [e for e in _entities(predict, text[: middle + margin]) if e["start"] < middle]
    second = (
        entity | {"start": entity["start"] + shift, "end": entity["end"] + shift}
        for entity in _entities(predict, text[shift:])
    )
    # Where both see an entity, the second half's counts if it covers any more.
    covered = max([middle, *(entity["end"] for entity in first)])
    return first + [entity for entity in second if entity["end"] > covered]


def _redacted(text: str, entities: Sequence[dict[str, Any]]) -> str:
    parts, position = [], 0
    for entity in sorted(entities, key=lambda entity: entity["start"]):
        if entity["start"] >= position:  # or it overlaps the last, whose type stands for both
            parts += [text[position : entity["start"]], f"[{entity['type']}]"]
        position = max(position, entity["end"])
    return "".join([*parts, text[position:]])
