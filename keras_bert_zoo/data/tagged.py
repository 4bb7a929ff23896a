"""Reads tagged words: CoNLL columns, and tables of words and tags or of texts and entities."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_bert_zoo.data import cells
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.files import binary_tables, plain
from keras_bert_zoo.files.tables import Row, Table
from keras_bert_zoo.metrics import entities
from keras_bert_zoo.settings import Columns

_TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv")
_CONTEXT_WORDS = 512  # a word has at least one piece, so no window holds more


def read_tagged(path: Path, columns: Columns, labelled: bool) -> Iterator[Example]:
    """Words come with the rest of their document, as `before` and `after`, where there is one."""
    if binary_tables.kind_of(path):
        return _read_table(Table(path, columns.names), columns, labelled)
    first_line = next(plain.read_lines(path, limit=2**31), "")
    header = {name.strip().lower() for name in first_line.split("\t")}
    names_columns = plain.suffix_of(path) == ".tsv" and (
        header & {"text", "tokens"} or columns.chosen
    )
    if plain.suffix_of(path) in _TABLE_SUFFIXES or re.match(r'{\s*"', first_line) or names_columns:
        return _read_table(Table(path, columns.names), columns, labelled)
    return _read_conll(path, labelled)


def _sentences(path: Path) -> Iterator[list[tuple[int, list[str]]]]:
    """Each sentence's line numbers and fields. `-DOCSTART-` is a sentence of its own."""
    sentence: list[tuple[int, list[str]]] = []
    for number, line in enumerate(itertools.chain(plain.read_lines(path), [""]), 1):
        line = line.strip(" \t\n")
        # Only ASCII spaces part the fields: a no-break space can be a word.
        fields = [field.strip(" ") for field in re.split(r"\t+" if "\t" in line else " +", line)]
        if sentence and (not line or "-DOCSTART-" in (fields[0], sentence[0][1][0])):
            yield sentence
            sentence = []
        if line and (sentence or not re.match(r"# \w+ = ", line)):
            sentence.append((number, fields))


def _read_conll(path: Path, labelled: bool) -> Iterator[Example]:
    """The word is the first field and the tag the last."""
    log.info("%s: %s, CoNLL columns.", path, plain.encoding_name(plain.detect_encoding(path)))
    document: list[Example] = []
    width, has_documents = 0, False
    for sentence in _sentences(path):
        if sentence[0][1][0] == "-DOCSTART-":
            yield from with_context(document)
            document, has_documents = [], True
            continue
        width = width or len(sentence[0][1])
        for number, fields in sentence:
            if labelled and len(fields) != max(width, 2):
                raise InputError(
                    f"{path}:{number}: {len(fields)} fields, where {max(width, 2)} are expected. "
                    "Each line needs a word first and its tag last."
                )
        words = [fields[0] for _, fields in sentence]
        tags = entities.to_iob2([fields[-1] for _, fields in sentence]) if labelled else None
        example = Example({"tokens": words}, tags, f"{path}:{sentence[0][0]}")
        if has_documents:
            document.append(example)
        else:
            yield from with_context([example])
    require(width, f"{path}: the file is empty.")
    yield from with_context(document)


def with_context(document: Iterable[Example]) -> Iterator[Example]:
    document = list(document)
    words, start = [word for example in document for word in example.x["tokens"]], 0
    for example in document:
        end = start + len(example.x["tokens"])
        before, after = (
            words[max(start - _CONTEXT_WORDS, 0) : start],
            words[end : end + _CONTEXT_WORDS],
        )
        yield example._replace(x=example.x | {"before": " ".join(before), "after": " ".join(after)})
        start = end


def parse_entities(spans: Any, text: str) -> list[dict[str, Any]]:
    """From `{start, end, type}` objects or `[start, end, type]` lists. Raises ValueError."""
    parsed: list[dict[str, Any]] = []
    for span in spans:
        if isinstance(span, dict):
            span = (span.get("start"), span.get("end"), span.get("type", span.get("label")))
        if not isinstance(span, list | tuple) or len(span) != 3 or None in span:
            raise ValueError('an entity needs "start", "end" and "type"')
        start, end, kind = int(span[0]), int(span[1]), str(span[2])
        if not 0 <= start < end <= len(text) or not text[start:end].strip():
            raise ValueError(f"{start} to {end} is no entity in a text of {len(text)} characters")
        start += len(text[start:end]) - len(text[start:end].lstrip())
        parsed.append({"start": start, "end": start + len(text[start:end].rstrip()), "type": kind})
    parsed.sort(key=lambda entity: entity["start"])
    for first, second in itertools.pairwise(parsed):
        if second["start"] < first["end"]:
            raise ValueError(f"the entities at {first['start']} and {second['start']} overlap")
    return parsed


def _words_example(row: Row, key: str, tags_key: str | None) -> Example:
    words = cells.strings(row, key)
    tags = cells.strings(row, tags_key) if tags_key else None
    if tags is not None:
        require(len(tags) == len(words), f"{row.where}: {len(words)} tokens but {len(tags)} tags.")
        require(
            not any(tag.isdigit() for tag in tags),
            f"{row.where}: the tags are numbers. Write their names, such as B-PER.",
        )
        tags = entities.to_iob2(tags)
    return Example({"tokens": words, "before": "", "after": ""}, tags, row.where, cells.row_id(row))


def _text_example(row: Row, key: str, entities_key: str | None) -> Example:
    text = cells.text(row, key)
    spans = (cells.structured(row, entities_key) or []) if entities_key else None
    try:
        parsed = None if spans is None else parse_entities(spans, text)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{row.where}: {error}.") from None
    return Example({"text": text}, parsed, row.where, cells.row_id(row))


def _read_table(table: Table, columns: Columns, labelled: bool) -> Iterator[Example]:
    tagged_words = table.has("tokens") and (labelled or not table.has("text"))
    key = cells.find_column(table, columns, "text", "tokens")
    if tagged_words and "text" not in columns.chosen and not table.has("entities"):
        key = "tokens"
    is_list = key == "tokens" or isinstance(next(iter(table)).cells.get(key), list)
    aliases = ("tags", "ner_tags", "labels") if is_list else ("entities", "spans")
    label_key = cells.find_column(table, columns, "label", *aliases) if labelled else None
    read = _words_example if is_list else _text_example
    return (read(row, key, label_key)._replace(row=row) for row in table)
