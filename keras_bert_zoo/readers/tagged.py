"""Reads what a tagger takes: words with their tags, or texts with their entities."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from keras_bert_zoo.errors import InputError, located, log, require
from keras_bert_zoo.files import spill
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.metrics.entities import Scheme
from keras_bert_zoo.readers import brat, cells, spans
from keras_bert_zoo.readers.conll import TAG_NAMES, WORD_NAMES, ConllFile
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.label_cells import LabelColumn
from keras_bert_zoo.readers.roles import RoleTable
from keras_bert_zoo.readers.table_examples import TableExamples
from keras_bert_zoo.readers.tables import binary_formats, record_formats
from keras_bert_zoo.readers.tables.headers import column_key
from keras_bert_zoo.readers.tables.table import HEADER_AGAIN, Row
from keras_bert_zoo.specs.data import ColumnMapping
from keras_bert_zoo.specs.labels import check_encodable

_TEXT_NAMES = ("text", "sentence", "data")
_SPAN_NAMES = ("entities", "ents", "spans", "label", "labels", "ner", "annotations")
_SENTENCE_NUMBER = re.compile(r"sent(ence)?_?(#|id|idx|index|no\.?|nr\.?|num|number)?")
_CONLL_SUFFIX = re.compile(r"\.(conll.*|iob2?|bioe?s?|bmes)")
_DOCUMENT_NAME = re.compile(r"(doc(ument)?|file|article)_?(#|id|idx|index|name|no\.?|num|number)?")
_OTHER_SUFFIXES = (".yml", ".yaml", ".xml", ".html", ".md", ".ini", ".toml", ".arff")
_SAMPLE = {"text": "In Oslo.", "entities": [{"start": 3, "end": 7, "type": "LOC"}]}


def read_tagged(file: InputFile, columns: ColumnMapping, labelled: bool) -> Iterator[Example]:
    limited = _within_limit if columns.limits_length else lambda example: example
    examples: Iterator[Example]
    if brat.is_brat(file):
        examples = map(limited, brat.read(file, columns, labelled))
    elif conll := _conll_file(file, columns, labelled):
        examples = map(limited, conll)
    else:
        examples = _read_table(file, columns, labelled, limited)
    return _as_iob2(spill.materialize(examples), file) if labelled else examples


def read_predicted(
    file: InputFile, gold: InputFile | None, columns: ColumnMapping
) -> Iterator[Example]:
    """The gold file's columns hold for it if it has that file's layout. Else the tag is last."""
    predicted, golds = (f and _conll_file(f, ColumnMapping(), True) for f in (file, gold))
    if predicted and not (golds and golds.width == predicted.width):
        columns = ColumnMapping(
            remembered={} if predicted.is_numbered or predicted.names else {"label": "-1"}
        )
    elif not predicted:
        columns = dataclasses.replace(columns, chosen={}, remembered=columns.chosen)
    return read_tagged(file, columns, True)


def _conll_file(file: InputFile, columns: ColumnMapping, labelled: bool) -> ConllFile | None:
    """Returns None for a table, or for a text on each line."""
    if file.path.is_dir() or binary_formats.kind_of(file) or file.suffix == ".csv":
        return None
    head = [line for line in file.head() if line.strip()]
    if record_formats.is_json(file, "".join(head).lstrip()) or file.suffix in _OTHER_SUFFIXES:
        return None
    conll = ConllFile(file, columns, labelled)
    if _CONLL_SUFFIX.fullmatch(file.suffix) or columns.chosen.get("text", "").isdigit():
        return conll
    if conll.is_convincing() and not conll.names:
        return conll
    named_columns = {**columns.remembered, **columns.chosen}.values()
    known = {"text", "tokens", *(column_key(name) for name in named_columns if not name.isdigit())}
    for number, line in enumerate([",".join(columns.names)] if columns.names else head[:3]):
        keys = {column_key(name.strip('"\n')[:99]) for name in re.split(r"[\t,;|]", line)}
        has_sentences = any(map(_SENTENCE_NUMBER.fullmatch, keys)) and keys & set(WORD_NAMES)
        if has_sentences or (keys & known and (number == 0 or len(keys) > 1)):
            return None
    is_conll = conll.is_convincing() or (labelled and conll.is_plausible())
    return conll if is_conll else None


def _within_limit(example: Example) -> Example:
    x = example.x
    cells.check_windowed(sum(map(len, x.get("tokens") or [x.get("text", "")])), example.where)
    return example


def _as_iob2(examples: Sequence[Example], file: InputFile) -> Iterator[Example]:
    if "tokens" not in examples[0].x:
        return iter(examples)
    scheme = Scheme(tag for example in examples for tag in example.y or ())
    if scheme.is_plain:
        log.info("%s: no tag is O or marks a beginning, so each word stands alone.", file)
    return (e._replace(y=scheme.to_iob2(e.y)) if e.y else e for e in examples)


def _read_table(
    file: InputFile, columns: ColumnMapping, labelled: bool, limited: Callable[[Example], Example]
) -> Iterator[Example]:
    usual: dict[str, Sequence[str]] = {"text": (*_TEXT_NAMES, *WORD_NAMES)}
    usual |= {"label": _SPAN_NAMES + TAG_NAMES} if labelled else {}
    table = RoleTable(file, columns, usual, _SAMPLE)
    has_spans = any(map(table.has, _SPAN_NAMES[:3]))
    has_words = any(map(table.has, WORD_NAMES[:-1])) and not has_spans
    prefers_words = has_words and (labelled or not table.has("text"))
    key = table.column("text", WORD_NAMES if prefers_words else ())
    (first,) = table.first_rows(1)
    if table.keeps_bad_rows and first.cells.get(key) is None:
        first = next((row for row in table.first_rows() if row.cells.get(key)), first)
    cell = first.cells.get(key)
    are_lists = isinstance(cells.parsed(cell) if has_words and key != "text" else cell, list)
    is_tagged = are_lists or column_key(key) in WORD_NAMES[:-1]
    names = TAG_NAMES + _SPAN_NAMES if is_tagged else _span_names(table) + TAG_NAMES
    labels = table.label_column(names) if labelled else None
    if are_lists:
        return TableExamples(table, lambda row: limited(_words_example(row, key, labels)))
    label = cells.parsed(first.cells.get(labels.key)) if labels else None
    is_one_word = len(cells.text(first, key)[:99].split()) == 1
    if is_tagged or (is_one_word and isinstance(label, str) and label.strip()):
        return (limited(_words_example(row, key, labels)) for row in _joined(table, key))
    return TableExamples(table, lambda row: limited(_text_example(row, key, labels)))


def _span_names(table: RoleTable) -> tuple[str, ...]:
    """An empty column comes last: spaCy writes both `ents` and `spans`, and fills one."""
    there = [name for name in _SPAN_NAMES[:3] if table.has(name)]
    rows = table.first_rows() if len(there) > 1 else []
    filled = (name for name in there if any(_is_filled(row.cells.get(name)) for row in rows))
    return (*filled, *_SPAN_NAMES)


def _is_filled(cell: Any) -> bool:
    value = cells.parsed(cell)
    return any(value.values()) if isinstance(value, dict) else bool(value)


def _joined(table: RoleTable, word_key: str) -> Iterator[Row]:
    """A row of lists for each sentence, which a new number begins, or else a blank row."""
    keys = [key for key in map(column_key, table.columns) if key != column_key(word_key)]
    number_key = next(filter(_SENTENCE_NUMBER.fullmatch, keys), None)
    id_keys = [*filter(_DOCUMENT_NAME.fullmatch, keys), number_key] if number_key else []

    def as_one(words: Sequence[Row]) -> Row:
        names = [name for name, _ in words[0].written]
        columns = [[cells.text(row, column_key(name)) for row in words] for name in names]
        flaw = next(filter(None, (row.flaw for row in words)), None)
        return Row.of(words[0].where, list(zip(names, columns, strict=True)), flaw=flaw)

    sentence: list[Row] = []
    current, ended = ("",) * len(id_keys), set[int]()
    for row in table:
        require(not row.error, row.error or "")  # since a word is no row of the output
        is_header = row.flaw == HEADER_AGAIN
        stated = (cells.text(row, key).strip() for key in id_keys)
        identity = tuple(new or old for new, old in zip(stated, current, strict=True))
        if sentence and (is_header or (identity != current if id_keys else row.follows_blank)):
            yield as_one(sentence)
            sentence = []
            ended.add(hash(current))
        if is_header:  # of another file, which counts its sentences anew
            ended.clear()
            continue
        if id_keys and not sentence and hash(identity) in ended:
            number = table.file.unless_confidential(f" {identity[-1]:.40}")
            raise InputError(
                f"{row.where}: sentence{number} continues here, after another one. Sort the rows "
                "by sentence. If it is a new one, renumber it, or add a doc_id column."
            )
        sentence.append(row)
        current = identity
    if sentence:
        yield as_one(sentence)


def _words_example(row: Row, key: str, labels: LabelColumn | None) -> Example:
    words = cells.strings(row, key)
    example = Example(
        {"tokens": words, "before": "", "after": ""}, None, row.where, cells.row_id(row), row=row
    )
    if labels is None:
        return example
    if row.flaw:
        return example._replace(flaw=row.flaw)
    tags = [labels.tag_of(tag.strip(), row) for tag in cells.strings(row, labels.key)]
    with located(row.where):
        require(len(tags) == len(words), f"{len(words)} tokens but {len(tags)} tags.")
        require(
            not any(tag.isdigit() for tag in tags),
            "the tags are numbers. Write their names, or to train give them in order: "
            "--labels=O,B-PER,I-PER.",
        )
        check_encodable(tags)
    return (
        example._replace(y=tags) if all(tags) else example._replace(flaw="a word that has no tag")
    )


def _text_example(row: Row, key: str, labels: LabelColumn | None) -> Example:
    example = Example({"text": cells.text(row, key)}, None, row.where, cells.row_id(row), row=row)
    if labels is None or row.flaw:
        return example._replace(flaw=row.flaw)
    example = spans.with_entities(example, cells.structured(row, labels.key) or [])
    if example.y and labels.names:
        named = [entity | {"type": labels.name_of(entity["type"], row)} for entity in example.y]
        return example._replace(y=named)
    return example
