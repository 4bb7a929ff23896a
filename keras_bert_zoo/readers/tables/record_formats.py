"""The formats whose rows name their own cells. Each gives `(where, value)` for every row.

The value of a line that cannot be read is its `InputError`, so that the next one still can be.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import paths
from keras_bert_zoo.files.text_file import WHOLE, InputFile, Span, has_bad_bytes

Objects = Iterator[tuple[str, Any]]

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".manifest")
_BINARY_SUFFIXES = (".xlsx", ".parquet", ".arrow", ".tfrecord", ".tfrecords")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *_JSON_SUFFIXES, *_BINARY_SUFFIXES)
FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
_JSON_START = re.compile(r'{\s*"|\[\s*(\[\s*"|{\s*"|"([^"\\]|\\.)*+"\s*,\s*{)')


def is_json(file: InputFile, opening: str) -> bool:
    """`opening` is the file's first text."""
    return file.suffix in _JSON_SUFFIXES or bool(_JSON_START.match(opening))


def json_items(file: InputFile) -> Objects:
    document = file.json()
    items = document if isinstance(document, list) else [document]
    return ((f"{file}: item {number}", item) for number, item in enumerate(items, 1))


def _lines(
    file: InputFile, span: Span, parse: Callable[[str, int], Any], skips_blanks: bool = True
) -> Objects:
    lines = file.lines(start=span.mark, passes_bad_bytes=True)
    for number, line in span.of(enumerate(lines, span.mark.line)):
        if skips_blanks and line.isspace():
            continue
        try:
            value = file.bad_bytes_error(number) if has_bad_bytes(line) else parse(line, number)
        except InputError as error:
            value = error
        yield f"{file}:{number}", value


def json_lines(file: InputFile, span: Span = WHOLE) -> Objects:
    return _lines(file, span, file.parse_json)


def text_lines(file: InputFile, span: Span = WHOLE) -> Objects:
    return _lines(file, span, lambda line, _: {"text": line.removesuffix("\n")}, skips_blanks=False)


def fasttext_lines(file: InputFile, span: Span = WHOLE) -> Objects:
    def parse(line: str, number: int) -> dict[str, Any]:
        text, labels = FASTTEXT_LABEL.sub("", line).strip(), FASTTEXT_LABEL.findall(line)
        return {"text": text, "label": labels or None}

    return _lines(file, span, parse)


BY_LINES = (json_lines, text_lines, fasttext_lines)


class ClassFolders:
    """A text in each file. Its label is the name of the folder, within this one, that it is in."""

    def __init__(self, folder: InputFile) -> None:
        self.folder = folder
        files = paths.visible_files(folder.path)
        loose = [path for path in files if path.parent == folder.path]
        self.columns = ["file", "text", "label"][: 2 + (loose != files)]
        self.paths = [path for path in files if path.parent != folder.path] or loose
        require(self.paths, f"{folder}: the folder has no files.")
        for path in self.paths:
            require(
                folder.inner(path).suffix not in TABLE_SUFFIXES,
                f"{folder}: is a folder, and {path.name} in it is no text. Name a file in it, use "
                "a glob, or give a folder of text files for each class.",
            )
        if loose and loose != files:
            names = listing((path.name for path in loose), 5)
            log.warning(
                "%s: these files are not read, since they are in no class's folder: %s.",
                folder,
                names,
            )

    def __iter__(self) -> Objects:
        seen = set()
        for file in map(self.folder.inner, self.paths):
            if not file.is_unicode and file.encoding not in seen:
                seen.add(file.encoding)
                log.info("%s: %s.", file, file.describe_encoding())
            name = file.path.relative_to(self.folder.path)
            cells = (str(name), file.whole().strip(), name.parts[0])
            yield str(file), dict(zip(self.columns, cells, strict=False))
