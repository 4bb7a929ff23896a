"""Outputs appear whole or not at all: each is written under another name, then renamed."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from keras_bert_zoo.errors import require

SCRATCH_PREFIX = ".partial-"


def make_folder(folder: Path) -> None:
    for path in (folder, *folder.parents):
        require(path.is_dir() or not path.exists(), f"{path}: is a file, where a folder is needed.")
    folder.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder on `parent`'s file system, removed afterwards if it is still there."""
    make_folder(parent)
    scratch = parent / f"{SCRATCH_PREFIX}{uuid.uuid4().hex[:12]}"
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def staged_files(folder: Path) -> Iterator[Path]:
    """Yields a place to write in. Its files move to `folder` only once all are written."""
    with scratch_folder(folder) as scratch:
        yield scratch
        for path in files_in_order(scratch):
            target = folder / path.relative_to(scratch)
            make_folder(target.parent)
            os.replace(path, target)


def files_in_order(folder: Path) -> list[Path]:
    """config.json is what makes a folder a model, so it comes last."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(files, key=lambda path: (path.name == "config.json", path))


@contextlib.contextmanager
def text_writer(path: Path) -> Iterator[IO[str]]:
    require(not path.is_dir(), f"{path}: is a folder. Name a file to write.")
    if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        with path.open("w", encoding="utf-8", newline="") as stream:
            yield stream
        return
    path = path.resolve()
    with (
        staged_files(path.parent) as scratch,
        (scratch / path.name).open("w", encoding="utf-8", newline="") as stream,
    ):
        yield stream


def write_text(path: Path, text: str) -> None:
    with text_writer(path) as stream:
        stream.write(text)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
