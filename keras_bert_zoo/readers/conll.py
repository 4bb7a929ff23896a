"""Reads a word a line, with its fields beside it: CoNLL's many layouts, and CoNLL-U."""

import collections
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.metrics.entities import OUTSIDE, Scheme
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.tables.headers import column_key
from keras_bert_zoo.specs.data import ColumnMapping

WORD_NAMES = ("word", "token", "form", "words", "tokens", "text")
TAG_NAMES = ("label", "tags", "ner_tags", "labels", "tag", "ner_tag", "ner", "ne", "upos", "pos")
_NEW_DOCUMENT = "-DOCSTART-"
_CONTEXT_WORDS = 512  # a word has at least one piece, so no window holds more
_SAMPLE_LINES = 5000
_FEW_WORDS = 50  # among which no tag need come twice
_CONLLU_WIDTH, _UPOS = 10, 3
_PHRASE_TYPES = {"NP", "NC"}  # of the chunk column that CoNLL-2003 has beside its entities

Sentence = list[tuple[int, list[str]]]  # each word's line and fields


def _fields(line: str) -> list[str]:
    """Splits at ASCII spaces only, since a no-break space can be a word."""
    line = line.strip(" \t\n")
    return [f.strip(" ") for f in re.split(r"\t+" if "\t" in line else " +", line)] if line else []


class ConllFile:
    """Works out the layout from the first lines."""

    def __init__(self, file: InputFile, columns: ColumnMapping, labelled: bool) -> None:
        self.file, self.columns, self.labelled = file, columns, labelled
        lines = list(itertools.islice(file.lines(), _SAMPLE_LINES)) if labelled else file.head()
        rows = [f for f in map(_fields, lines) if f and f[0][0] != "#" and f[0] != _NEW_DOCUMENT]
        self.names = [column_key(name) for name in columns.names]
        if stated := re.match(r"# global\.columns = (.*)", "".join(lines[:1])):
            self.names = self.names or list(map(column_key, stated[1].split()))
        self._header = rows.pop(0) if rows and self._is_header(rows[0]) else None
        self.names = self.names or list(map(column_key, self._header or ()))
        self._rows, self._has_breaks = rows, [] in map(_fields, lines)
        self._has_tabs = any("\t" in line for line in lines)
        self.width = statistics.mode(map(len, rows)) if rows else 1
        numbers = sum(bool(re.fullmatch(r"\d+([-.]\d+)?", row[0])) for row in rows)
        self.is_numbered = numbers > 0.9 * len(rows) and self.width > 1 + labelled

    def _is_header(self, fields: Sequence[str]) -> bool:
        keys = {column_key(field) for field in fields if not field.isdigit()}
        named_columns = {**self.columns.remembered, **self.columns.chosen}
        roles = (("text", WORD_NAMES), ("label", TAG_NAMES))
        return all(
            keys & {*usual, column_key(named_columns.get(role, ""))} for role, usual in roles
        )

    def _tag_columns(self) -> dict[int, Scheme]:
        """Returns the columns after the first that hold only `O` and tags such as `B-PER`."""
        whole = (row for row in self._rows if len(row) == self.width)
        schemes = dict(enumerate(map(Scheme, zip(*whole, strict=True))))
        return {index: scheme for index, scheme in schemes.items() if index and scheme.is_marked}

    def is_convincing(self) -> bool:
        """Whether these are words, and not rather a text on each line."""
        if not self._rows or any(len(row) != self.width for row in self._rows[:-1]):
            return False
        if self._header or self._tag_columns():
            return True
        if self.width == 1:
            return self._has_breaks and statistics.median(len(r[0]) for r in self._rows) <= 6
        are_words = all(" " not in row[0] for row in self._rows)
        is_tagged = all(row[-1] == row[-1].upper() for row in self._rows)
        return self._has_breaks and are_words and (self._has_tabs or is_tagged)

    def is_plausible(self) -> bool:
        """Whether these may be words with their tags, though some lines are amiss."""
        if not self._rows or self.names or self._tag_columns():
            return True
        widths = [len(row) for row in self._rows]
        is_even = widths.count(self.width) > len(widths) / 2 and max(widths) <= self.width + 3
        are_words = sum(" " in row[0] for row in self._rows) <= len(widths) / 10
        is_tagged = len({row[-1] for row in self._rows}) <= max(len(widths) / 2, _FEW_WORDS)
        return is_even and are_words and is_tagged and (self._has_breaks or self.width <= 4)

    def _asked(self, role: str, usual: Sequence[str]) -> int | None:
        """The column, from 0, that a flag, the model or the header names."""
        chosen = self.columns.chosen.get(role)
        for name in [chosen] if chosen else [self.columns.remembered.get(role, ""), *usual]:
            if re.fullmatch(r"-?[1-9]\d{0,5}", name) and abs(int(name)) <= self.width:
                return int(name) - 1 if int(name) > 0 else self.width + int(name)
            if column_key(name) in self.names[: self.width]:
                return self.names.index(column_key(name))
        named = self.file.unless_confidential(
            f", or one of {listing(self.names)}" if self.names else ""
        )
        advice = f"Give --{role}_column a number from 1 to {self.width}{named}"
        require(not chosen, f'{self.file}: no column "{chosen}". {advice}.')
        return None

    def _tag_column(self) -> int:
        if (asked := self._asked("label", TAG_NAMES)) is not None:
            return asked
        if self.is_numbered and self.width == _CONLLU_WIDTH:
            return _UPOS
        candidates = {
            i: s for i, s in self._tag_columns().items() if not _PHRASE_TYPES & set(s.types)
        }
        if len(candidates) > 1:
            shown = (f"{i + 1} ({listing(s.types or [OUTSIDE], 4)})" for i, s in candidates.items())
            advice = f"Choose one, as in --label_column={min(candidates) + 1}"
            raise InputError(f"{self.file}: the columns {' and '.join(shown)} hold tags. {advice}.")
        return next((i for i, scheme in candidates.items() if scheme.types), max(self.width - 1, 1))

    def _is_aside(self, line: str, fields: Sequence[str], opens_sentence: bool) -> bool:
        """The header, a comment, or one of CoNLL-U's ranges (1-2) and empty nodes (1.1)."""
        if fields == self._header:
            return True
        if self.is_numbered:
            return bool(re.match(r"#|\d+[-.]\d+\s", line))
        is_remark = "=" in line or len(fields) != self.width or line.startswith("# newpar")
        return opens_sentence and is_remark and bool(re.match(r"#\s+\S", line))  # or it is a word

    def _sentences(self) -> Iterator[Sentence | None]:
        """Yields the sentences, and None at the start of each document."""
        sentence: Sentence = []
        for number, line in enumerate(itertools.chain(self.file.lines(), [""]), 1):
            fields = _fields(line)
            opens_document = fields[:1] == [_NEW_DOCUMENT] or line.startswith("# newdoc")
            if sentence and (not fields or opens_document):
                yield sentence
                sentence = []
            if opens_document:
                yield None
            elif fields and not self._is_aside(line, fields, not sentence):
                sentence.append((number, fields))

    def __iter__(self) -> Iterator[Example]:
        word = self._asked("text", WORD_NAMES)
        word = int(self.is_numbered) if word is None else word
        tag = self._tag_column() if self.labelled else None
        require(word != tag, f"{self.file}: column {word + 1} is both the word and the tag.")
        chosen = f"words from column {word + 1}" + ("" if tag is None else f", tags from {tag + 1}")
        log.info("%s: %s, CoNLL columns; %s.", self.file, self.file.describe_encoding(), chosen)
        width = max(self.width, 2)
        document: list[Example] = []
        counts = collections.Counter[str]()
        for sentence in self._sentences():
            if sentence is None or not counts["documents"]:
                yield from _with_context(document)
                document = []
            counts["documents" if sentence is None else "sentences"] += 1
            for number, fields in sentence or ():
                if len(fields) != width if self.labelled else len(fields) <= word:
                    raise InputError(
                        f"{self.file}:{number}: {len(fields)} fields, where {width} are expected. "
                        "Each line needs a word and its tag, and a blank line ends a sentence."
                    )
            if sentence:
                words = [fields[word] for _, fields in sentence]
                tags = None if tag is None else [fields[tag] for _, fields in sentence]
                document.append(Example({"tokens": words}, tags, f"{self.file}:{sentence[0][0]}"))
        require(counts["sentences"], f"{self.file}: the file is empty.")
        yield from _with_context(document)


def _with_context(document: Iterable[Example]) -> Iterator[Example]:
    """Adds the rest of their document to its sentences, as `before` and `after`."""
    document = list(document)
    words, start = [word for example in document for word in example.x["tokens"]], 0
    for example in document:
        end = start + len(example.x["tokens"])
        before = " ".join(words[max(start - _CONTEXT_WORDS, 0) : start])
        after = " ".join(words[end : end + _CONTEXT_WORDS])
        yield example._replace(x=example.x | {"before": before, "after": after})
        start = end
