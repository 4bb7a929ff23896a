"""Reads what an embedder takes: texts; or queries with a passage, and a negative or a score."""

from collections.abc import Iterator, Mapping

from keras_bert_zoo.errors import require
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers import beir, cells, questions
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.roles import RoleTable
from keras_bert_zoo.readers.sentences import PASSAGES, RELEVANCE, TEXTS
from keras_bert_zoo.readers.table_examples import TableExamples
from keras_bert_zoo.readers.tables.headers import column_key
from keras_bert_zoo.readers.tables.table import Row
from keras_bert_zoo.specs.data import ColumnMapping

QUERIES = ("query", "question", "anchor", "sentence1", "text_a", "question1")
_POSITIVES = ("positive", "pos", "positives", "positive_passages", "positive_ctxs")
_SECOND_TEXTS = ("context", "paragraph", "answer", "sentence2", "text_b", "question2")
_PASSAGES = ("text_pair", *PASSAGES, *_POSITIVES, *_SECOND_TEXTS)
_NEGATIVES = ("negative", "hard_negative", "neg", "negatives", "hard_negatives")
_OPTIONAL = {
    "negative": (*_NEGATIVES, "negative_passages", "hard_negative_ctxs"),
    "label": ("score", "label", *RELEVANCE),
}
_SAMPLE = {"query": "Where is Oslo?", "passage": "Oslo is in Norway."}


def read(file: InputFile, columns: ColumnMapping, labelled: bool) -> Iterator[Example]:
    if beir.is_beir(file):
        return beir.read(file, columns, labelled)
    if labelled and not columns.chosen and questions.is_squad(file):
        return map(_as_pair, questions.read_questions(file, columns, False))
    if labelled and columns.needs_labels:
        return _pairs(file, columns)
    table = RoleTable(file, columns, {"text": TEXTS})
    has_queries = table.offers("text", (*TEXTS, *QUERIES))
    if labelled and has_queries and table.offers("text_pair", _PASSAGES):
        return _pairs(file, columns)
    return _texts(table, columns)


def _as_pair(example: Example) -> Example:
    x = {"text": example.x["question"], "text_pair": example.x["context"]}
    return example._replace(x=x, group=x["text"])


def _kind_named(column: str, columns: ColumnMapping) -> str:
    """Whether a column holds queries or passages, which can have a prompt, or plain texts."""
    key = column_key(column)
    learnt = {column_key(name): role for role, name in columns.remembered.items()}
    if key in TEXTS:
        return "text"
    if key in _PASSAGES or learnt.get(key) in ("text_pair", "negative"):
        return "passage"
    return "query" if key in QUERIES or learnt.get(key) == "text" else "text"


def _texts(table: RoleTable, columns: ColumnMapping) -> Iterator[Example]:
    require(
        not {"text", "text_pair"} <= columns.chosen.keys(),
        "an embedder embeds one column at a time. Give --text_column or --text_pair_column.",
    )
    is_plain = "text" in columns.chosen or any(map(table.has, TEXTS))
    if "text_pair" in columns.chosen:
        name, key = "passage", table.column("text_pair")
    elif not is_plain and table.offers("text", QUERIES):
        name, key = "query", table.column("text", QUERIES)
    elif not is_plain and table.offers("text_pair", _PASSAGES):
        name, key = "passage", table.column("text_pair", _PASSAGES)
    else:
        key = table.column("text")
        name = _kind_named(table.roles["text"], columns)
    is_corpus = not columns.chosen and beir.is_corpus(table)
    name = "passage" if is_corpus else "query" if beir.are_queries(table) else name
    table.roles = {name: table.roles.popitem()[1]}

    def example_of(row: Row) -> Example:
        text = beir.passage(row.cells) if is_corpus else cells.text(row, key)
        flaw = None if text.strip() else "no text"
        return Example({name: text}, None, row.where, cells.row_id(row), flaw, row=row)

    return TableExamples(table, example_of)


def _pairs(file: InputFile, columns: ColumnMapping) -> Iterator[Example]:
    table = RoleTable(file, columns, {"text": (*TEXTS, *QUERIES), "text_pair": _PASSAGES}, _SAMPLE)
    keys = {role: table.column(role) for role in ("text", "text_pair")}
    keys |= {r: table.column(r, usual) for r, usual in _OPTIONAL.items() if table.offers(r, usual)}
    require(
        len({*keys.values()}) == len(keys),
        f"{file}: one column is given for two roles. Give each flag another column.",
    )
    score = keys.pop("label", None)
    require(
        not score or "negative" not in keys,
        f'{file}: has both "{keys.get("negative")}" and "{score}". Pairs are trained with a '
        "negative or with a score. Remove one of the columns.",
    )
    for row in table:
        y = cells.grade(row, score) if score and not row.flaw else None
        for x in _rows_in(row, keys):
            flaw = row.flaw or ("no score" if score and y is None else None)
            if not (x["text"].strip() and x["text_pair"].strip()):
                flaw = "no text"
            yield Example(x, y, row.where, cells.row_id(row), flaw, row=row, group=x["text"])


def _rows_in(row: Row, keys: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Lists of positives and negatives make as many rows as the longer has. The other repeats."""
    query = cells.text(row, keys["text"])
    lists = {role: _passages(row, key) or [""] for role, key in keys.items() if role != "text"}
    for place in range(max(map(len, lists.values()))):
        yield {"text": query} | {
            role: passages[place % len(passages)] for role, passages in lists.items()
        }


def _passages(row: Row, key: str) -> list[str]:
    value = row.cells.get(key)
    listed = cells.parsed(value)
    if not isinstance(listed, list):
        return [cells.text(row, key)]
    texts = [
        beir.passage(item) if isinstance(item, dict) and "text" in item else item for item in listed
    ]
    if all(isinstance(text, str) for text in texts):
        return texts
    require(isinstance(value, str), f'{row.where}: "{key}" must be a text, or a list of texts.')
    return [str(value)]  # such as "[1, 2]"
