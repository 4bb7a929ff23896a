"""Paths as a shared folder may show them. An absolute one tells of the user and the machine."""

import os
from pathlib import Path

from keras_bert_zoo.files import paths, urls

HERE = "$HERE"  # in a flagfile, its own folder
ELSEWHERE = "..."  # in place of a folder that is left out


def for_flagfile(patterns: str, folder: str) -> str:
    """Makes each absolute path relative to the working folder or `folder`, or else a bare name."""

    def relative(pattern: str) -> str:
        if not os.path.isabs(pattern):
            return pattern
        if inner := _within_working_folder(pattern):
            return inner
        here = os.path.abspath(os.path.expanduser(folder))
        # A way over the root would spell out the whole path again.
        if urls.is_url(folder) or os.path.commonpath([pattern, here]) == os.sep:
            return f"{ELSEWHERE}/{Path(pattern).name}"
        return f"{HERE}/{os.path.relpath(pattern, here)}".removesuffix("/.")

    return ",".join(map(relative, paths.split_patterns(patterns)))


def from_flagfile(value: str, flagfile: Path) -> str:
    def absolute(part: str) -> str:
        if part != HERE and not part.startswith(f"{HERE}/"):
            return part
        return os.path.abspath(f"{flagfile.parent}{part.removeprefix(HERE)}")

    return ",".join(map(absolute, value.split(",")))


def for_reading(patterns: str) -> str:
    """Makes each absolute path relative to the working folder, or else a bare name."""

    def shown(pattern: str) -> str:
        if not os.path.isabs(pattern):
            return pattern
        return _within_working_folder(pattern) or Path(pattern).name

    return ",".join(map(shown, paths.split_patterns(patterns)))


def _within_working_folder(pattern: str) -> str | None:
    working, path = Path.cwd(), Path(os.path.normpath(pattern))
    is_within = working != working.parent and path.is_relative_to(working)
    return str(path.relative_to(working)) if is_within else None
