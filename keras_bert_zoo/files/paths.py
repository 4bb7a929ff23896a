"""Finds the files that a flag names."""

import glob
import hashlib
from pathlib import Path

from keras_bert_zoo.errors import require

STANDARD_INPUT = "-"


def split_patterns(patterns: str) -> list[str]:
    return [patterns] if Path(patterns).exists() else patterns.split(",")


def find(patterns: str) -> list[Path]:
    """Returns the files, folders or pipes that comma-separated paths or globs name."""
    paths = []
    for pattern in split_patterns(patterns):
        path = Path(pattern).expanduser()
        is_there = pattern and (path.exists() or pattern == STANDARD_INPUT)
        matches = [path] if is_there else _matches(str(path) if pattern else "")
        require(matches, f"{pattern}: no such file. Check the path.")
        paths += matches
    return paths


def _matches(pattern: str) -> list[Path]:
    """`**` reaches any depth. It also matches the folders on the way, which would count twice."""
    matches = sorted(map(Path, glob.glob(pattern, recursive=True)))
    return [path for path in matches if not ("**" in pattern and path.is_dir())]


def visible_files(folder: Path) -> list[Path]:
    """Lists files at any depth, without those that a system or an editor leaves behind."""
    inside = sorted(folder.rglob("*"))
    return [path for path in inside if path.is_file() and is_visible(path.relative_to(folder))]


def is_visible(name: Path) -> bool:
    is_hidden = any(part.startswith((".", "__MACOSX")) for part in name.parts)
    return not is_hidden and name.name.lower() not in ("thumbs.db", "desktop.ini")


def digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
