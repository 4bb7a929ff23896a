"""Reads the documents to index: text and Markdown files, or the rows of tables."""

import collections
import functools
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from keras_bert_zoo.backend.values import encodable
from keras_bert_zoo.errors import listing, log, require
from keras_bert_zoo.files import paths, urls
from keras_bert_zoo.files.inputs import input_files
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers import beir, cells
from keras_bert_zoo.readers.roles import RoleTable
from keras_bert_zoo.readers.sentences import PASSAGES
from keras_bert_zoo.readers.tables.table import is_table
from keras_bert_zoo.specs.data import ColumnMapping

_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".mdx", ".rst")
_TEXTS = ("text", *PASSAGES, "content", "body", "answer", "context", "paragraph", "sentence")
_IDS = ("id", "_id", "source", "url")


class Document(NamedTuple):
    source: str  # a file's path within the input, a row's id, or else a row's file and line
    text: str
    digest: str  # of the text

    @classmethod
    def of(cls, source: str, text: str) -> "Document":
        text = encodable(text)
        return cls(encodable(source), text, hashlib.sha256(text.encode()).hexdigest()[:32])


def read(patterns: str, columns: ColumnMapping, index_folder: str) -> Iterator[Document]:
    """Yields those that have any text. A folder may hold the index itself, which is left out."""
    files, folders = list[InputFile](), list[str]()
    for pattern in paths.split_patterns(patterns):
        if urls.is_url(pattern) and urls.is_folder(pattern):
            pattern = str(urls.download_folder(pattern))
        for file in input_files(pattern, columns.encoding):
            is_folder = file.path.is_dir()
            folders.append(os.path.abspath(file.path if is_folder else Path(file.name).parent))
            files += _text_files(file, Path(index_folder).absolute()) if is_folder else [file]
    are_tables = [bool(columns.names) or is_table(file) for file in files]
    require(
        any(are_tables) or not (columns.chosen or columns.quoting),
        f"{patterns}: holds no table, so leave out --text_column and --quoting.",
    )
    # No more of a path is stored, and later served, than it takes to tell the files apart.
    within_input = functools.partial(os.path.relpath, start=os.path.commonpath(folders))
    for file, has_rows in zip(files, are_tables, strict=True):
        name = within_input(file.name)
        documents = _rows(file, name, columns) if has_rows else [Document.of(name, file.whole())]
        yield from (document for document in documents if document.text.strip())


def _text_files(folder: InputFile, index_folder: Path) -> list[InputFile]:
    inside = paths.visible_files(folder.path)
    files = [folder.inner(p) for p in inside if not p.absolute().is_relative_to(index_folder)]
    others = collections.Counter(f.suffix for f in files if f.suffix not in _SUFFIXES)
    kinds = listing(f"{count:,} {suffix or 'with no suffix'}" for suffix, count in others.items())
    require(
        len(files) > others.total(),
        f"{folder}: has no {listing(_SUFFIXES)} file{f', but only {kinds}' if kinds else ''}. "
        "Convert the documents to text, or name a table or other files by a glob.",
    )
    if others:
        log.warning(
            "%s: these files are neither text nor Markdown, and are left out: %s.", folder, kinds
        )
    return [file for file in files if file.suffix in _SUFFIXES]


def _rows(file: InputFile, name: str, columns: ColumnMapping) -> Iterator[Document]:
    table = RoleTable(file, columns, {"text": _TEXTS})
    key, is_corpus = table.column("text"), not columns.chosen and beir.is_corpus(table)
    id_key = next((table.key(column, "") for column in _IDS if table.has(column)), None)
    for row in table:
        text = beir.passage(row.cells) if is_corpus else cells.text(row, key)
        row_id = cells.text(row, id_key).strip() if id_key and id_key != key else ""
        yield Document.of(row_id or name + row.where.removeprefix(file.name), text)
