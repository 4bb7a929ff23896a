"""Reads files for search: texts; or queries with a passage, and negatives or a score."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers import beir, cells, questions, sentences
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.roles import RoleTable
from keras_bert_zoo.readers.sentences import ANY_PASSAGES, QUERIES, RELEVANCE, TEXTS
from keras_bert_zoo.readers.table_examples import TableExamples
from keras_bert_zoo.readers.tables.headers import column_key
from keras_bert_zoo.readers.tables.table import Row
from keras_bert_zoo.specs.data import ColumnMapping

_NEGATIVES = ("negative", "hard_negative", "neg", "negatives", "hard_negatives")
_OPTIONAL = {
    "negative": (*_NEGATIVES, "negative_passages", "hard_negative_ctxs"),
    "label": ("score", "label", *RELEVANCE),
}
_NUMBERED_NEGATIVE = re.compile(r"(hard_?)?neg(ative)?_?\d+")  # as sentence-transformers' miner has
_OF_SIMILARITY = ("text_pair", "sentence2", "text_b", "question2")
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
    if labelled and has_queries and table.offers("text_pair", ANY_PASSAGES):
        return _pairs(file, columns)
    return _texts(table, columns)


def read_for_reranker(file: InputFile, columns: ColumnMapping, labelled: bool) -> Iterator[Example]:
    if labelled:
        return read(file, dataclasses.replace(columns, needs_labels=True), labelled)
    return sentences.read_texts_or_pairs(file, dataclasses.replace(columns, needs_pair=True), False)


def read_for_regression(
    file: InputFile, columns: ColumnMapping, labelled: bool
) -> Iterator[Example]:
    """Queries and passages with no labels can score a regression, as a reranker."""
    if not (labelled and _has_only_pairs(file, columns)):
        return sentences.read_scored(file, columns, labelled)
    require(
        columns.is_scored,
        f"{file}: has queries and passages, and no label column. To train a reranker on them, give "
        "--task=reranking. Otherwise choose the labels with --label_column.",
    )
    return read_for_reranker(file, columns, labelled)


def _has_only_pairs(file: InputFile, columns: ColumnMapping) -> bool:
    if beir.is_beir(file) or (not columns.chosen and questions.is_squad(file)):
        return True
    table = RoleTable(file, columns, {"text": (*TEXTS, *QUERIES)})
    if table.offers("label", _OPTIONAL["label"]):
        return False
    # Any further column of other pairs is more likely their label, under a name of its own.
    is_search = "text_pair" in columns.chosen or not any(map(table.has, _OF_SIMILARITY))
    is_search = is_search or len(table.columns) == 2
    return is_search and table.offers("text") and table.offers("text_pair", ANY_PASSAGES)


def _as_pair(example: Example) -> Example:
    x = {"text": example.x["question"], "text_pair": example.x["context"]}
    return example._replace(x=x, group=x["text"])


def _kind_named(column: str, columns: ColumnMapping) -> str:
    """Whether a column holds queries or passages, which can have a prompt, or plain texts."""
    key = column_key(column)
    learnt = {column_key(name): role for role, name in columns.remembered.items()}
    if key in TEXTS:
        return "text"
    if key in ANY_PASSAGES or learnt.get(key) in ("text_pair", "negative"):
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
    elif not is_plain and table.offers("text_pair", ANY_PASSAGES):
        name, key = "passage", table.column("text_pair", ANY_PASSAGES)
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
    table = RoleTable(
        file, columns, {"text": (*TEXTS, *QUERIES), "text_pair": ANY_PASSAGES}, _SAMPLE
    )
    keys = {role: table.column(role) for role in ("text", "text_pair")}
    keys |= {r: table.column(r, usual) for r, usual in _OPTIONAL.items() if table.offers(r, usual)}
    require(
        len({*keys.values()}) == len(keys),
        f"{file}: one column is given for two roles. Give each flag another column.",
    )
    score, negatives = keys.pop("label", None), [keys.pop("negative")] if "negative" in keys else []
    if "negative" not in columns.chosen:
        numbered = (c for c in table.columns if _NUMBERED_NEGATIVE.fullmatch(column_key(c)))
        negatives += [table.key(name, "") for name in numbered]
    require(
        not (score and negatives),
        f'{file}: has both "{listing(negatives, 1)}" and "{score}". Pairs are trained with a '
        "negative or with a score. Remove one of the columns.",
    )
    for row in table:
        y = cells.grade(row, score) if score and not row.flaw else None
        for x in _rows_in(row, keys, negatives):
            flaw = row.flaw or ("no score" if score and y is None else None)
            if not (x["text"].strip() and x["text_pair"].strip()):
                flaw = "no text"
            yield Example(x, y, row.where, cells.row_id(row), flaw, row=row, group=x["text"])


def _rows_in(
    row: Row, keys: Mapping[str, str], negatives: Sequence[str]
) -> Iterator[dict[str, str]]:
    """Lists of positives and negatives make as many rows as the longer has. The other repeats."""
    query = cells.text(row, keys["text"])
    lists = {"text_pair": _passages(row, keys["text_pair"]) or [""]}
    if negatives:
        texts = (text for key in negatives for text in _passages(row, key))
        lists["negative"] = list(filter(str.strip, texts)) or [""]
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
