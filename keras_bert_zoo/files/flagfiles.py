"""Files with a flag on each line. absl's own reader keeps no line numbers, and has no quoting."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import absl.flags

from keras_bert_zoo.errors import require
from keras_bert_zoo.files import portable
from keras_bert_zoo.files.text_file import InputFile

FLAG = "--flagfile="


def _needs_quotes(value: str) -> bool:
    """Whether a line would lose some of it, or take it for a quoted one."""
    is_broken = any(c in "\r\n" or "\ud800" <= c <= "\udfff" for c in value)
    return is_broken or value != value.strip() or _unquoted(value) != value


def _unquoted(written: str) -> str:
    """Quotes around a value that needs none belong to it."""
    with contextlib.suppress(ValueError):
        if written.startswith('"') and _needs_quotes(value := json.loads(written)):
            return value
    return written


def render(values: Mapping[str, Any]) -> str:
    def line(name: str, value: Any) -> str:
        if isinstance(value, tuple):
            value = absl.flags.CsvListSerializer(",").serialize(list(value))
        if isinstance(value, bool):
            return f"--{'' if value else 'no'}{name}\n"
        return f"--{name}={json.dumps(str(value)) if _needs_quotes(str(value)) else value}\n"

    return "".join(map(line, values, values.values()))


def expanded(
    arguments: Sequence[str], where: str = "", inside: tuple[Path, ...] = ()
) -> Iterator[tuple[str, str]]:
    """Yields each argument with its origin.

    After a `--flagfile=` come the arguments in that file.
    """
    remaining = iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.partition("=")
        if name.lstrip("-") != "flagfile" or not name.startswith("-"):
            yield where, argument
            continue
        path = Path(value if has_value else next(remaining, "")).expanduser()
        require(path.is_file(), f"{path}: no such flagfile. Check the path.")
        require(path.resolve() not in inside, f"{path}: the flagfile includes itself.")
        yield where, f"{FLAG}{path}"
        for number, line in enumerate(InputFile(path).lines(), 1):
            name, has_value, value = line.lstrip().rstrip("\n").partition("=")
            if name.strip() and not name.startswith(("#", "//")):
                # A separator may be nothing but a blank.
                value = value if name.endswith("separator") and value.isspace() else value.rstrip()
                flag = name.rstrip() + has_value + portable.from_flagfile(_unquoted(value), path)
                yield from expanded([flag], f"{path}:{number}: ", (*inside, path.resolve()))
