"""Reads Prodigy's binary interface, in which a row says whether one label fits one text."""

import collections
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from keras_bert_zoo.backend.values import input_key
from keras_bert_zoo.readers import cells
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.tables.table import Row, Table

ReadLabel = Callable[[Row], str | None]


def is_binary(table: Table) -> bool:
    has_answers = table.roles.get("label") == "label" and table.has("answer")
    return has_answers and all(_is_yes_or_no(dict(row.written)) for row in table.first_rows())


def _is_yes_or_no(row: Mapping[str, Any]) -> bool:
    is_answered = row.get("answer") in ("accept", "reject", "ignore")
    is_whole_text = row.get("_view_id", "classification") == "classification"
    has_options = row.get("spans") or "options" in row
    return is_answered and is_whole_text and isinstance(row.get("label"), str) and not has_options


def _accepted_label(row: Row) -> str | None:
    is_accepted = row.cells.get("answer") == "accept"
    return (cells.text(row, "label").strip() or None) if is_accepted else None


def one_label_reader(table: Table) -> tuple[ReadLabel, tuple[str, ...]]:
    """Returns what reads a row's class, and the classes if they are a yes and a no.

    Where the file asks about several labels, a reject does not say which of the others is right.
    """
    label_counts = collections.Counter(
        cells.text(row, "label").strip() for row in table.quiet_rows()
    )
    if len(set(map(str.casefold, label_counts))) > 1:
        return _accepted_label, ()
    table.keeps_rejects = True
    ((label, _),) = label_counts.most_common(1)
    classes = (f"not {label}", label)
    return (lambda row: classes[bool(_accepted_label(row))]), classes


def by_text(table: Table, read_examples: Callable[..., Iterator[Example]]) -> Iterator[Example]:
    """Yields one example for each text, with all the labels that were accepted for it.

    `read_examples` is given what reads a row's label.
    """
    table.keeps_rejects = True
    read = functools.partial(read_examples, lambda row: list(filter(None, [_accepted_label(row)])))
    accepted = collections.defaultdict[int, list[str]](list)
    for example in read():
        accepted[hash(input_key(example.x))] += example.y or []
    for example in read():
        if example.flaw:
            yield example
        elif (labels := accepted.pop(hash(input_key(example.x)), None)) is not None:
            yield example._replace(y=list(dict.fromkeys(labels)))
