"""The numbered versions in an export's folder."""

import errno
from pathlib import Path

from keras_bert_zoo.files import urls
from keras_bert_zoo.files.storage import Folder


def version_numbers(folder: Path) -> dict[int, Path]:
    return {int(path.name): path for path in folder.iterdir() if path.name.isdecimal()}


def find_version(path: Path) -> Path | None:
    """The path if it is a version; else its newest version, which is what the server would load."""
    versions = sorted(version_numbers(path).items(), reverse=True) if path.is_dir() else []
    candidates = [path, *(version for _, version in versions)]
    return next((folder for folder in candidates if (folder / "saved_model.pb").exists()), None)


def _version_at(url: str) -> Folder | None:
    """As `find_version`, behind a URL such as gs://bucket/reviews."""
    folder = Folder.at(url)
    numbers = sorted(filter(str.isdecimal, folder.names()), key=int, reverse=True)
    candidates = (folder, *(folder / number for number in numbers))
    return next((version for version in candidates if version.size("saved_model.pb")), None)


def is_exported(source: str) -> bool:
    """Whether it names an export: on this machine, in a bucket or in a server."""
    if urls.is_url(source):
        return urls.is_http(source) or bool(_version_at(source))
    return bool(find_version(Path(source).expanduser()))


def pinned(source: str) -> str:
    """The newest version of an export in a bucket or on this machine."""
    if urls.is_url(source):
        return str(_version_at(source))
    return str(find_version(Path(source).expanduser().absolute()))


def on_this_machine(source: str) -> Path:
    """An export's folder, or a copy of its newest version."""
    if not urls.is_url(source):
        return Path(source).expanduser()
    copies = urls.each(urls.download, urls.urls_in(pinned(source)))
    return next(path.parent for path in copies if path.name == "saved_model.pb")


def publish(scratch: Path, folder: Path) -> Path:
    """The server picks up any folder with an integer name at once, so it appears by a rename."""
    while True:
        version = folder / str(max(version_numbers(folder), default=0) + 1)
        try:
            return scratch.rename(version)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):  # another export was quicker
                raise
