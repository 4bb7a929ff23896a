"""Folders on this machine, or behind a URL such as `gs://bucket/run`, which `tf.io.gfile` reaches.

Files are always written and parsed on this machine. A URL's are copied there and back.
"""

import abc
import atexit
import contextlib
import functools
import json
import os
import re
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files import atomic, paths, plain
from keras_bert_zoo.files.plain import InputFile

Location = str | os.PathLike[str]
LOCK = ".lock"
HEARTBEAT_SECONDS = 20.0
_REQUESTS_AT_ONCE = 16


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


class Folder(abc.ABC):
    """`str(folder / name)` is a path that TensorFlow can open."""

    def __init__(self, location: Location) -> None:
        self.location = os.fspath(location)

    @staticmethod
    def at(location: Location) -> "Folder":
        if is_url(location):
            return _RemoteFolder(os.fspath(location).rstrip("/"))
        return _LocalFolder(Path(location).expanduser())

    def __str__(self) -> str:
        return self.location

    def __truediv__(self, name: str) -> "Folder":
        return type(self)(f"{self.location}/{name}")

    def read_json(self, name: str) -> dict[str, Any]:
        return plain.read_json_object(self.fetch(name))

    def peek_json(self, name: str) -> dict[str, Any]:
        """Of a file that may be anybody's: nothing, unless it holds a JSON object."""
        with contextlib.suppress(InputError):
            return self.read_json(name) if self.size(name) else {}
        return {}

    def remove_file(self, name: str) -> None:
        if self.size(name) is not None:
            self.remove(name)

    def write_json(self, name: str, value: Any) -> None:
        with self.staged() as scratch:
            (scratch / name).write_text(json.dumps(value, indent=2) + "\n")

    @contextlib.contextmanager
    def hidden(self) -> Iterator["Folder"]:
        """A place for unfinished work, named so that a process elsewhere finds it too."""
        root = self if is_url(self.location) else Folder.at(Path(self.location).absolute())
        try:
            yield (scratch := root / atomic.scratch_name())
        except OSError as error:  # its name would mean nothing to the user
            if str(scratch) in str(error.filename):
                error.filename = self.location
            raise
        finally:
            scratch.discard()

    def discard(self) -> None:
        """Removes as much of the folder as it can."""
        with contextlib.suppress(InputError, OSError):
            self.remove("")

    def _clear_leftovers(self) -> None:
        for name in filter(atomic.is_scratch, self.names()):  # what a killed process was writing
            self.remove(name)

    @abc.abstractmethod
    def move(self, name: str, target: "Folder") -> None:
        """A file, to the path `target` on the same file system."""

    @abc.abstractmethod
    def names(self) -> list[str]:
        """Of what is in the folder, sorted; none if it does not exist."""

    @abc.abstractmethod
    def size(self, name: str) -> int | None:
        """In bytes, or None if there is no such file."""

    @abc.abstractmethod
    def fetch(self, name: str) -> Path:
        """A file of the folder, on this machine."""

    @abc.abstractmethod
    def remove(self, name: str) -> None:
        """A file or a whole folder, if it is there."""

    @abc.abstractmethod
    def staged(self) -> contextlib.AbstractContextManager[Path]:
        """Yields a place to write in. Its files enter the folder only once all are written."""

    @abc.abstractmethod
    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Refuses if a living process holds the folder."""

    def _taken(self, advice: str = "") -> InputError:
        return InputError(
            f"{self}: another run is using this folder. Stop it, or choose another "
            f"--output_dir.{advice}"
        )


class _LocalFolder(Folder):
    def move(self, name: str, target: Folder) -> None:
        atomic.make_folder(Path(target.location).parent)
        os.replace(self.fetch(name), target.location)

    def names(self) -> list[str]:
        return sorted(os.listdir(self.location)) if os.path.isdir(self.location) else []

    def size(self, name: str) -> int | None:
        return self.fetch(name).stat().st_size if self.fetch(name).is_file() else None

    def fetch(self, name: str) -> Path:
        return Path(self.location, name)

    def remove(self, name: str) -> None:
        if self.fetch(name).is_dir():
            shutil.rmtree(self.fetch(name))
        self.fetch(name).unlink(missing_ok=True)

    def staged(self) -> contextlib.AbstractContextManager[Path]:
        return atomic.staged_files(Path(self.location))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        atomic.make_folder(Path(self.location))
        try:
            held = filelock.FileLock(self.fetch(LOCK)).acquire(blocking=False)
        except filelock.Timeout:
            raise self._taken() from None
        with held:
            self._clear_leftovers()
            yield


@contextlib.contextmanager
def _gfile(url: object) -> Iterator[Any]:
    import tensorflow as tf  # slow to import, and a local path does not need it

    try:
        yield tf.io.gfile
    except tf.errors.OpError as error:
        raise InputError(f"{url}: {error.message.splitlines()[0]:.300}") from None


@functools.cache
def _copies() -> Path:
    folder = tempfile.mkdtemp(prefix="bert-zoo-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _download(url: str) -> Path:
    path = _copies().joinpath(*(part for part in url.replace(":", "").split("/") if part != ".."))
    path.parent.mkdir(parents=True, exist_ok=True)
    with _gfile(url) as gfile:
        gfile.copy(url, str(path), overwrite=True)
    return path


class _RemoteFolder(Folder):
    def move(self, name: str, target: Folder) -> None:
        with _gfile(target) as gfile:
            gfile.makedirs(target.location.rpartition("/")[0])
            gfile.rename(str(self / name), target.location, overwrite=True)

    def names(self) -> list[str]:
        with _gfile(self) as gfile:
            found = gfile.listdir(self.location) if gfile.isdir(self.location) else []
        return sorted(name.strip("/") for name in found)

    def size(self, name: str) -> int | None:
        with _gfile(self) as gfile:
            url = str(self / name)
            return gfile.stat(url).length if gfile.exists(url) and not gfile.isdir(url) else None

    def fetch(self, name: str) -> Path:
        return _download(str(self / name))

    def remove(self, name: str) -> None:
        with _gfile(self) as gfile:
            if gfile.exists(url := str(self / name)):
                (gfile.rmtree if gfile.isdir(url) else gfile.remove)(url)

    @contextlib.contextmanager
    def staged(self) -> Iterator[Path]:
        with atomic.scratch_folder(_copies()) as scratch:
            yield scratch
            with _gfile(self) as gfile:
                for name in atomic.names_in(scratch):
                    url = str(self / name)
                    gfile.makedirs(url.rpartition("/")[0])
                    gfile.copy(str(scratch / name), url, overwrite=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """A bucket has no locks, so the holder keeps writing the time."""
        patience, released = 3 * HEARTBEAT_SECONDS, threading.Event()
        if self.size(LOCK) and time.time() - self.read_json(LOCK)["time"] < patience:
            raise self._taken(f" A run that was killed lets go within {patience:.0f} seconds.")

        def beat() -> None:
            while not released.wait(HEARTBEAT_SECONDS):
                with contextlib.suppress(InputError):
                    self.write_json(LOCK, {"time": time.time()})

        self.write_json(LOCK, {"time": time.time()})
        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            self._clear_leftovers()
            yield
        finally:
            released.set()
            heart.join()
            self.remove(LOCK)


def each(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Several at once, since a bucket takes long over each request."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, items))


@contextlib.contextmanager
def borrowed(location: str) -> Iterator[Path]:
    """A file on this machine. The copy of a URL's is removed afterwards."""
    if not is_url(location):
        yield Path(location)
        return
    with atomic.scratch_folder(_copies()) as scratch:
        with _gfile(location) as gfile:
            gfile.copy(location, str(scratch / "copy"))
        yield scratch / "copy"


def urls_in(pattern: str) -> list[str]:
    """The files that it names, and those in the folders that it names, ordered as on a disk."""
    found = []
    with _gfile(pattern) as gfile:
        for url in (match.rstrip("/") for match in matches(pattern.rstrip("/"))):
            if not gfile.isdir(url):
                found.append(url)
                continue
            inside = (
                Path(folder.removeprefix(url).lstrip("/"), name)
                for folder, _, names in gfile.walk(url)
                for name in names
            )
            found += [f"{url}/{own.as_posix()}" for own in sorted(filter(paths.is_visible, inside))]
    return found


def is_folder(location: str) -> bool:
    if not is_url(location):
        return Path(location).expanduser().is_dir()
    with _gfile(location) as gfile:
        return gfile.isdir(location)


def matches(pattern: str) -> list[str]:
    """The files that one path, URL or glob names, where they are."""
    if not is_url(pattern):
        return list(map(str, paths.find(pattern)))
    with _gfile(pattern) as gfile:
        found = sorted(gfile.glob(pattern))
    require(found, f"{pattern}: no such file. Check the path.")
    return found


@functools.cache
def _drained(pipe: str | BinaryIO, identity: object = None) -> Path:
    """A pipe gives its content only once."""
    with (
        open(pipe, "rb") if isinstance(pipe, str) else contextlib.nullcontext(pipe) as stream,
        tempfile.NamedTemporaryFile(dir=_copies(), delete=False) as copy,
    ):
        shutil.copyfileobj(stream, copy)
    return Path(copy.name)


def input_files(patterns: str, encoding: str | None = None) -> list[InputFile]:
    """Readers go through a file more than once, so what is in a pipe or behind a URL is copied."""

    def opened(name: str) -> InputFile:
        if name in (paths.STANDARD_INPUT, "/dev/stdin"):
            return InputFile(_drained(sys.stdin.buffer), encoding, "standard input")
        if is_url(name):
            return InputFile(_download(name), encoding, name)
        if Path(name).is_file() or Path(name).is_dir():
            return InputFile(Path(name), encoding)
        require(Path(name).is_fifo(), f"{name}: is neither a file nor a pipe.")
        return InputFile(_drained(name, os.stat(name).st_ino), encoding, name)

    return [opened(name) for pattern in paths.split_patterns(patterns) for name in matches(pattern)]


def local_folder(location: Location) -> Path:
    """The folder itself, or a copy of the files at its top and in modules such as 1_Pooling."""
    if not is_url(location):
        return Path(location).expanduser()
    folder = Folder.at(location)
    names = folder.names()
    modules = [name for name in names if re.fullmatch(r"\d+_\w+", name)]
    names += [f"{module}/{name}" for module in modules for name in (folder / module).names()]
    copies = [folder.fetch(name) for name in names if folder.size(name) is not None]
    require(copies, f"{location}: no such folder, or it is empty.")
    return copies[0].parent
