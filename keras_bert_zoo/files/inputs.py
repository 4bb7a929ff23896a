"""Opens what a file flag names: files, globs, pipes, standard input or URLs."""

import contextlib
import functools
import io
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import BinaryIO

from keras_bert_zoo.errors import require
from keras_bert_zoo.files import paths, table_folders, urls
from keras_bert_zoo.files.text_file import InputFile


@functools.cache
def _drained(pipe: str | BinaryIO, identity: object = None) -> Path:
    """A pipe gives its content only once."""
    with (
        open(pipe, "rb") if isinstance(pipe, str) else contextlib.nullcontext(pipe) as stream,
        tempfile.NamedTemporaryFile(dir=urls.copies(), delete=False) as copy,
    ):
        shutil.copyfileobj(stream, copy)
    return Path(copy.name)


class _RemoteFile(InputFile):
    def open(self) -> io.BufferedReader:
        return urls.opened(self.name)


def _names_in(pattern: str) -> list[str]:
    """The files that a path, a URL or a glob names. A table's folder stands for its parts."""
    matches = urls.matches(pattern)
    if "*" in pattern:
        matches = [name for name in matches if not table_folders.is_marker(name)]
    names = []
    for name in matches:
        parts = table_folders.parts_in(name)
        names += [name] if parts is None else parts
    require(names, f"{pattern}: no such file. Check the path.")
    return names


def input_files(
    patterns: str, encoding: str | None = None, copies_urls: bool = True
) -> list[InputFile]:
    """Readers go through a file more than once, so what is in a pipe or behind a URL is copied."""

    def opened(name: str) -> InputFile:
        if name in (paths.STANDARD_INPUT, "/dev/stdin"):
            return InputFile(_drained(sys.stdin.buffer), encoding, "standard input")
        if urls.is_url(name) and copies_urls:
            return InputFile(urls.download(name), encoding, name)
        if urls.is_url(name):
            return _RemoteFile(Path(name), encoding, name)
        if Path(name).is_file() or Path(name).is_dir():
            return InputFile(Path(name), encoding)
        require(Path(name).is_fifo(), f"{name}: is neither a file nor a pipe.")
        return InputFile(_drained(name, os.stat(name).st_ino), encoding, name)

    names = [name for pattern in paths.split_patterns(patterns) for name in _names_in(pattern)]
    files = list(map(opened, names))
    for file, partition in zip(files, table_folders.partitions_of(names), strict=True):
        file.partition, file.is_part = partition, table_folders.is_part(file.name)
    return files


def is_copy(file: InputFile) -> bool:
    """Whether it lasts only as long as this process."""
    return file.path.is_relative_to(urls.copies())
