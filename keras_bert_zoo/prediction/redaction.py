"""`redact`: a text with each entity and identifier replaced by its type, however long it is."""

import contextlib
from collections.abc import Sequence

from keras_bert_zoo.errors import RefusedRows
from keras_bert_zoo.inference.input_columns import ENTITY_THRESHOLD, as_texts
from keras_bert_zoo.inference.predictions import BatchPredictor, Prediction
from keras_bert_zoo.prediction import identifiers, mentions
from keras_bert_zoo.prediction.mentions import Span
from keras_bert_zoo.prediction.runtimes.base import Columns

# A word goes if it is at least this likely to be in an entity. A leak costs more than a lost word,
# so this is the value with the best F2 on WNUT 2017's dev set, by the mean of three models.
THRESHOLD = 0.02
_MOST_CHARACTERS = 100_000  # at once, which is also what an export takes by default
_FEWEST_CHARACTERS = 16
_MARGIN = 1000  # by which each half reads into the other, so that it sees a whole entity


def inputs(texts: Sequence[str]) -> Columns:
    """Returns what a token classifier is asked, for the entities that `redacted` takes."""
    return {"text": list(texts), ENTITY_THRESHOLD: [THRESHOLD] * len(texts)}


def redacting(predict: BatchPredictor, x: Columns) -> list[Prediction]:
    texts = as_texts(x)
    whole: Sequence[Prediction | None] = [None] * len(texts)
    if max(map(len, texts)) <= _MOST_CHARACTERS:
        with contextlib.suppress(RefusedRows):
            whole = predict(inputs(texts))
    return [
        redacted(
            text, row["entities"] if row and not row["truncated"] else _entities(predict, text)
        )
        for text, row in zip(texts, whole, strict=True)
    ]


def _entities(predict: BatchPredictor, text: str) -> list[Span]:
    """A text that the model would cut or refuse is read in halves."""
    if len(text) <= _MOST_CHARACTERS:
        try:
            (row,) = predict(inputs([text]))
            if not row["truncated"]:
                return row["entities"]
        except RefusedRows:
            if len(text) <= _FEWEST_CHARACTERS:
                raise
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


def redacted(text: str, entities: Sequence[Span]) -> Prediction:
    """Returns the row for a text and the model's entities in it. It quotes none of them."""
    checked = [identifier._asdict() | {"score": 1.0} for identifier in identifiers.find(text)]
    spans = _merged([*checked, *entities, *mentions.elsewhere(text, entities)])
    parts, position = [], 0
    for span in spans:
        parts += [text[position : span["start"]], f"[{span['type']}]"]
        position = span["end"]
    return {"entities": spans, "redacted": "".join([*parts, text[position:]]), "truncated": False}


def _merged(spans: Sequence[Span]) -> list[Span]:
    """Spans that overlap become one, which has the type and the score of the longest."""
    groups: list[list[Span]] = []
    ends = [0]
    for span in sorted(spans, key=lambda span: span["start"]):
        if span["start"] >= ends[-1]:
            groups.append([])
            ends.append(0)
        groups[-1].append(span)
        ends[-1] = max(ends[-1], span["end"])
    merged = []
    for group, end in zip(groups, ends[1:], strict=True):
        longest = max(group, key=lambda span: span["end"] - span["start"])
        bounds = {"start": group[0]["start"], "end": end}
        merged.append({"text": None, "type": longest["type"], **bounds, "score": longest["score"]})
    return merged
