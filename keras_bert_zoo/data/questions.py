"""Reads questions on a context: SQuAD's JSON, MRQA's JSON Lines, and tables."""

import itertools
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from keras_bert_zoo.data import cells
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files import binary_tables, plain
from keras_bert_zoo.files.tables import Table
from keras_bert_zoo.settings import Columns

_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)


def parse_answers(answers: Any) -> dict[str, list[Any]]:
    """`{"text": [...], "answer_start": [...]}`, also from SQuAD's list or a single answer."""
    if not answers:
        return {"text": [], "answer_start": []}
    if not isinstance(answers, Mapping):
        answers = {key: [answer[key] for answer in answers] for key in ("text", "answer_start")}
    texts, starts = answers["text"], answers["answer_start"]
    if isinstance(texts, str):
        texts, starts = [texts], [starts]
    pairs = [(str(text), int(start)) for text, start in zip(texts, starts, strict=True) if text]
    return {"text": [text for text, _ in pairs], "answer_start": [start for _, start in pairs]}


def question_example(question: str, context: str, answers: Any, where: str, id: Any) -> Example:
    """`answers` is None when they are not wanted."""
    if not isinstance(question, str) or not isinstance(context, str):
        raise TypeError("the question and the context must be texts")
    y = None if answers is None else parse_answers(answers)
    flaw = None
    if y and y["text"]:
        text, start = y["text"][0], y["answer_start"][0]
        if start < 0 or not context.startswith(text, start):
            flaw = "an answer that is not at its stated offset"
    x = {"question": question, "context": context}
    return Example(x, y, where, None if id is None else str(id), flaw, can_be_scored=True)


def _malformed(where: str, error: Exception) -> InputError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return InputError(
        f'{where}: {cause}. A question needs "question", "context" and "answers", each answer with '
        '"text" and "answer_start".'
    )


def _read_squad(path: Path, labelled: bool) -> Iterator[Example]:
    document, where = plain.read_json_object(path), str(path)
    try:
        for number, article in enumerate(document["data"], 1):
            for paragraph in article["paragraphs"]:
                for entry in paragraph["qas"]:
                    where = f"{path}: article {number}, question {entry.get('id', '')}".strip()
                    answers = None
                    if labelled:
                        answers = [] if entry.get("is_impossible") else entry["answers"]
                    yield question_example(
                        entry["question"], paragraph["context"], answers, where, entry.get("id")
                    )
    except _MALFORMED as error:
        raise _malformed(where, error) from None


def _mrqa_answers(entry: Mapping[str, Any], context: str) -> list[dict[str, Any]]:
    """The first span is trained on. The other accepted wordings are only scored against."""
    found = [answer["char_spans"][0] for answer in entry["detected_answers"]]
    spans = [
        {"text": context[first : last + 1], "answer_start": first} for first, last in found[:1]
    ]
    if (
        spans
        and spans[0]["text"].lower().split() != entry["detected_answers"][0]["text"].lower().split()
    ):
        spans[0]["text"] = entry["detected_answers"][0]["text"]  # so that it is reported
    return spans + [{"text": text, "answer_start": -1} for text in entry.get("answers", ())]


def _read_table(table: Table, columns: Columns, labelled: bool) -> Iterator[Example]:
    context_key = cells.find_column(table, columns, "context")
    is_mrqa = table.has("qas")
    question_key = "" if is_mrqa else cells.find_column(table, columns, "question")
    wants_answers = labelled and not is_mrqa
    answers_key = cells.find_column(table, columns, "label", "answers") if wants_answers else ""
    for row in table:
        context = cells.text(row, context_key)
        try:
            if not is_mrqa:
                answers = (cells.structured(row, answers_key) or []) if labelled else None
                question = cells.text(row, question_key)
                example = question_example(question, context, answers, row.where, cells.row_id(row))
                yield example._replace(row=row)
            elif "header" not in row.cells:
                for entry in row.cells["qas"]:
                    answers = _mrqa_answers(entry, context) if labelled else None
                    yield question_example(
                        entry["question"], context, answers, row.where, entry["qid"]
                    )
        except InputError:
            raise
        except _MALFORMED as error:
            raise _malformed(row.where, error) from None


def read_questions(path: Path, columns: Columns, labelled: bool) -> Iterator[Example]:
    if binary_tables.kind_of(path):
        return _read_table(Table(path, columns.names), columns, labelled)
    opening = "".join(
        line[:1000] for line in itertools.islice(plain.read_lines(path, limit=2**31), 20)
    )
    if re.search(r'"data"\s*:\s*\[', re.split('"question"|"context"', opening)[0]):
        return _read_squad(path, labelled)
    return _read_table(Table(path, columns.names), columns, labelled)
