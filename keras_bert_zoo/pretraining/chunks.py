"""Deals documents into the training and the held-out split, a shard's worth at a time."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.pretraining.corpus import Corpus, Document
from keras_bert_zoo.pretraining.manifest import HELD_OUT
from keras_bert_zoo.specs.training import Preparation

TRAIN = "train"
SHARD_CHARACTERS = 2_000_000  # a random B comes from the same shard
_Item = TypeVar("_Item")


def _lot(document: Document, seed: int) -> float:
    """Draws a number from the content, so that copies of a document fall in the same split."""
    content = f"{seed} {' '.join(document)}".encode(errors="replace")
    return int.from_bytes(hashlib.sha256(content).digest()[:6]) / 2**48


def split_and_size(document: Document, preparation: Preparation) -> tuple[str, int]:
    """Returns all that its chunk depends on."""
    is_held_out = _lot(document, preparation.seed) < preparation.held_out_share
    return HELD_OUT if is_held_out else TRAIN, sum(map(len, document))


def chunks(corpus: Corpus, preparation: Preparation) -> Iterator[tuple[str, list[Document]]]:
    """Yields each chunk with its shard's stem.

    It has two documents or more if the format has pairs.
    """
    described = ((document, *split_and_size(document, preparation)) for document in corpus)
    return dealt(described, corpus, preparation)


def dealt(
    described: Iterable[tuple[_Item, str, int]], corpus: Corpus, preparation: Preparation
) -> Iterator[tuple[str, list[_Item]]]:
    """The same for anything that stands for the documents, given each one's split and size."""
    numbers = {TRAIN: itertools.count(), HELD_OUT: itertools.count()}
    for split, items in _by_split(described, corpus, preparation):
        yield f"{split}-{next(numbers[split]):05}", items


def _by_split(
    described: Iterable[tuple[_Item, str, int]], corpus: Corpus, preparation: Preparation
) -> Iterator[tuple[str, list[_Item]]]:
    least = 1 + preparation.has_pairs
    waiting: dict[str, list[_Item]] = {TRAIN: [], HELD_OUT: []}
    sizes = dict.fromkeys(waiting, 0)
    for item, split, size in described:
        pending = waiting[split]
        pending.append(item)
        sizes[split] += size
        if sizes[split] >= SHARD_CHARACTERS and len(pending) >= 2 * least:
            # The last few stay, so that the last chunk is not too short.
            yield (split, pending[:-least])
            del pending[:-least]
            sizes[split] = 0
    require(
        corpus.count >= least,
        f"{corpus.name}: there is only one document, and {preparation.packing} needs two for its "
        "random pairs. Put a blank line between documents, or use --packing=doc_sentences.",
    )
    training, held_out = waiting.values()
    if len(training) + len(held_out) < 2 * least or not preparation.held_out_share:
        training, held_out = training + held_out, []
        if preparation.held_out_share:
            log.warning("%s: there are too few documents to hold any out.", corpus.name)
    for short, other in ((held_out, training), (training, held_out)):
        # The draw may have given one side too few.
        while len(short) < least < len(other) and preparation.held_out_share:
            short.append(other.pop())
    if len(held_out) < least:
        training, held_out = training + held_out, []
    yield from ((split, rest) for split, rest in ((TRAIN, training), (HELD_OUT, held_out)) if rest)
