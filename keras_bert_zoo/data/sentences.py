"""Readers for tables of texts or pairs, with a label, several labels, a number or nothing."""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from keras_bert_zoo.data import cells
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.errors import require
from keras_bert_zoo.files.tables import Row, Table
from keras_bert_zoo.settings import Columns


def _read(
    path: Path,
    columns: Columns,
    read_label: Callable[[Row, str], Any] | None,
    aliases: tuple[str, ...] = (),
    may_pair: bool = True,
) -> Iterator[Example]:
    table = Table(path, columns.names, columns.bare_tabs)
    keys = {"text": cells.find_column(table, columns, "text", "sentence")}
    if may_pair and (
        "text_pair" in {*columns.chosen, *columns.remembered} or table.has("text_pair")
    ):
        keys["text_pair"] = cells.find_column(table, columns, "text_pair")
    label_key = cells.find_column(table, columns, "label", *aliases) if read_label else ""
    require(
        label_key not in keys.values(), f'{path}: "{label_key}" is both the text and the label.'
    )
    for row in table:
        x = {name: cells.text(row, key) for name, key in keys.items()}
        y = read_label(row, label_key) if read_label else None
        flaw = "no label" if read_label and y is None else None
        if not any(text.strip() for text in x.values()):
            flaw = "no text"
        yield Example(x, y, row.where, cells.row_id(row), flaw, row=row)


def _label(row: Row, key: str) -> str | None:
    return cells.text(row, key).strip() or None


def _label_list(separator: str | None, row: Row, key: str) -> list[str] | None:
    value = cells.structured(row, key)
    if value is None:
        return None
    if isinstance(value, list):
        return cells.strings(row, key)
    written = cells.text(row, key)
    require(
        separator or not set(written) & set(",;|"),
        f'{row.where}: "{written[:40]}" looks like several labels. Give --label_separator, or '
        'write a JSON list such as ["a", "b"].',
    )
    labels = written.split(separator) if separator else [written]
    return [label.strip() for label in labels if label.strip()]


def read_texts(path: Path, columns: Columns, labelled: bool) -> Iterator[Example]:
    return _read(path, columns, None, may_pair=False)


def read_texts_or_pairs(path: Path, columns: Columns, labelled: bool) -> Iterator[Example]:
    return _read(path, columns, None)


def read_labelled(path: Path, columns: Columns, labelled: bool) -> Iterator[Example]:
    return _read(path, columns, _label if labelled else None)


def read_multi_labelled(path: Path, columns: Columns, labelled: bool) -> Iterator[Example]:
    read_label = functools.partial(_label_list, columns.label_separator)
    return _read(path, columns, read_label if labelled else None, aliases=("labels",))


def read_scored(path: Path, columns: Columns, labelled: bool) -> Iterator[Example]:
    found = _read(path, columns, cells.number if labelled else None, aliases=("score",))
    return _with_total_marked(found) if labelled else found


def _with_total_marked(found: Iterator[Example]) -> Iterator[Example]:
    """A spreadsheet's last row may be the sum or the mean of the scores above it."""
    last = next(found)
    for example in found:
        yield last
        last = example
    is_total = re.fullmatch(r"(?i)\W*((grand )?totals?|sum|average|mean)\W*", last.x["text"])
    yield last._replace(flaw="a spreadsheet's total") if is_total else last
