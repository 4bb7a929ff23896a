"""What a run folder says of the user's paths. It gets shared, so by default none is absolute."""

from collections.abc import Iterable
from typing import Any

from keras_bert_zoo.files import flagfiles, portable


def flagfile(options: Any, command: str) -> str:
    """The text of run.flags."""
    flags = options.as_flags(command)
    if not options.keep_absolute_paths:
        declared = (
            (declaration.flag or name, declaration) for _, name, declaration in options.walk()
        )
        paths = {flag for flag, declaration in declared if declaration.reads} | {
            "output_dir",
            "data_dir",
            "add_tokens",
        }
        for flag in paths & flags.keys():
            flags[flag] = portable.for_flagfile(str(flags[flag]), options.output_dir)
    return flagfiles.render(flags)


def shown(options: Any, path: object) -> str:
    """In the model card."""
    return str(path) if options.keep_absolute_paths else portable.for_reading(str(path))


def shown_apart(options: Any, paths: Iterable[str]) -> list[str]:
    """Where two would look the same, the later gets its number."""
    names: list[str] = []
    for number, path in enumerate(paths, 1):
        name = shown(options, path)
        names.append(f"{name} ({number})" if name in names else name)
    return names
