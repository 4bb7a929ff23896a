"""Cuts a document into passages that fit a model: at paragraphs, and then at sentences."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence

import sentencex
import tokenizers

Span = tuple[int, int]  # in characters

# After a blank line, or before a Markdown heading.
_PARAGRAPH_END = r"\n[^\S\n]*\n\s*|\n(?=#{1,6} )"
_HEADING = re.compile(r"#{1,6} [^\n]*\s*")
# A paragraph with fewer tokens, such as a title or a list's item, goes with the one after it.
_SHORT = 40
_MOST_CHARACTERS_IN_A_TOKEN = 20  # on average. WordPiece takes any run of letters for one token


def _after(pattern: str) -> Callable[[str], list[int]]:
    return lambda text: [match.end() for match in re.finditer(pattern, text)]


def _after_sentences(text: str) -> list[int]:
    return [sentence["end_index"] for sentence in sentencex.get_sentence_boundaries("en", text)]


# The places at which a text may be cut, from the best kind to the last resort.
_CUTS: Sequence[Callable[[str], list[int]]] = (
    _after_sentences,
    _after(r"\n\s*"),
    _after(r"\s+"),
    lambda text: [len(text) // 2],
)


class Cutter:
    def __init__(self, tokenizer: tokenizers.Tokenizer, max_seq_length: int, prompt: str) -> None:
        self._tokenizer, self._prompt = tokenizer, prompt
        self._framing = len(tokenizer.encode(prompt.strip()))
        self.room = max_seq_length - self._framing  # the tokens that are left for a passage

    def spans(self, texts: Sequence[str]) -> list[list[Span]]:
        """Returns each text's passages, in order. Only white space lies between them."""
        paragraphs = [_pieces(text, (0, len(text)), _after(_PARAGRAPH_END)) for text in texts]
        sizes = self._sizes_by_text(texts, paragraphs)
        joined = [
            list(_with_short_ones_joined(*each))
            for each in zip(texts, paragraphs, sizes, strict=True)
        ]
        return [
            [passage for span, size in spans for passage in self._fitted(text, span, size)]
            for text, spans in zip(texts, joined, strict=True)
        ]

    def _sizes(self, texts: Sequence[str]) -> list[int]:
        """Counts tokens as the model will, after its prompt."""
        encodings = self._tokenizer.encode_batch_fast([self._prompt + text for text in texts])
        return [
            max(len(encoding) - self._framing, len(text) // _MOST_CHARACTERS_IN_A_TOKEN)
            for text, encoding in zip(texts, encodings, strict=True)
        ]

    def _sizes_by_text(self, texts: Sequence[str], spans: Sequence[list[Span]]) -> list[list[int]]:
        pieces = [
            text[slice(*span)] for text, own in zip(texts, spans, strict=True) for span in own
        ]
        sizes = iter(self._sizes(pieces))
        return [list(itertools.islice(sizes, len(own))) for own in spans]

    def _fitted(self, text: str, span: Span, size: int | None = None) -> Iterator[Span]:
        """Yields the span, or parts of like size. Each is counted anew, as a sum can be off."""
        if size is None:
            (size,) = self._sizes([text[slice(*span)]])
        if size <= self.room or span[1] - span[0] == 1:
            yield span
            return
        pieces = next(each for cuts in _CUTS if len(each := _pieces(text, span, cuts)) > 1)
        for part in self._packed(pieces, self._sizes_by_text([text], [pieces])[0]):
            yield from self._fitted(text, part)

    def _packed(self, pieces: Sequence[Span], sizes: Sequence[int]) -> Iterator[Span]:
        """Joins the pieces into two or more runs, each of which fits unless it is one piece."""
        left, first, held = sum(sizes), 0, sizes[0]
        for number, size in enumerate(sizes[1:], 1):
            share = left / max(math.ceil(left / self.room), 1 if first else 2)
            is_last_chance = not first and number == len(sizes) - 1
            if held + size > self.room or held + size / 2 > share or is_last_chance:
                yield pieces[first][0], pieces[number - 1][1]
                left, first, held = left - held, number, 0
            held += size
        yield pieces[first][0], pieces[-1][1]


def _pieces(text: str, span: Span, cuts: Callable[[str], list[int]]) -> list[Span]:
    """Cuts a span, and returns the pieces without the white space around them."""
    start, end = span
    bounds, pieces = [start, *(start + cut for cut in cuts(text[start:end])), end], []
    for first, last in itertools.pairwise(bounds):
        if stripped := (piece := text[first:last]).strip():
            first += len(piece) - len(piece.lstrip())
            pieces.append((first, first + len(stripped)))
    return pieces


def _with_short_ones_joined(
    text: str, paragraphs: Sequence[Span], sizes: Sequence[int]
) -> Iterator[tuple[Span, int | None]]:
    """Yields spans, with the size of those that are one paragraph. A heading begins a new one."""
    first, held = 0, 0
    for number, (paragraph, size) in enumerate(zip(paragraphs, sizes, strict=True)):
        held += size
        is_last = number == len(paragraphs) - 1
        ends_section = is_last or _HEADING.match(text, paragraphs[number + 1][0])
        is_heading = _HEADING.fullmatch(text, *paragraph)
        if is_last or (not is_heading and (held >= _SHORT or ends_section)):
            yield (paragraphs[first][0], paragraph[1]), size if first == number else None
            first, held = number + 1, 0
