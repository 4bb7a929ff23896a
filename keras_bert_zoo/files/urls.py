"""Locations that may be URLs such as `gs://bucket/run`, which `tf.io.gfile` reaches."""

import atexit
import contextlib
import functools
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files import atomic, paths

Location = str | os.PathLike[str]
_REQUESTS_AT_ONCE = 16


def is_url(location: Location) -> bool:
    return "://" in os.fspath(location)


def is_http(location: Location) -> bool:
    return os.fspath(location).startswith(("http://", "https://"))


@contextlib.contextmanager
def reaching(url: object) -> Iterator[Any]:
    import tensorflow as tf  # slow to import, and a local path does not need it

    try:
        yield tf.io.gfile
    except tf.errors.UnimplementedError:
        raise InputError(
            f"{url}: TensorFlow cannot open a URL of this scheme. Give a path, file:// or gs://. "
            "For another store, mount it or copy the files."
        ) from None
    except tf.errors.OpError as error:
        raise InputError(f"{url}: {error.message.splitlines()[0]:.300}") from None


@functools.cache
def copies() -> Path:
    """A folder on this machine that goes with the process."""
    folder = tempfile.mkdtemp(prefix="bert-zoo-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _place_of_copy(url: str) -> Path:
    return copies().joinpath(*(part for part in url.replace(":", "").split("/") if part != ".."))


def download(url: str) -> Path:
    path = _place_of_copy(url)
    path.parent.mkdir(parents=True, exist_ok=True)
    with reaching(url) as gfile:
        gfile.copy(url, str(path), overwrite=True)
    return path


def download_folder(location: str) -> Path:
    """Returns a copy of the folder with all its files, or the folder itself if it is local."""
    if not is_url(location):
        return Path(location).expanduser()
    each(download, urls_in(location))
    return _place_of_copy(location)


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
    with atomic.scratch_folder(copies()) as scratch:
        with reaching(location) as gfile:
            gfile.copy(location, str(scratch / "copy"))
        yield scratch / "copy"


class _RemoteBytes(io.RawIOBase):
    def __init__(self, url: str) -> None:
        self._url, self._position = url, 0
        with reaching(url) as gfile:
            self._file, self._size = gfile.GFile(url, "rb"), gfile.stat(url).length

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        with reaching(self._url):
            self._file.seek(self._position)
            content = self._file.read(len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def opened(location: str) -> io.BufferedReader:
    """Opens it for reading bytes. Of a URL's file, only those that are read are fetched."""
    return (
        io.BufferedReader(_RemoteBytes(location), 2**20)
        if is_url(location)
        else open(location, "rb")
    )


def urls_in(pattern: str) -> list[str]:
    """The files that it names, and those in the folders that it names, ordered as on a disk."""
    urls = []
    with reaching(pattern) as gfile:
        for url in (match.rstrip("/") for match in matches(pattern.rstrip("/"))):
            if not gfile.isdir(url):
                urls.append(url)
                continue
            inside = (
                Path(folder.removeprefix(url).lstrip("/"), name)
                for folder, _, names in gfile.walk(url)
                for name in names
            )
            urls += [
                f"{url}/{name.as_posix()}" for name in sorted(filter(paths.is_visible, inside))
            ]
    return urls


def is_folder(location: str) -> bool:
    if not is_url(location):
        return Path(location).expanduser().is_dir()
    with reaching(location) as gfile:
        return gfile.isdir(location)


def matches(pattern: str) -> list[str]:
    """The files that one path, URL or glob names, where they are."""
    if not is_url(pattern):
        return list(map(str, paths.find(pattern)))
    with reaching(pattern) as gfile:
        urls = sorted(gfile.glob(pattern))
    require(urls, f"{pattern}: no such file. Check the path.")
    return urls
