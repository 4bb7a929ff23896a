"""Reads brat's standoff format: each text in a `.txt`, with its entities in an `.ann` beside it."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.files import paths
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers import spans
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.specs.data import ColumnMapping

_PART = r"\d{1,12}\s+\d{1,12}"
_ENTITY = re.compile(rf"T\S*\s+(\S+)\s+({_PART}(?:\s*;\s*{_PART})*)(?:\s(.*))?")
_OTHER_KINDS = re.compile(r"([REAMN#]\d+|\*)\s")  # relations, events, attributes, links and notes
_GAP_NOTE = "an entity with a gap, whose parts each count as one"


def is_brat(file: InputFile) -> bool:
    if file.path.is_dir():
        return any(path.suffix.lower() == ".ann" for path in paths.visible_files(file.path))
    return file.suffix == ".ann" or (file.suffix == ".txt" and bool(_beside(file, ".ann")))


def _beside(file: InputFile, suffix: str) -> InputFile | None:
    candidates = (file.path.with_suffix(ending) for ending in (suffix, suffix.upper()))
    return next((file.inner(path) for path in candidates if path.is_file()), None)


def read(file: InputFile, columns: ColumnMapping, labelled: bool) -> Iterator[Example]:
    require(not (columns.chosen or columns.names), f"{file}: brat's files have no columns.")
    files, root = [file], file.path.parent
    if file.path.is_dir():
        files, root = list(map(file.inner, paths.visible_files(file.path))), file.path
        log.info("%s: brat's texts and .ann files.", file)
    texts: dict[Path, InputFile] = {}
    for member in files:
        text = member if member.suffix == ".txt" else _beside(member, ".txt")
        if member.suffix == ".ann" and text is None:
            raise InputError(f"{member}: its text, {member.path.stem}.txt, is not beside it.")
        if text:
            texts[text.path] = text
    for path, text in texts.items():
        name = str(path.relative_to(root).with_suffix(""))
        example = Example({"text": text.whole(as_saved=True)}, None, str(text), name)
        yield _annotated(example, _beside(text, ".ann")) if labelled else example


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _annotated(example: Example, annotations: InputFile | None) -> Example:
    if annotations is None:
        return example._replace(flaw="no .ann file")
    entities, saved = list(_entities(annotations)), example.x["text"]
    # The offsets count line ends and accents as they were, before git or an editor changed them.
    plain = re.sub(r"\r\n?", "\n", saved)
    for text in dict.fromkeys((saved, plain, plain.replace("\n", "\r\n"), _composed(plain))):
        if all(entity.is_in(text) for entity in entities):
            parts = [entity.spans_in(text) for entity in entities]
            notes = (_GAP_NOTE,) if any(len(entity_parts) > 1 for entity_parts in parts) else ()
            placed = example._replace(x={"text": text}, where=str(annotations), notes=notes)
            return spans.with_entities(
                placed, [span for entity_parts in parts for span in entity_parts]
            )
    wrong = next(entity for entity in entities if not entity.is_in(saved))
    return example._replace(where=wrong.where, flaw=spans.MISPLACED)


class _Entity(NamedTuple):
    where: str
    type: str
    parts: list[tuple[int, int]]
    text: str  # the parts, joined by spaces

    def is_in(self, text: str) -> bool:
        covered = " ".join(text[start:end] for start, end in self.parts)
        words, stated = (_composed(written).split() for written in (covered, self.text))
        return bool(words) and words == (stated or words)

    def spans_in(self, text: str) -> list[tuple[int, int, str]]:
        """brat also parts an entity at a line end, which is no gap."""
        joined: list[tuple[int, int, str]] = []
        for start, end in sorted(self.parts):
            if joined and not text[joined[-1][1] : start].strip():
                start = joined.pop()[0]
            joined.append((start, end, self.type))
        return joined


def _entities(file: InputFile) -> Iterator[_Entity]:
    for number, line in enumerate(file.lines(), 1):
        if match := _ENTITY.fullmatch(line.strip()):
            parts = [(int(a), int(b)) for a, b in map(str.split, match[2].split(";"))]
            yield _Entity(f"{file}:{number}", match[1], parts, match[3] or "")
        elif line.strip() and not _OTHER_KINDS.match(line.lstrip()):
            raise InputError(
                f"{file}:{number}: is not a line of brat's format. An entity has T1, a tab, its "
                'type and offsets as in "LOC 3 7", a tab, and its text.'
            )
