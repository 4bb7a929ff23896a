"""Packs documents' sentences into the windows of the papers' four input formats."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keras_bert_zoo.specs.training import Preparation
from keras_bert_zoo.specs.vocabulary import FIRST, SECOND, Vocabulary

Sentences = Sequence[list[int]]  # one document's, none empty


class Instance(NamedTuple):
    ids: list[int]  # with the special tokens
    segment_ids: list[int]
    is_random: bool | None = None  # of a pair: whether B is from another document


def pack(
    documents: Sequence[Sentences],
    vocabulary: Vocabulary,
    preparation: Preparation,
    rng: random.Random,
) -> Iterator[Instance]:
    def framed(texts: Sequence[list[int]], is_random: bool | None = None) -> Instance:
        parts = vocabulary.template[len(texts) - 1]
        by_part = dict(zip((FIRST, SECOND), texts, strict=False))
        runs = [
            (by_part[t] if t in by_part else [vocabulary.ids[t]], segment) for t, segment in parts
        ]
        segments = _joined([[segment] * len(ids) for ids, segment in runs])
        return Instance(_joined([ids for ids, _ in runs]), segments, is_random)

    room = preparation.max_seq_length - vocabulary.template.special_count(preparation.has_pairs)
    if not preparation.has_pairs:
        crosses = preparation.packing == "full_sentences"
        separator = vocabulary.ids[vocabulary.sep_token] if crosses else None
        return (framed([ids]) for ids in _filled(documents, room, separator))
    pairs = _pairs(documents, room, preparation, rng)
    return (framed(_shortened(a, b, room, rng), is_random) for a, b, is_random in pairs)


def _filled(
    documents: Sequence[Sentences], room: int, separator: int | None
) -> Iterator[list[int]]:
    """Whole sentences, as many as fit. Given a `separator`, a window may cross documents."""
    window: list[int] = []
    for document in documents:
        joint = [separator] if separator is not None and window else []
        for sentence in document:
            for start in range(0, len(sentence), room):  # only an overlong sentence is cut
                pieces = sentence[start : start + room]
                if len(window) + len(joint) + len(pieces) > room:
                    yield window
                    window, joint = [], []
                window += joint + pieces
                joint = []
        if separator is None:
            yield window
            window = []
    if window:
        yield window


def _run(document: Sentences, start: int, tokens: int, least: int) -> Sentences:
    """Takes `least` sentences from `start` on, and more until they have `tokens`."""
    end = start
    while end < len(document) and (tokens > 0 or end < start + least):
        tokens -= len(document[end])
        end += 1
    return document[start:end]


def _pairs(
    documents: Sequence[Sentences], room: int, preparation: Preparation, rng: random.Random
) -> Iterator[tuple[list[int], list[int], bool]]:
    # Nothing follows a last sentence, so its pair must be random. A later pair makes up for that.
    owed = 0
    for index, document in enumerate(documents):
        start = 0
        while start < len(document):
            target = rng.randint(2, room) if rng.random() < preparation.short_seq_prob else room
            target *= preparation.packing == "segment_pair"
            run = _run(document, start, target, least=2)
            cut = rng.randint(1, max(len(run) - 1, 1))
            is_random = rng.random() < 0.5
            if len(run) == 1:
                is_random, owed = True, owed + (not is_random)
            elif is_random and owed:
                is_random, owed = False, owed - 1
            first, rest = _joined(run[:cut]), run[cut:]
            if is_random:
                other = documents[(index + rng.randrange(1, len(documents))) % len(documents)]
                rest = _run(other, rng.randrange(len(other)), target - len(first), least=1)
            yield first, _joined(rest), is_random
            start += cut if is_random else len(run)  # what B did not use begins the next pair


def _joined(sentences: Sentences) -> list[int]:
    return list(itertools.chain.from_iterable(sentences))


def _shortened(
    first: list[int], second: list[int], room: int, rng: random.Random
) -> tuple[list[int], list[int]]:
    """Takes tokens from the longer side, from B on a tie, each at a random end."""
    kept = min(len(first), max((room + 1) // 2, room - len(second)))

    def cut(ids: list[int], length: int) -> list[int]:
        from_front = rng.getrandbits(max(len(ids) - length, 0)).bit_count()
        return ids[from_front : from_front + length]

    return cut(first, kept), cut(second, room - kept)
