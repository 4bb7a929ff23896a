"""Reads questions on a context: SQuAD's JSON, MRQA's JSON Lines, and tables."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers import cells, spans
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.roles import RoleTable
from keras_bert_zoo.readers.table_examples import TableExamples
from keras_bert_zoo.readers.tables import binary_formats
from keras_bert_zoo.readers.tables.table import Row
from keras_bert_zoo.specs.data import ColumnMapping

_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)
# As tensorflow-datasets names them in a tf.train.Example, which has no nesting.
_FLAT_ANSWERS = {field: f"answers/{field}" for field in ("text", "answer_start")}
_SAMPLE = {
    "question": "Where?",
    "context": "In Oslo.",
    "answers": [{"text": "Oslo", "answer_start": 3}],
}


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
    cells.check_windowed(len(context), where)
    x = {"question": question, "context": context}
    example = Example(x, y, where, None if id is None else str(id), can_be_scored=True)
    if not y or not y["text"] or _is_in_place(y, context):
        return example
    moved = y | {"answer_start": list(map(spans.from_utf16(context), y["answer_start"]))}
    if _is_in_place(moved, context):
        return example._replace(y=moved, notes=(spans.UTF16_NOTE,))
    return example._replace(flaw="an answer that is not at its stated offset")


def _is_in_place(answers: Mapping[str, list[Any]], context: str) -> bool:
    start = answers["answer_start"][0]
    return start >= 0 and context.startswith(answers["text"][0], start)


def _malformed(where: str, error: Exception) -> InputError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return InputError(
        f'{where}: {cause}. A question needs "question", "context" and "answers", each answer with '
        '"text" and "answer_start".'
    )


def _read_squad(file: InputFile, labelled: bool) -> Iterator[Example]:
    document, where = file.json_object(), str(file)
    log.info("%s: %s, SQuAD's JSON.", file, file.describe_encoding())
    try:
        for number, article in enumerate(document["data"], 1):
            for paragraph in article["paragraphs"]:
                for entry in paragraph["qas"]:
                    where = f"{file}: article {number}, question {entry.get('id', '')}".strip()
                    answers = None
                    if labelled:
                        answers = [] if entry.get("is_impossible") else entry["answers"]
                    yield question_example(
                        entry["question"], paragraph["context"], answers, where, entry.get("id")
                    )
    except InputError:
        raise
    except _MALFORMED as error:
        raise _malformed(where, error) from None


def _mrqa_answers(entry: Mapping[str, Any], context: str) -> list[dict[str, Any]]:
    """The first span is trained on. The other accepted wordings are only scored against."""
    char_spans = [answer["char_spans"][0] for answer in entry["detected_answers"]]
    first = [{"text": context[at : last + 1], "answer_start": at} for at, last in char_spans[:1]]
    for answer, stated in zip(first, entry["detected_answers"], strict=False):
        if answer["text"].lower().split() != stated["text"].lower().split():
            answer["text"] = stated["text"]  # so that it is reported
    return first + [{"text": text, "answer_start": -1} for text in entry.get("answers", ())]


def _read_table(file: InputFile, columns: ColumnMapping, labelled: bool) -> Iterator[Example]:
    usual = {"context": ["context"], "question": ["question"]}
    usual |= {"label": ["label", "answers"]} if labelled else {}
    table = RoleTable(file, columns, usual, _SAMPLE)
    context_key = table.column("context")
    if table.has("qas"):
        return _read_mrqa(table, context_key, labelled)
    question_key = table.column("question")
    is_flat = all(map(table.has, _FLAT_ANSWERS.values())) and not table.offers("label")
    answers_key = table.column("label") if labelled and not is_flat else ""

    def answers_in(row: Row) -> Any:
        if is_flat:
            answers = {field: row.cells.get(key) for field, key in _FLAT_ANSWERS.items()}
            return answers if answers["text"] else []
        return cells.structured(row, answers_key) or []

    def example_of(row: Row) -> Example:
        context = cells.text(row, context_key)
        if labelled and row.flaw:
            return Example({}, None, row.where, flaw=row.flaw)
        with _explained(row.where):
            answers = answers_in(row) if labelled else None
            question = cells.text(row, question_key)
            example = question_example(question, context, answers, row.where, cells.row_id(row))
        return example._replace(row=row)

    return TableExamples(table, example_of)


def _read_mrqa(table: RoleTable, context_key: str, labelled: bool) -> Iterator[Example]:
    for row in table:
        require(not row.error, row.error or "")  # since it is unknown which questions it has
        context = cells.text(row, context_key)
        if labelled and row.flaw:
            yield Example({}, None, row.where, flaw=row.flaw)
        elif "header" not in row.cells:
            with _explained(row.where):
                for entry in row.cells["qas"]:
                    answers = _mrqa_answers(entry, context) if labelled else None
                    question, id = entry["question"], entry["qid"]
                    yield question_example(question, context, answers, row.where, id)


@contextlib.contextmanager
def _explained(where: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _MALFORMED as error:
        raise _malformed(where, error) from None


def is_squad(file: InputFile) -> bool:
    opening = "" if file.path.is_dir() or binary_formats.kind_of(file) else "".join(file.head())
    return bool(re.search(r'"data"\s*:\s*\[', re.split('"question"|"context"', opening)[0]))


def read_questions(file: InputFile, columns: ColumnMapping, labelled: bool) -> Iterator[Example]:
    return _read_squad(file, labelled) if is_squad(file) else _read_table(file, columns, labelled)
