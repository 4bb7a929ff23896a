"""Reads multiple-choice questions: SWAG's files, and any table with a context and choices."""

import re
from collections.abc import Iterator
from pathlib import Path

from keras_bert_zoo.data import cells
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.data.labels import plain_label
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files.tables import Row, Table, column_key
from keras_bert_zoo.settings import Columns


def _choice_keys(table: Table, columns: Columns) -> list[str]:
    """One column that holds a list, or a column for each choice."""
    for named in (columns.chosen.get("choices"), columns.remembered.get("choices")):
        names = (named or "").split(",")
        if len(names) > 1 and ("choices" in columns.chosen or all(map(table.has, names))):
            return [table.key(name, "--choices_column") for name in names]
    keys = map(column_key, table.columns)
    numbered = {
        int(m[2]): k for k in keys if (m := re.fullmatch(r"(choice|ending|option)_?(\d+)", k))
    }
    if len(numbered) > 1 and "choices" not in columns.chosen and not table.has("choices"):
        return [numbered[number] for number in sorted(numbered)]
    return [cells.find_column(table, columns, "choices", "endings", "options")]


def _answer(row: Row, key: str, choices: list[str]) -> int | None:
    """The choice's index from 0, its letter, or its text."""
    written = cells.text(row, key).strip()
    if not written:
        return None
    index = plain_label(written)
    if isinstance(index, str):
        letter = ord(written.upper()[0]) - ord("A") if len(written) == 1 else -1
        index = choices.index(written) if written in choices else letter
    if not 0 <= index < len(choices) or not choices[index]:
        raise InputError(
            f'{row.where}: the label "{written[:40]}" is none of the {len(choices)} choices. Give '
            "an index that counts from 0, a letter from A, or the choice's text."
        )
    return index


def read_choices(path: Path, columns: Columns, labelled: bool) -> Iterator[Example]:
    table = Table(path, columns.names)
    is_swag = all(map(table.has, ("sent1", "sent2", "ending0")))
    context_key = cells.find_column(table, columns, "context", "sent1", "question")
    keys = _choice_keys(table, columns)
    label_key = cells.find_column(table, columns, "label", "answer") if labelled else None
    for row in table:
        choices = (
            cells.strings(row, keys[0]) if len(keys) == 1 else [cells.text(row, k) for k in keys]
        )
        while len(keys) > 1 and choices and not choices[-1].strip():
            choices.pop()
        require(choices, f"{row.where}: there is no choice.")
        answer = _answer(row, label_key, choices) if label_key else None
        if is_swag:  # each ending continues the second sentence
            choices = [f"{cells.text(row, 'sent2')} {ending}" for ending in choices]
        x = {"context": cells.text(row, context_key), "choices": choices}
        flaw = "no label" if labelled and answer is None else None
        yield Example(x, answer, row.where, cells.row_id(row), flaw, row=row)
