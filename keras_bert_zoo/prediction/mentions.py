"""Finds the other places in a text where a name stands that was found once."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

# Scripts in which a name has no space after it: Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af"
_MARKS = r"\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0971-\u0dff"  # which \w lacks
_WORD = re.compile(rf"[{_UNSPACED}]|\d+|(?:[^\W\d_{_UNSPACED}]|[{_MARKS}])+")
_MOST_WORDS = 12  # of a name that is looked for as a whole
_FEWEST_LETTERS_IN_ANY_CASE = 4  # "US" and "May" say nothing about "us" and "may"

Span = dict[str, Any]  # an entity, as a prediction has it


def _composed(word: str) -> str:
    return unicodedata.normalize("NFKC", word)


def elsewhere(text: str, entities: Sequence[Span]) -> Iterator[Span]:
    """Yields each mention of an entity: whole and in any case, or one of its words as written."""
    names: dict[tuple[str, ...], Span] = {}
    name_words: dict[str, Span] = {}
    for entity in entities:
        name = text[entity["start"] : entity["end"]]
        words = list(map(_composed, _WORD.findall(name)))
        is_short = len(words) == 1 and len(words[0]) < _FEWEST_LETTERS_IN_ANY_CASE
        if 0 < len(words) <= _MOST_WORDS and not is_short:
            names.setdefault(tuple(map(str.casefold, words)), entity)
        for word in words:
            is_particle = word.islower() and not name.islower()  # "of", "van"
            if len(word) > 1 and not is_particle:
                name_words.setdefault(word, entity)
                name_words.setdefault(word.upper(), entity)

    matches = list(_WORD.finditer(text if entities else ""))
    words = [_composed(match[0]) for match in matches]
    folded, lengths = tuple(map(str.casefold, words)), set(map(len, names))
    for place, match in enumerate(matches):
        if source := name_words.get(words[place]):
            yield source | {"start": match.start(), "end": match.end()}
        for length in lengths:
            if place + length <= len(matches) and (
                source := names.get(folded[place : place + length])
            ):
                yield source | {"start": match.start(), "end": matches[place + length - 1].end()}
