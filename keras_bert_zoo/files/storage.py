"""Folders on this machine, or behind a URL.

Files are always written and parsed on this machine. A URL's are copied there and back, by
`tf.io.gfile`. `etils.epath` would do for both, but it knows only a few of the URL schemes.
"""

import abc
import contextlib
import json
import os
import re
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files import atomic, text_file, urls
from keras_bert_zoo.files.urls import Location

LOCK = ".lock"
HEARTBEAT_SECONDS = 20.0


class Folder(abc.ABC):
    """`str(folder / name)` is a path that TensorFlow can open."""

    def __init__(self, location: Location) -> None:
        self.location = os.fspath(location)

    @staticmethod
    def at(location: Location) -> "Folder":
        if urls.is_url(location):
            return _RemoteFolder(os.fspath(location).rstrip("/"))
        return _LocalFolder(Path(location).expanduser())

    def __str__(self) -> str:
        return self.location

    def __truediv__(self, name: str) -> "Folder":
        return type(self)(f"{self.location}/{name}")

    def read_json(self, name: str) -> dict[str, Any]:
        return text_file.read_json_object(self.fetch(name))

    def peek_json(self, name: str) -> dict[str, Any]:
        """Reads a JSON object, or returns an empty one if the file is missing or anything else."""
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
        root = self if urls.is_url(self.location) else Folder.at(Path(self.location).absolute())
        scratch = root / atomic.scratch_name()
        try:
            with atomic.errors_named(self.location, instead_of=str(scratch)):
                yield scratch
        finally:
            scratch.discard()

    @contextlib.contextmanager
    def delivered(self, name: str) -> Iterator[Path]:
        """Yields a file to write, which gets this name only once all of it is in the folder."""
        with self.hidden() as hidden:
            with hidden.staged() as scratch:
                yield scratch / name
            hidden.move(name, self / name)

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
        """Lists the folder, sorted. The list is empty if the folder does not exist."""

    @abc.abstractmethod
    def size(self, name: str) -> int | None:
        """Returns its size in bytes, or None if there is no such file."""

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


class _RemoteFolder(Folder):
    def move(self, name: str, target: Folder) -> None:
        with urls.reaching(target) as gfile:
            gfile.makedirs(target.location.rpartition("/")[0])
            gfile.rename(str(self / name), target.location, overwrite=True)

    def names(self) -> list[str]:
        with urls.reaching(self) as gfile:
            entries = gfile.listdir(self.location) if gfile.isdir(self.location) else []
        return sorted(name.strip("/") for name in entries)

    def size(self, name: str) -> int | None:
        with urls.reaching(self) as gfile:
            url = str(self / name)
            return gfile.stat(url).length if gfile.exists(url) and not gfile.isdir(url) else None

    def fetch(self, name: str) -> Path:
        return urls.download(str(self / name))

    def remove(self, name: str) -> None:
        with urls.reaching(self) as gfile:
            if gfile.exists(url := str(self / name)):
                (gfile.rmtree if gfile.isdir(url) else gfile.remove)(url)

    @contextlib.contextmanager
    def staged(self) -> Iterator[Path]:
        with atomic.scratch_folder(urls.copies()) as scratch:
            yield scratch
            with urls.reaching(self) as gfile:
                for name in atomic.names_in(scratch):
                    url = str(self / name)
                    gfile.makedirs(url.rpartition("/")[0])
                    gfile.copy(str(scratch / name), url, overwrite=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """A bucket has no locks, so the holder keeps writing the time."""
        patience, released = 3 * HEARTBEAT_SECONDS, threading.Event()
        if self.size(LOCK) and time.time() - self.read_json(LOCK)["time"] < patience:
            raise self._taken(f" The lock of a killed run expires within {patience:.0f} seconds.")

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


def local_folder(location: Location) -> Path:
    """The folder itself, or a copy of the files at its top and in modules such as 1_Pooling."""
    if not urls.is_url(location):
        return Path(location).expanduser()
    folder = Folder.at(location)
    names = folder.names()
    modules = [name for name in names if re.fullmatch(r"\d+_\w+", name)]
    names += [f"{module}/{name}" for module in modules for name in (folder / module).names()]
    copies = [folder.fetch(name) for name in names if folder.size(name) is not None]
    require(copies, f"{location}: no such folder, or it is empty.")
    return copies[0].parent
