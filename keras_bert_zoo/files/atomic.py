"""Outputs appear whole or not at all: each is written under another name, then renamed."""

import contextlib
import fcntl
import glob
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from keras_bert_zoo.errors import require

# A lone surrogate in a user's text is written as JSON would escape it.
_AS_TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}


def is_scratch(name: str) -> bool:
    return bool(re.fullmatch(r"\.partial-[0-9a-f]{12}", name))


def scratch_name() -> str:
    return f".partial-{uuid.uuid4().hex[:12]}"


def make_folder(folder: Path) -> None:
    for path in (folder, *folder.parents):
        # In this order, since another thread may make the folder between the two questions.
        require(not path.exists() or path.is_dir(), f"{path}: is a file, where a folder is needed.")
    folder.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def errors_named(shown: str, instead_of: str) -> Iterator[None]:
    """A hidden folder's name would mean nothing to the user."""
    try:
        yield
    except OSError as error:
        if error.errno and instead_of in str(error.filename or instead_of):
            error.filename = shown
        raise


@contextlib.contextmanager
def _locked(folder: Path, mode: int) -> Iterator[bool]:
    """Whether it got the lock, which ends with the process, however that ends."""
    with contextlib.ExitStack() as held:
        try:
            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, mode)
            is_locked = True
        except OSError:  # it is in use or gone, or the file system has no such locks
            is_locked = False
        yield is_locked


@contextlib.contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder on `parent`'s file system, removed afterwards if it is still there."""
    make_folder(parent)
    scratch = parent / scratch_name()
    with contextlib.ExitStack() as held, errors_named(str(parent), instead_of=scratch.name):
        held.callback(shutil.rmtree, scratch, ignore_errors=True)
        while not scratch.exists():  # until it is locked, it may be taken for an abandoned one
            scratch.mkdir()
            held.enter_context(_locked(scratch, fcntl.LOCK_SH))
        yield scratch


def remove_abandoned(parent: Path, is_ours: Callable[[str], bool]) -> None:
    """The scratch folders of killed processes, of those that hold only files with our names."""
    for scratch in (path for path in parent.glob(".*") if is_scratch(path.name)):
        with _locked(scratch, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_free:
            if is_free and all(is_ours(path.name) for path in scratch.glob("[!.]*")):
                shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def staged_files(folder: Path) -> Iterator[Path]:
    """Yields a place to write in. Its files move to `folder` only once all are written."""
    with scratch_folder(folder) as scratch:
        yield scratch
        for name in names_in(scratch):
            make_folder((folder / name).parent)
            os.replace(scratch / name, folder / name)


def names_in(folder: Path) -> list[str]:
    """Lists its files, at any depth.

    config.json is what makes a folder a model, so it comes last.
    """
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return sorted(names, key=lambda name: (name == "config.json", name))


def _descriptor(path: Path) -> int | None:
    """The one that the shell has opened for us, if the path is such as /dev/stdout."""
    if path.name.isdigit() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    for number in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(number)):
                return number
    return None


@contextlib.contextmanager
def spooled(
    destination: contextlib.AbstractContextManager[Path], folder: Path | None = None
) -> Iterator[IO[bytes]]:
    """Yields a file with no name, which is gone if the process is killed, however long it works.

    At the end it is copied to the path that `destination` yields.
    """
    with tempfile.TemporaryFile(dir=folder) as spool:
        yield spool
        spool.seek(0)
        with destination as path, path.open("wb") as stream:
            shutil.copyfileobj(spool, stream)


@contextlib.contextmanager
def _staged_file(path: Path) -> Iterator[Path]:
    if any(path.parent.glob(f".partial-*/{glob.escape(path.name)}")):  # of one killed as it copied
        remove_abandoned(path.parent, path.name.__eq__)
    with staged_files(path.parent) as scratch:
        yield scratch / path.name


@contextlib.contextmanager
def binary_writer(path: Path) -> Iterator[IO[bytes]]:
    path = path.resolve()
    make_folder(path.parent)
    with (
        errors_named(str(path.parent), instead_of=f"{path.parent}/{tempfile.gettempprefix()}"),
        spooled(_staged_file(path), path.parent) as stream,
    ):
        yield stream


@contextlib.contextmanager
def text_writer(path: Path) -> Iterator[IO[str]]:
    """A device, a pipe or the log behind /dev/stdout is written to, and not replaced."""
    require(not path.is_dir(), f"{path}: is a folder. Name a file to write.")
    number = _descriptor(path)
    if number is not None or (path.exists() and not path.is_file()):
        with open(path if number is None else os.dup(number), "w", **_AS_TEXT) as stream:
            yield stream
        return
    with binary_writer(path) as spool, as_text(spool) as stream:
        yield stream


def as_text(spool: IO[bytes]) -> IO[str]:
    """Returns a writer whose closing leaves the spool open."""
    return open(spool.fileno(), "w", closefd=False, **_AS_TEXT)


def write_text(path: Path, text: str) -> None:
    with text_writer(path) as stream:
        stream.write(text)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
