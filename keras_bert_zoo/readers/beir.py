"""Reads BEIR's folders: a corpus, queries, and each split's `qrels`, which grade their pairs."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import paths
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers import cells
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.tables.table import HEADER_AGAIN, Row, Table
from keras_bert_zoo.specs.data import ColumnMapping

_QRELS = "qrels"
_JUDGEMENT = ("query-id", "corpus-id", "score")
_IDS = ("_id", "id")


class _Judgement(NamedTuple):
    where: str
    query: str
    passage: str
    grade: float


def is_beir(file: InputFile) -> bool:
    """The folder, or one of its splits."""
    folder = file.path.parent
    is_split = folder.name == _QRELS and bool(_named(folder.absolute().parent, "corpus"))
    return is_split or (file.path / _QRELS).is_dir()


def is_corpus(table: Table) -> bool:
    return all(map(table.has, ("_id", "title", "text"))) and not are_queries(table)


def are_queries(table: Table) -> bool:
    return table.has("_id") and _stem(Path(table.file.name)) == "queries"


def passage(document: Mapping[str, Any]) -> str:
    """Puts the title before the text, as for the published scores."""
    return " ".join(
        str(part).strip() for part in map(document.get, ("title", "text")) if part
    ).strip()


def _stem(path: Path) -> str:
    return path.name.lower().partition(".")[0]


def _named(folder: Path, stem: str) -> Path | None:
    """Whatever its format."""
    return next(
        (path for path in sorted(folder.iterdir()) if _stem(path) == stem and path.is_file()), None
    )


def _split(folder: InputFile, is_scored: bool) -> InputFile:
    splits = {_stem(path): path for path in paths.visible_files(folder.path / _QRELS)}
    usual = ("test", "dev") if is_scored else ("train",)
    name = (
        next(iter(splits)) if len(splits) == 1 else next(filter(splits.__contains__, usual), None)
    )
    if name is None:
        raise InputError(
            f"{folder}: {_QRELS} has no {' or '.join(usual)}, but {listing(splits) or 'nothing'}. "
            f"Name one of its files, as in {folder.path / _QRELS / 'dev.tsv'}."
        )
    return folder.inner(splits[name])


def _identifier(row: Row, key: str) -> str:
    identifier = cells.text(row, key).strip()
    require(identifier, f"{row.where}: the id is missing.")
    return identifier


def _judgements(split: InputFile) -> Iterator[_Judgement]:
    first = next(filter(str.strip, split.lines()), "").split() if split.suffix == ".tsv" else []
    is_bare = len(first) == len(_JUDGEMENT) and first[-1].lstrip("-").isdigit()
    table = Table(split, [[name] for name in _JUDGEMENT], _JUDGEMENT if is_bare else ())
    query, document, score = (_key(table, name) for name in _JUDGEMENT)
    for row in table:
        if row.flaw != HEADER_AGAIN:
            grade = cells.number(row, score)
            require(grade is not None, f"{row.where}: the score is missing.")
            ids = (_identifier(row, query), _identifier(row, document))
            yield _Judgement(row.where, *ids, grade or 0.0)


def _key(table: Table, *names: str) -> str:
    name = next(filter(table.has, names), None)
    require(name, f'{table.file}: no column "{names[0]}". It has {listing(table.columns)}.')
    return table.key(str(name), "")


def _texts(split: InputFile, stem: str) -> Iterator[tuple[str, str, str]]:
    """The id, the text and the place of each row of the corpus or the queries."""
    folder = split.path.parent.parent
    path = _named(folder, stem)
    if path is None:
        raise InputError(f"{folder}: has {_QRELS}, as a BEIR folder does, but no {stem}.jsonl.")
    table = Table(split.inner(path), [_IDS, ["text"]])
    key, _ = _key(table, *_IDS), _key(table, "text")
    for row in table:
        text = passage({name: cells.text(row, name) for name in ("title", "text")})
        yield _identifier(row, key), text, row.where


def read(file: InputFile, columns: ColumnMapping, labelled: bool) -> Iterator[Example]:
    """The relevant pairs. To be scored they have their grades, and the whole corpus comes too."""
    require(
        labelled, f"{file}: is a BEIR set. To embed it, name its corpus.jsonl or queries.jsonl."
    )
    require(not (columns.chosen or columns.names), f"{file}: BEIR's columns cannot be chosen.")
    split = _split(file, columns.is_scored) if file.path.is_dir() else file
    log.info("%s: BEIR's layout; the pairs of %s.", file, split.path.name)
    relevant = [judgement for judgement in _judgements(split) if judgement.grade > 0]
    judged_queries = {judgement.query for judgement in relevant}
    wanted = {judgement.passage for judgement in relevant}
    queries = {name: text for name, text, _ in _texts(split, "queries") if name in judged_queries}

    def example(query: str, text: str, grade: float, where: str) -> Example:
        x: dict[str, Any] = {"text": query, "text_pair": text}
        return Example(
            x | {"relevance": grade} if columns.is_scored else x, None, where, group=query
        )

    passages = {}
    for name, text, where in _texts(split, "corpus"):
        if name in wanted:
            passages[name] = text
        if columns.is_scored and name in queries:  # a query from the corpus is not to find itself
            yield example(queries[name], text, -1.0, where)
        elif columns.is_scored and name not in wanted:
            yield example("", text, 0.0, where)
    for judged in relevant:
        pair = (queries.get(judged.query, ""), passages.get(judged.passage, ""))
        flaws = {
            "an id that the queries lack": judged.query not in queries,
            "an id that the corpus lacks": judged.passage not in passages,
            "no text": not all(pair),
        }
        flaw = next(filter(flaws.__getitem__, flaws), None)
        yield example(*pair, judged.grade, judged.where)._replace(flaw=flaw)
