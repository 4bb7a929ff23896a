"""Deals documents into the training and the held-out split, a shard's worth at a time."""

import hashlib
from collections.abc import Iterator

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.pretraining.corpus import Corpus, Document
from keras_bert_zoo.pretraining.manifest import HELD_OUT
from keras_bert_zoo.specs.training import Preparation

TRAIN = "train"
SHARD_CHARACTERS = 2_000_000  # a random B comes from the same shard


def _lot(document: Document, seed: int) -> float:
    """By content, so that copies of a document fall on the same side."""
    content = f"{seed} {' '.join(document)}".encode(errors="replace")
    return int.from_bytes(hashlib.sha256(content).digest()[:6]) / 2**48


def chunks(corpus: Corpus, preparation: Preparation) -> Iterator[tuple[str, list[Document]]]:
    """Each chunk with its split. It has two documents or more if the format has pairs."""
    least = 1 + preparation.has_pairs
    waiting: dict[str, list[Document]] = {TRAIN: [], HELD_OUT: []}
    sizes = dict.fromkeys(waiting, 0)
    for document in corpus:
        split = HELD_OUT if _lot(document, preparation.seed) < preparation.held_out_share else TRAIN
        pending = waiting[split]
        pending.append(document)
        sizes[split] += sum(map(len, document))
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
