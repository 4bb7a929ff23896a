"""Reads character spans as annotation tools write them, and checks them against their texts."""

import bisect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.labels import check_encodable

UTF16_NOTE = "offsets that count UTF-16 units, which now count characters"
MISPLACED = "a span whose text is not at its offsets"
_OVERLAP_NOTE = "spans that overlap, of which the longest is kept"
_FIELDS = (
    ("start", "start_offset", "start_char"),
    ("end", "end_offset", "end_char"),
    ("type", "label", "labels", "entity_group", "entity", "tag"),
    ("text",),
)


class MisplacedError(ValueError):
    """A span's own text is not at its offsets."""


class _Span(NamedTuple):
    start: int
    end: int
    type: str
    text: str | None


def from_utf16(text: str) -> Callable[[int], int]:
    """Turns an offset as JavaScript counts it, with two units for an emoji, into Python's."""
    wide = re.finditer("[\U00010000-\U0010ffff]", text)
    places = [match.start() + earlier for earlier, match in enumerate(wide)]
    return lambda offset: offset - bisect.bisect_left(places, offset)


def _span(written: Any) -> _Span:
    if isinstance(written, Mapping):
        written = [next((written[n] for n in names if n in written), None) for names in _FIELDS]
    if not isinstance(written, list | tuple) or len(written) not in (3, 4) or None in written[:3]:
        raise ValueError('an entity needs "start", "end" and "type"')
    start, end, kind, *rest = written
    if isinstance(kind, list):  # Label Studio's
        if len(kind) != 1:
            raise ValueError(f"the entity at {start} has {len(kind)} labels, where one is needed")
        (kind,) = kind
    check_encodable([kind])
    if not all(re.fullmatch(r"\s*-?\d+(\.0)?\s*", str(offset)) for offset in (start, end)):
        raise ValueError(f"the offsets {start!r:.20} and {end!r:.20} are not both whole numbers")
    text = rest[0] if rest and isinstance(rest[0], str) else None
    return _Span(int(float(start)), int(float(end)), str(kind).strip(), text)


def type_of(written: Any) -> str:
    return _span(written).type


def _is_in_place(span: _Span, text: str) -> bool:
    def words(written: str) -> list[str]:
        return written.replace("\\n", "\n").split()  # Label Studio escapes a line break

    return span.text is None or words(text[span.start : span.end]) == words(span.text)


def _trimmed(span: _Span, text: str) -> _Span:
    covered = text[span.start : span.end]
    if not 0 <= span.start < span.end <= len(text) or not covered.strip():
        raise ValueError(f"{span.start} to {span.end} is no entity in {len(text)} characters")
    start = span.start + len(covered) - len(covered.lstrip())
    return _Span(start, start + len(covered.strip()), span.type, None)


def parse_entities(written: Any, text: str) -> tuple[list[dict[str, Any]], tuple[str, ...]]:
    """`{start, end, type}` in the text's order, and what was mended. Raises ValueError."""
    if isinstance(written, Mapping) and "entities" in written:
        written = written["entities"]
    elif isinstance(written, Mapping) and not written.keys() & set(_FIELDS[0]):  # spaCy's groups
        written = [span for group in written.values() for span in group or ()]
    elif isinstance(written, Mapping):  # a list for each field
        written = [dict(zip(written, r, strict=True)) for r in zip(*written.values(), strict=True)]
    spans, notes = list(map(_span, written)), []
    if wrong := next((span for span in spans if not _is_in_place(span, text)), None):
        place = from_utf16(text)
        spans = [span._replace(start=place(span.start), end=place(span.end)) for span in spans]
        if not all(_is_in_place(span, text) for span in spans):
            covered = text[wrong.start : wrong.end]
            raise MisplacedError(f"the span {wrong.text!r:.40} has the offsets of {covered!r:.40}")
        notes.append(UTF16_NOTE)

    distinct = list(dict.fromkeys(_trimmed(span, text) for span in spans))
    taken, kept = bytearray(len(text) if distinct else 0), []
    for span in sorted(distinct, key=lambda span: span.start - span.end):
        if taken.find(1, span.start, span.end) < 0:
            taken[span.start : span.end] = b"\1" * (span.end - span.start)
            kept.append(span)
    notes += [_OVERLAP_NOTE] if len(kept) < len(distinct) else []
    return [{"start": s.start, "end": s.end, "type": s.type} for s in sorted(kept)], (*notes,)


def with_entities(example: Example, written: Any) -> Example:
    """Returns the example with its entities, or with a flaw if a span is misplaced."""
    try:
        entities, notes = parse_entities(written, example.x["text"])
    except MisplacedError:
        return example._replace(flaw=MISPLACED)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{example.where}: {str(error).rstrip('.')}.") from None
    return example._replace(y=entities, notes=example.notes + notes)
