"""The numbered versions in an export's folder."""

import errno
from pathlib import Path

from keras_bert_zoo.files import urls


def version_numbers(folder: Path) -> dict[int, Path]:
    return {int(path.name): path for path in folder.iterdir() if path.name.isdecimal()}


def find_version(path: Path) -> Path | None:
    """The path if it is a version; else its newest version, which is what the server would load."""
    versions = sorted(version_numbers(path).items(), reverse=True) if path.is_dir() else []
    candidates = [path, *(version for _, version in versions)]
    return next((folder for folder in candidates if (folder / "saved_model.pb").exists()), None)


def is_exported(source: str) -> bool:
    """Whether it names an export, on this machine or in a server."""
    return urls.is_http(source) or bool(find_version(Path(source).expanduser()))


def publish(scratch: Path, folder: Path) -> Path:
    """The server picks up any folder with an integer name at once, so it appears by a rename."""
    while True:
        version = folder / str(max(version_numbers(folder), default=0) + 1)
        try:
            return scratch.rename(version)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):  # another export was quicker
                raise
