"""Reads an export's folder: its numbered versions, and the files beside each SavedModel."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

from keras_bert_zoo.files import text_file, urls
from keras_bert_zoo.files.storage import Folder

EXTRAS = "assets.extra"
DESCRIPTION = f"{EXTRAS}/keras_bert_zoo.json"
SAMPLE_REQUEST = f"{EXTRAS}/request.json"


def version_numbers(folder: Path) -> dict[int, Path]:
    return {int(path.name): path for path in folder.iterdir() if path.name.isdecimal()}


def find_version(path: Path) -> Path | None:
    """Returns the path if it is a version, or else its newest version, as TF-Serving would load."""
    versions = sorted(version_numbers(path).items(), reverse=True) if path.is_dir() else []
    candidates = [path, *(version for _, version in versions)]
    return next((folder for folder in candidates if (folder / "saved_model.pb").exists()), None)


def _version_at(url: str) -> Folder | None:
    """Does what `find_version` does, behind a URL such as gs://bucket/reviews."""
    folder = Folder.at(url)
    numbers = sorted(filter(str.isdecimal, folder.names()), key=int, reverse=True)
    candidates = (folder, *(folder / number for number in numbers))
    return next((version for version in candidates if version.size("saved_model.pb")), None)


def is_exported(source: str) -> bool:
    """Whether it names an export: on this machine, in a bucket or in a server."""
    if urls.is_url(source):
        return urls.is_http(source) or bool(_version_at(source))
    return bool(find_version(Path(source).expanduser()))


def newest_version(source: str) -> str:
    """Returns the location of an export's newest version, in a bucket or on this machine."""
    if urls.is_url(source):
        return str(_version_at(source))
    return str(find_version(Path(source).expanduser().absolute()))


def is_int8(source: str) -> bool:
    """Whether it names an int8 export, on this machine or in a bucket."""
    if urls.is_http(source) or not is_exported(source):
        return False
    return Folder.at(newest_version(source)).peek_json(DESCRIPTION).get("precision") == "int8"


def on_this_machine(source: str) -> Path:
    """Returns a local export's folder, or downloads the newest version of one in a bucket."""
    return urls.download_folder(newest_version(source) if urls.is_url(source) else source)


def sample_instance(version: Path) -> dict[str, Any]:
    """Returns one row that `serving_default` accepts."""
    return text_file.read_json_object(version / SAMPLE_REQUEST)["instances"][0]


def fit_for_urls(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name)


def curl_line(url: str, instance: Any, signature: str | None = None) -> str:
    """Returns the shell command that sends one row to a `:predict` URL."""
    body = ({"signature_name": signature} if signature else {}) | {"instances": [instance]}
    return shlex.join(["curl", url, "-d", json.dumps(body, ensure_ascii=False)])
