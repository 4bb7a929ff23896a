"""Readers for tables of texts or pairs, with a label, several labels, a number or nothing."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from keras_bert_zoo.errors import InputError, located, require
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers import cells, prodigy
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.label_cells import LabelColumn
from keras_bert_zoo.readers.roles import RoleTable
from keras_bert_zoo.readers.table_examples import TableExamples
from keras_bert_zoo.readers.tables.annotation_tools import taxonomy_labels
from keras_bert_zoo.readers.tables.headers import column_key
from keras_bert_zoo.readers.tables.table import Row
from keras_bert_zoo.specs.data import ColumnMapping
from keras_bert_zoo.specs.entailment import NEEDS_PAIRS, is_nli
from keras_bert_zoo.specs.labels import check_encodable, plain_label

TEXTS, PASSAGES = ("text", "sentence", "data"), ("passage", "document")
RELEVANCE = ("relevant", "relevance")
# Further names, for a task or a model that is known to take pairs.
QUERIES = ("query", "question", "anchor", "sentence1", "text_a", "question1")
_POSITIVES = ("positive", "pos", "positives", "positive_passages", "positive_ctxs")
_SECOND_TEXTS = ("context", "paragraph", "answer", "sentence2", "text_b", "question2")
ANY_PASSAGES = ("text_pair", *PASSAGES, *_POSITIVES, *_SECOND_TEXTS)
_PARTNERS = {  # the names that published sets have for the two texts of a pair
    "text_a": "text_b",
    "text1": "text2",
    "sentence1": "sentence2",
    "sentence_1": "sentence_2",
    "sentence_a": "sentence_b",
    "question1": "question2",
    "premise": "hypothesis",
    "question": "sentence",
}
_TEXT, _TEXT_OR_PAIR = {"text": TEXTS}, {"text": (*TEXTS, "query", *_PARTNERS, "anchor")}
_LABELS = ("label", "labels", "gold_label", "accept", "cats", *RELEVANCE)
_LABELLED = _TEXT_OR_PAIR | {"label": _LABELS}
_MARKS = {1: True, "true": True, "yes": True, "x": True, 0: False, "false": False, "no": False}
_SAMPLE_ROWS = 1000


def _partners(table: RoleTable, columns: ColumnMapping) -> dict[str, str] | None:
    """A pair's usual columns, unless the first text is named or there is a plain `text`."""
    named = columns.chosen.get("text") or columns.remembered.get("text")
    for first, second in _PARTNERS.items():
        if not (table.has(first) and table.has(second)):
            continue
        is_meant = not table.has("text") and "text_pair" not in columns.chosen
        if named and ("text" in columns.chosen or table.has(named)):
            is_meant = columns.needs_pair and column_key(named) == first
        if is_meant:
            usual = {"text": [first], "text_pair": ["text_pair", second]}
            return {role: table.column(role, names) for role, names in usual.items()}
    return None


def _input_keys(table: RoleTable, columns: ColumnMapping) -> dict[str, str]:
    if keys := _partners(table, columns):
        return keys
    firsts = (*_PARTNERS, *QUERIES) if "text_pair" in columns.chosen or columns.needs_pair else ()
    keys = {"text": table.column("text", (*TEXTS, "query", *firsts))}
    is_there = table.has("text_pair") or table.has(columns.remembered.get("text_pair", "text_pair"))
    if _is_search(table, columns):
        keys["text_pair"] = table.column("text_pair", ("text_pair", *PASSAGES))
    elif is_there or columns.needs_pair or "text_pair" in columns.chosen:
        is_single = not is_there and "text_pair" not in columns.chosen
        require(not (is_single and is_nli(columns.known_labels)), f"{table.file}: {NEEDS_PAIRS}")
        keys["text_pair"] = table.column("text_pair", ANY_PASSAGES)
    return keys


def _is_search(table: RoleTable, columns: ColumnMapping) -> bool:
    is_named = "text" in columns.chosen or "text" in columns.remembered
    has_queries = table.roles["text"] == "query" and not is_named
    return has_queries and table.offers("text_pair", ("text_pair", *PASSAGES))


def _examples(
    table: RoleTable,
    columns: ColumnMapping,
    read_label: Callable[[Row], Any] | None = None,
    may_pair: bool = True,
    labels: tuple[str, ...] = (),
) -> Iterator[Example]:
    """`labels` are all that there are, where the file tells."""
    keys = _input_keys(table, columns) if may_pair else {"text": table.column("text")}
    is_search = _is_search(table, columns)
    label = table.roles.get("label", "")
    is_both = label and table.has(label) and table.key(label, "") in keys.values()
    require(not is_both, f'{table.file}: "{label}" is both the text and the label.')

    def example_of(row: Row) -> Example:
        x = {name: cells.text(row, key) for name, key in keys.items()}
        y = read_label(row) if read_label and not row.flaw else None
        flaw = (row.flaw or "no label") if read_label and y is None else None
        if all(not text or text.isspace() for text in x.values()):
            flaw = "no text"
        group = x["text"] if is_search else None
        return Example(
            x, y, row.where, cells.row_id(row), flaw, row=row, labels=labels, group=group
        )

    return TableExamples(table, example_of)


def _listed(row: Row, key: str) -> list[str] | None:
    """The labels of a cell that holds a list, or what an annotation tool has for one."""
    match cells.parsed(row.cells.get(key)):
        case [{"taxonomy": list(paths)}] | {"taxonomy": list(paths)}:
            return taxonomy_labels(paths)
        case {"choices": list(labels)} | list(labels):
            is_flat = not any(isinstance(label, list | dict | None) for label in labels)
            require(is_flat, f'{row.where}: "{key}" must be a list of labels, such as ["a", "b"].')
            return list(map(str, labels))
        case dict(shares) if all(isinstance(share, int | float) for share in shares.values()):
            return [label for label, share in shares.items() if share >= 0.5]  # spaCy's cats
    return None


def _checked(labels: list[str], row: Row) -> list[str]:
    if not all(map(str.isascii, labels)):
        with located(row.where):
            check_encodable(labels)
    return labels


def _label(column: LabelColumn, row: Row) -> str | None:
    key = column.key
    labels = _listed(row, key)
    labels = [cells.text(row, key)] if labels is None else labels
    if len(labels) > 1:
        raise InputError(
            f'{row.where}: "{key}" holds a list of {len(labels)} labels. For several labels in a '
            "row, give --task=multi-label-classification."
        )
    label = "".join(_checked(labels, row)).strip()
    return None if not label or column.is_placeholder(label) else column.name_of(label, row)


def _named_list(column: LabelColumn, separator: str | None, row: Row) -> list[str] | None:
    labels = _label_list(column.key, separator, row)
    return labels and [column.name_of(label, row) for label in labels]


def _label_list(key: str, separator: str | None, row: Row) -> list[str] | None:
    if (labels := _listed(row, key)) is not None:
        return _checked(labels, row)
    if cells.structured(row, key) is None:
        return None
    written = cells.text(row, key)
    require(
        separator or not set(written) & set(",;|"),
        f'{row.where}: "{written[:40]}" looks like several labels. Give --label_separator, or '
        'write a JSON list such as ["a", "b"].',
    )
    labels = written.split(separator) if separator else [written]
    return _checked([label.strip() for label in labels if label.strip()], row)


def _mark(written: str) -> bool | None:
    return _MARKS.get(plain_label(written.lower())) if written.strip() else False


def _marked_columns(keys: Mapping[str, str], row: Row) -> list[str]:
    marks = {name: _mark(cells.text(row, key)) for name, key in keys.items()}
    for name, mark in marks.items():
        if mark is None:
            written = cells.text(row, keys[name])[:40]
            raise InputError(f'{row.where}: "{name}" holds "{written}", where 0 or 1 is needed.')
    return [name for name, mark in marks.items() if mark]


def _are_indicators(lists: Sequence[list[str]]) -> bool:
    """`[0, 1, 0]`. As names, only 0 and 1 could be there, once each."""
    if not lists or any(
        plain_label(v.lower()) not in (0, 1, "true", "false") for r in lists for v in r
    ):
        return False
    return min(map(len, lists)) > 1 or any(len(set(row)) < len(row) for row in lists)


def _by_position(examples: Iterator[Example]) -> Iterator[Example]:
    """Reads lists of indicators, if that is what the labels are."""
    sample = list(itertools.islice(examples, _SAMPLE_ROWS))
    lists = [example.y for example in sample if example.y is not None]
    positions = tuple(range(len(lists[0]))) if _are_indicators(lists) else None
    for example in itertools.chain(sample, examples):
        if positions is not None and example.y is not None:
            marks = list(map(_mark, example.y))
            require(
                len(marks) == len(positions) and None not in marks,
                f"{example.where}: expected {len(positions)} zeros and ones, as in the first row.",
            )
            y = [str(position) for position in itertools.compress(positions, marks)]
            example = example._replace(y=y, labels=positions)
        yield example


def read_texts(file: InputFile, columns: ColumnMapping, labelled: bool) -> Iterator[Example]:
    return _examples(RoleTable(file, columns, _TEXT), columns, may_pair=False)


def read_texts_or_pairs(
    file: InputFile, columns: ColumnMapping, labelled: bool
) -> Iterator[Example]:
    return _examples(RoleTable(file, columns, _TEXT_OR_PAIR), columns)


def read_labelled(file: InputFile, columns: ColumnMapping, labelled: bool) -> Iterator[Example]:
    if not labelled:
        return read_texts_or_pairs(file, columns, labelled)
    table = RoleTable(file, columns, _LABELLED)
    is_one = not table.several_columns("label")
    require(is_one, f"{file}: a column for each label goes with --task=multi-label-classification.")
    column = table.label_column()
    if prodigy.is_binary(table):
        read_answer, classes = prodigy.one_label_reader(table)
        return _examples(table, columns, read_answer, labels=classes)
    return _examples(table, columns, functools.partial(_label, column), labels=column.names)


def read_multi_labelled(
    file: InputFile, columns: ColumnMapping, labelled: bool
) -> Iterator[Example]:
    if not labelled:
        return read_texts_or_pairs(file, columns, labelled)
    table = RoleTable(file, columns, _LABELLED)
    if keys := table.several_columns("label"):
        read_marks = functools.partial(_marked_columns, keys)
        return _examples(table, columns, read_marks, labels=tuple(keys))
    column = table.label_column()
    if prodigy.is_binary(table):
        return prodigy.by_text(table, functools.partial(_examples, table, columns))
    read_label = functools.partial(_named_list, column, columns.label_separator)
    examples = _examples(table, columns, read_label, labels=column.names)
    return examples if column.names else _by_position(examples)


def read_scored(file: InputFile, columns: ColumnMapping, labelled: bool) -> Iterator[Example]:
    if not labelled:
        return read_texts_or_pairs(file, columns, labelled)
    usual = _TEXT_OR_PAIR | {"label": ("label", "score", *RELEVANCE)}
    table = RoleTable(file, columns, usual, {"text": "A fine day.", "score": 4.5})
    read_label = functools.partial(cells.grade, key=table.column("label"))
    return _with_total_marked(_examples(table, columns, read_label))


def _with_total_marked(examples: Iterator[Example]) -> Iterator[Example]:
    """A spreadsheet's last row may be the sum or the mean of the scores above it."""
    last = next(examples)
    for example in examples:
        yield last
        last = example
    is_total = re.fullmatch(r"(?i)\W*((grand )?totals?|sum|average|mean)\W*", last.x["text"][:99])
    yield last._replace(flaw="a spreadsheet's total") if is_total else last
