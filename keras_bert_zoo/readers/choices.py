"""Reads multiple-choice questions: SWAG's files, and any table with a context and choices."""

import re
from collections.abc import Iterator, Sequence

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files import spill
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers import cells
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.roles import RoleTable
from keras_bert_zoo.readers.table_examples import TableExamples
from keras_bert_zoo.readers.tables.headers import column_key
from keras_bert_zoo.readers.tables.table import Row
from keras_bert_zoo.specs.data import ColumnMapping
from keras_bert_zoo.specs.labels import plain_label

_CONTEXT = {"context": ("context", "sent1", "question")}
_LABEL = {"label": ("label", "answer", "label_index", "label_text")}
_SAMPLE = {"context": "A year has", "choices": ["ten months", "twelve months"], "label": 1}

Readings = dict[str, int]  # the choice that a label means as an "index", a "letter" or a "text"


def _choice_keys(table: RoleTable, columns: ColumnMapping) -> list[str]:
    """One column that holds a list, or a column for each choice."""
    if several := table.several_columns("choices"):
        return list(several.values())
    keys = map(column_key, table.columns)
    numbered = {
        int(m[2]): k for k in keys if (m := re.fullmatch(r"(choice|ending|option)_?(\d+)", k))
    }
    if len(numbered) > 1 and "choices" not in columns.chosen and not table.has("choices"):
        return [numbered[number] for number in sorted(numbered)]
    return [table.column("choices", ("choices", "endings", "options"))]


def _readings(row: Row, key: str, choices: list[str]) -> Readings:
    written = cells.text(row, key).strip()
    if not written:
        return {}
    label, texts = plain_label(written), [plain_label(choice) for choice in choices]
    indices = {
        "index": label if isinstance(label, int) else -1,
        "letter": ord(written.upper()[0]) - ord("A") if len(written) == 1 else -1,
        "text": texts.index(label) if label in texts else -1,
    }
    stated = column_key(key).rpartition("_")[2]
    readings = {
        kind: index
        for kind, index in indices.items()
        if 0 <= index < len(choices) and choices[index] and stated not in {*indices} - {kind}
    }
    require(
        readings,
        f'{row.where}: the label "{written[:40]}" is none of the {len(choices)} choices. Give '
        "an index that counts from 0, a letter from A, or the choice's text.",
    )
    return readings


def _settled(examples: Sequence[Example]) -> Iterator[Example]:
    """Resolves labels that can be read in two ways, by the way that the other rows use."""
    shared = {"index", "letter", "text"}.intersection(*{tuple(e.y) for e in examples if e.y})
    for example in examples:
        meant = set(example.y.values())
        if len(meant) > 1 and len(shared) != 1:
            texts = {kind: example.x["choices"][index] for kind, index in example.y.items()}
            ways = " and ".join(f'by its {kind} it is "{text:.30}"' for kind, text in texts.items())
            raise InputError(
                f"{example.where}: the label can be read in two ways: {ways}. To choose, end the "
                "column's name in _index or _text, or write the labels as letters from A."
            )
        if len(meant) > 1:
            (kind,) = shared
            note = f"a label that can be read in two ways, taken for the {kind} as in other rows"
            yield example._replace(y=example.y[kind], notes=(note,))
        else:
            yield example._replace(
                y=min(meant, default=None), flaw=None if meant else example.flaw or "no label"
            )


def read_choices(file: InputFile, columns: ColumnMapping, labelled: bool) -> Iterator[Example]:
    table = RoleTable(file, columns, _CONTEXT | _LABEL if labelled else _CONTEXT, _SAMPLE)
    is_swag = all(map(table.has, ("sent1", "sent2", "ending0")))
    context_key, keys = table.column("context"), _choice_keys(table, columns)
    label_key = table.column("label") if labelled else None

    def example_of(row: Row) -> Example:
        if row.flaw and labelled:
            return Example({}, {}, row.where, flaw=row.flaw)
        choices = (
            cells.strings(row, keys[0]) if len(keys) == 1 else [cells.text(row, k) for k in keys]
        )
        while len(keys) > 1 and choices and not choices[-1].strip():
            choices.pop()
        require(choices, f"{row.where}: there is no choice in this row.")
        readings = _readings(row, label_key, choices) if label_key else None
        if is_swag:  # each ending continues the second sentence
            choices = [f"{cells.text(row, 'sent2')} {ending}" for ending in choices]
        x = {"context": cells.text(row, context_key), "choices": choices}
        return Example(x, readings, row.where, cells.row_id(row), row=row)

    examples = TableExamples(table, example_of)
    return _settled(spill.materialize(examples)) if labelled else examples
