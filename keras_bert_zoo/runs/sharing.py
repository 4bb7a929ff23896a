"""What a run folder says of the user's paths. It gets shared, so by default none is absolute."""

from collections.abc import Iterable
from typing import NamedTuple

from keras_bert_zoo.files import flagfiles, portable
from keras_bert_zoo.specs.commands import RunOptions

_OTHER_PATH_FLAGS = ("output_dir", "data_dir", "add_tokens")  # beside those that name an input


class Provenance(NamedTuple):
    """The command and the flags of a run, as its folder records them."""

    output_dir: str
    flagfile: str  # the text of run.flags
    keeps_absolute_paths: bool

    @classmethod
    def of(cls, options: RunOptions, command: str) -> "Provenance":
        flags = options.as_flags(command)
        if not options.keep_absolute_paths:
            inputs = {field.flag or name for _, name, field in options.walk() if field.reads}
            for flag in {*inputs, *_OTHER_PATH_FLAGS} & flags.keys():
                flags[flag] = portable.for_flagfile(str(flags[flag]), options.output_dir)
        return cls(options.output_dir, flagfiles.render(flags), options.keep_absolute_paths)

    @property
    def folder(self) -> str:
        return self.shown(self.output_dir)

    def shown(self, path: object) -> str:
        """A path as the model card and metrics.json show it."""
        return str(path) if self.keeps_absolute_paths else portable.for_reading(str(path))

    def shown_apart(self, paths: Iterable[str]) -> list[str]:
        """Returns the paths as shown, with a number on any that would repeat an earlier one."""
        names: list[str] = []
        for number, path in enumerate(paths, 1):
            name = self.shown(path)
            names.append(f"{name} ({number})" if name in names else name)
        return names
