"""Reads a corpus as a stream of documents, each a list of paragraphs. No TensorFlow for files."""

import copy
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_bert_zoo.errors import InputError, NoRows, log, require
from keras_bert_zoo.files import paths, urls
from keras_bert_zoo.files.inputs import input_files
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers.prepared_sets import prepared_builder
from keras_bert_zoo.readers.tables.table import Table, is_table
from keras_bert_zoo.specs.data import CorpusOptions

Document = list[str]
# Longer ones are cut at a line end, so that a file with no blank line can be streamed.
MAX_DOCUMENT_CHARACTERS = 1_000_000

_MARKUP = re.compile(r"[*#|!=:;•]|\{\||\[\[|<|BULLET::::|Section::::|Category:")
_SENTENCE_END = re.compile(r"""[.!?…。！？؟।]["'”’»」)\] ]*$""")  # noqa: RUF001
_HEADING = re.compile(r"[^\s.]+( [^\s.]+){0,3}\.")  # WikiExtractor puts a full stop after one
_LONG_LINE = 200  # characters; no heading or list item is so long
_WIKITEXT_TITLE = re.compile(r" = [^=].* = ?\n?")


class Corpus:
    """Files, folders or globs joined by commas, and a text set of tensorflow-datasets."""

    def __init__(
        self,
        patterns: str | None,
        dataset: str | None = None,
        data_dir: Path | None = None,
        text_column: str | None = None,
        encoding: str | None = None,
    ) -> None:
        require(patterns or dataset, "there is no text to read: give --input_file or --dataset.")
        self.name = ", ".join(filter(None, (patterns, dataset)))
        self.dataset, self.data_dir, self.column = dataset, data_dir, text_column or "text"
        split_patterns = paths.split_patterns(patterns) if patterns else []
        self.encoding = encoding
        self.files = [file for pattern in split_patterns for file in _files_in(pattern, encoding)]
        self.count = 0  # of the documents that the last pass has begun, before any was cut

    @classmethod
    def of(cls, options: CorpusOptions) -> "Corpus":
        return cls(*dataclasses.astuple(options))

    def __iter__(self) -> Iterator[Document]:
        yield from self.documents()
        self.check_count()

    def check_count(self) -> None:
        require(self.count, f"{self.name}: there is no running text in it.")

    def by_file(self) -> list["Corpus"]:
        """A corpus for each file, which a process elsewhere can read."""
        pattern = copy.copy(self)
        pattern.name, pattern.files = "", []
        corpora = [copy.copy(pattern) for _ in self.files]
        for corpus, file in zip(corpora, self.files, strict=True):
            corpus.files = [
                file
                if isinstance(file, str)
                else InputFile(file.path.absolute(), self.encoding, file.name)
            ]
        return corpora

    def documents(self) -> Iterator[Document]:
        """There may be none."""
        self.count = 0
        sources = list(map(self._read, self.files))
        sources += [self._read_dataset()] if self.dataset else []
        for lines in itertools.chain.from_iterable(sources):
            for number, part in enumerate(_bounded(lines)):
                self.count += number == 0
                yield part

    def _read(self, file: InputFile | str) -> Iterator[Iterable[str]]:
        if isinstance(file, InputFile):
            yield from _read_file(file, self.column)
            return
        with urls.borrowed(file) as path:  # one at a time: all may not fit on this machine
            yield from _read_file(InputFile(path, self.encoding, file), self.column)

    def _read_dataset(self) -> Iterator[Iterable[str]]:
        builder = prepared_builder(str(self.dataset), self.data_dir)
        require(
            self.column in builder.info.features and "train" in builder.info.splits,
            f'{self.dataset}: has no train split with "{self.column}". Give --text_column.',
        )
        for record in builder.as_dataset("train", shuffle_files=False).as_numpy_iterator():
            lines = record[self.column].decode(errors="replace").split("\n")
            yield running_text(lines) if builder.name.startswith("wiki") else lines


def _files_in(pattern: str, encoding: str | None) -> list[InputFile | str]:
    is_url = urls.is_url(pattern)
    files: list[InputFile | str] = [*urls.urls_in(pattern)] if is_url else []
    for file in [] if is_url else input_files(pattern, encoding):
        inside = map(file.inner, paths.visible_files(file.path)) if file.path.is_dir() else [file]
        files += inside
    require(files, f"{pattern}: the folder has no files.")
    return files


def _bounded(lines: Iterable[str]) -> Iterator[Document]:
    part, size = [], 0
    for line in filter(None, map(str.strip, lines)):
        part.append(line)
        size += len(line)
        if size >= MAX_DOCUMENT_CHARACTERS:
            yield part
            part, size = [], 0
    if part:
        yield part


def _read_file(file: InputFile, column: str) -> Iterator[Iterable[str]]:
    has_rows = is_table(file)
    first = "" if has_rows else next(filter(str.strip, file.lines()), "")
    if has_rows or re.match(r'\s*{\s*"', first):
        yield from _read_table(file, column)
        return
    if not file.is_unicode:
        log.info("%s: %s.", file, file.describe_encoding())
    lines = file.lines()
    if first.lstrip().startswith("<doc "):
        yield from _read_doc_elements(lines, file)
    elif _WIKITEXT_TITLE.fullmatch(first):
        yield from _read_wikitext(lines)
    else:
        yield from (group for _, group in itertools.groupby(lines, str.isspace))


def _read_table(file: InputFile, column: str) -> Iterator[Iterable[str]]:
    """A document in each row."""
    try:
        table = Table(file, [[column]], quoting="standard")  # a stray quote only joins documents
        table.first_rows(1)
    except NoRows:  # which an empty corpus is refused for as a whole
        return
    key = table.key(column, "--text_column")
    for row in table:
        if isinstance(text := row.cells.get(key), list | dict):
            raise InputError(f'{row.where}: "{column}" holds a {type(text).__name__}, not a text.')
        lines = ("" if text is None else str(text)).encode(errors="replace").decode().split("\n")
        if "title" in row.cells and "curid=" in str(row.cells.get("url")):  # WikiExtractor's
            yield running_text(line for line in lines if line != row.cells["title"])
        else:
            yield lines


def _read_doc_elements(lines: Iterable[str], file: InputFile) -> Iterator[Iterable[str]]:
    """WikiExtractor's `<doc>` format, in which the title is the first line of each."""
    opened, article = 0, list[str]()
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith("<doc "):
            require(not opened, f"{file}:{opened}: this <doc> is never closed.")
            opened, article = number, []
        elif line.strip() == "</doc>":
            yield running_text(article[1:])
            opened, article = 0, []
        elif line.strip():
            require(opened, f"{file}:{number}: text outside any <doc>.")
            article.append(line)
    require(not opened, f"{file}:{opened}: this <doc> is never closed. The file is truncated.")


def _read_wikitext(lines: Iterable[str]) -> Iterator[Iterable[str]]:
    """Blank lines part sections here, and ` = Title = ` after one begins an article."""
    article, after_blank = list[str](), True
    for line in lines:
        if after_blank and _WIKITEXT_TITLE.fullmatch(line):
            yield running_text(article)
            article = []
        article.append(re.sub(r" @([-,.])@ ", r"\1", line))
        after_blank = line.isspace()
    yield running_text(article)


def running_text(lines: Iterable[str]) -> list[str]:
    """An encyclopedia article without its headings, lists and tables."""
    return [
        line
        for line in map(str.strip, lines)
        if not _MARKUP.match(line)
        and not _HEADING.fullmatch(line)
        and (len(line) >= _LONG_LINE or _SENTENCE_END.search(line))
    ]
