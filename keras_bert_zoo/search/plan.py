"""Compares the documents with an index's parts, to find the least work that brings it up to date.

The parts are the job's only state, so a job that was stopped needs no other treatment.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from keras_bert_zoo.search.documents import Document
from keras_bert_zoo.search.parts import Key, Part

# A part of short rows is limited by their number. Either takes a CPU under a minute.
_CHARACTERS_IN_A_PART, _DOCUMENTS_IN_A_PART = 2_000_000, 10_000
_FEW_PASSAGES = 200


class Batch(NamedTuple):
    """The content of a part that is still to be written."""

    documents: list[Document]
    holders: dict[str, str]  # the parts that have vectors for some of these texts, by digest


class Plan:
    def __init__(self, documents: Sequence[Document], parts: Mapping[str, Part]) -> None:
        self._documents = documents
        wanted = {(document.source, document.digest) for document in documents}
        self._holders = {digest: name for name in parts for _, digest in parts[name].documents}
        stored_sources = {source for part in parts.values() for source, _ in part.documents}
        sources = {source for source, _ in wanted}
        self.documents, self.removed = len(wanted), len(stored_sources - sources)
        self.embedded = sum(digest not in self._holders for _, digest in wanted)
        self.shares_nothing = (
            bool(parts) and self.embedded == len(wanted) and not stored_sources & sources
        )

        self.kept, self._missing = list[str](), wanted
        # The larger first, since a stopped job may have left a small part beside its successor.
        for name in sorted(parts, key=lambda name: -parts[name].passages):
            if parts[name].documents <= self._missing:
                self.kept.append(name)
                self._missing -= parts[name].documents
        # Small parts join a new one, or each small update would leave one more.
        for name in [n for n in self.kept if self._missing and parts[n].passages < _FEW_PASSAGES]:
            self.kept.remove(name)
            self._missing |= parts[name].documents

    def batches(self) -> Iterator[Batch]:
        batch, characters, missing = Batch([], {}), 0, set[Key](self._missing)
        for document in self._documents if missing else ():
            if (key := (document.source, document.digest)) not in missing:
                continue
            missing.remove(key)
            batch.documents.append(document)
            if holder := self._holders.get(document.digest):
                batch.holders[document.digest] = holder
            characters += len(document.text)
            is_full = (
                len(batch.documents) == _DOCUMENTS_IN_A_PART or characters >= _CHARACTERS_IN_A_PART
            )
            if is_full or not missing:
                yield batch
                batch, characters = Batch([], {}), 0
