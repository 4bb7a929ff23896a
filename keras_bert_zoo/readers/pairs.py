"""Reads what an embedder takes: texts; or queries with a passage, and a negative or a score."""

from collections.abc import Iterator

from keras_bert_zoo.errors import require
from keras_bert_zoo.files.plain import InputFile
from keras_bert_zoo.readers import cells, questions
from keras_bert_zoo.readers.cells import RoleTable
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.sentences import PASSAGES, RELEVANCE, TEXTS
from keras_bert_zoo.specs.options import Columns

_QUERIES = ("query", "question", "anchor", "sentence1")
_PASSAGES = ("text_pair", *PASSAGES, "positive", "context", "paragraph", "answer", "sentence2")
_OPTIONAL = {"negative": ("negative", "hard_negative"), "label": ("score", "label", *RELEVANCE)}


def read(file: InputFile, columns: Columns, labelled: bool) -> Iterator[Example]:
    if labelled and not columns.chosen and questions.is_squad(file):
        return map(_as_pair, questions.read_questions(file, columns, False))
    if labelled and columns.needs_answers:
        return _pairs(file, columns)
    table = RoleTable(file, columns, {"text": TEXTS})
    has_queries = table.offers("text", (*TEXTS, *_QUERIES))
    if labelled and has_queries and table.offers("text_pair", _PASSAGES):
        return _pairs(file, columns)
    return _texts(table, columns)


def _as_pair(asked: Example) -> Example:
    x = {"text": asked.x["question"], "text_pair": asked.x["context"]}
    return asked._replace(x=x, group=x["text"])


def _texts(table: RoleTable, columns: Columns) -> Iterator[Example]:
    """The column's name says whether they are queries or passages, which can have a prompt."""
    is_plain = "text" in columns.chosen or any(map(table.has, TEXTS))
    if "text_pair" in columns.chosen and not is_plain:
        name, key = "passage", table.column("text_pair")
    elif not is_plain and table.offers("text", _QUERIES):
        name, key = "query", table.column("text", _QUERIES)
    elif not is_plain and table.offers("text_pair", _PASSAGES):
        name, key = "passage", table.column("text_pair", _PASSAGES)
    else:
        name, key = "text", table.column("text")
    table.roles = {name: table.roles.popitem()[1]}
    for row in table:
        text = cells.text(row, key)
        flaw = None if text.strip() else "no text"
        yield Example({name: text}, None, row.where, cells.row_id(row), flaw, row=row)


def _pairs(file: InputFile, columns: Columns) -> Iterator[Example]:
    table = RoleTable(file, columns, {"text": (*TEXTS, *_QUERIES), "text_pair": _PASSAGES})
    keys = {role: table.column(role) for role in ("text", "text_pair")}
    keys |= {r: table.column(r, own) for r, own in _OPTIONAL.items() if table.offers(r, own)}
    require(len({*keys.values()}) == len(keys), f"{file}: one column is given for two roles.")
    score = keys.pop("label", None)
    require(
        not score or "negative" not in keys,
        f'{file}: has both "{keys.get("negative")}" and "{score}". Pairs are trained with a '
        "negative or with a score. Remove one of the columns.",
    )
    for row in table:
        x = {name: cells.text(row, key) for name, key in keys.items()}
        y = cells.grade(row, score) if score and not row.flaw else None
        flaw = row.flaw or ("no score" if score and y is None else None)
        if not (x["text"].strip() and x["text_pair"].strip()):
            flaw = "no text"
        yield Example(x, y, row.where, cells.row_id(row), flaw, row=row, group=x["text"])
