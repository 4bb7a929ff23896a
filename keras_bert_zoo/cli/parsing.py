"""From the command line, flagfiles and recipes to a run's options."""

import os
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import flags as absl_flags
from absl.flags import FlagValues

from keras_bert_zoo.cli import flags as table
from keras_bert_zoo.errors import InputError, listing, require, suggestion
from keras_bert_zoo.files import plain
from keras_bert_zoo.runs.options import DataOptions, ModelOptions, RunningOptions
from keras_bert_zoo.settings import Columns, Execution, field_names

Number = TypeVar("Number", int, float)
_TPU_STEPS_PER_CALL = 100
# Flags that say the same thing in two ways. A recipe's gives way to the user's.
_RIVALS = [
    ("model", "architecture"),
    ("num_train_steps", "num_train_epochs"),
    ("num_warmup_steps", "warmup_proportion"),
]
_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def define(wanted: Mapping[str, table.Flag]) -> FlagValues:
    flags = FlagValues()
    for name, flag in wanted.items():
        flag.define(name, flag.default, flag.help, flag_values=flags, module_name=__name__)
    return flags


def describe(flags: FlagValues) -> str:
    lines = []
    for name in flags:
        flag = flags[name]
        default = "" if flag.default in (None, False) else f" Default: {flag.default_unparsed}."
        text = str(flag.help).split(";\n    repeat")[0] + default
        lines += [
            f"  --{'[no]' if flag.boolean else ''}{name}",
            textwrap.fill(text, 96, initial_indent=" " * 6, subsequent_indent=" " * 6),
        ]
    return "\n".join(
        [*lines, "  --flagfile", "      A file of more flags, one on each line. Later flags win."]
    )


def _expanded(
    arguments: Sequence[str], where: str, inside: tuple[Path, ...] = ()
) -> Iterator[tuple[str, str]]:
    """Each argument with its origin. absl's own flagfile reader keeps no line numbers."""
    remaining = iter(arguments)
    for argument in remaining:
        name, has_value, value = argument.partition("=")
        if name.lstrip("-") != "flagfile" or not name.startswith("-"):
            yield where, argument
            continue
        path = Path(value if has_value else next(remaining, "")).expanduser()
        require(path.is_file(), f"{path}: no such flagfile. Check the path.")
        require(path.resolve() not in inside, f"{path}: the flagfile includes itself.")
        for number, line in enumerate(map(str.strip, plain.read_lines(path)), 1):
            if line and not line.startswith(("#", "//")):
                yield from _expanded([line], f"{path}:{number}: ", (*inside, path.resolve()))


def _apply(flags: FlagValues, arguments: Sequence[tuple[str, str]]) -> None:
    try:
        _, *stray = flags(["bert-zoo", *(argument for _, argument in arguments)])
    except absl_flags.UnrecognizedFlagError as error:
        where = next((w for w, a in arguments if a.lstrip("-").startswith(error.flagname)), "")
        near = suggestion(f"--{error.flagname}", (f"--{name}" for name in flags))
        raise InputError(f"{where}no flag --{error.flagname}.{near or ' See --help.'}") from None
    except absl_flags.Error as error:
        raise InputError(f"{error}.") from None
    require(
        not stray, f"{listing(stray)}: not a flag. Write --name=value, and put a glob in quotes."
    )


def parse(flags: FlagValues, arguments: Sequence[str]) -> None:
    own = list(_expanded(arguments, ""))
    _apply(flags, own)
    if recipe := value(flags, "recipe"):  # read first, so that every other flag wins over it
        names = sorted(path.stem for path in RECIPES.glob("*.flags"))
        require(
            recipe in names,
            f'no recipe "{recipe}".{suggestion(recipe, names)} The recipes: {listing(names, 99)}.',
        )
        pairs = (pair for rivals in _RIVALS for pair in (rivals, rivals[::-1]))
        beaten = tuple(f"--{b}=" for a, b in pairs if a in flags and flags[a].present)
        lines = _expanded([f"--flagfile={RECIPES / recipe}.flags"], "")
        flags.unparse_flags()
        _apply(flags, [*(line for line in lines if not line[1].startswith(beaten)), *own])


def value(flags: FlagValues, name: str) -> Any:
    """None for a flag that was not given, or that the command does not have."""
    return flags[name].value if name in flags else None


def given(flags: FlagValues, names: Iterable[str]) -> dict[str, Any]:
    """Those of the flags that have a value."""
    return {name: value(flags, name) for name in names if value(flags, name) is not None}


def required(flags: FlagValues, name: str) -> Any:
    require(value(flags, name), f"give --{name}. See --help.")
    return value(flags, name)


def path(flags: FlagValues, name: str) -> Path | None:
    return required_path(flags, name) if value(flags, name) else None


def required_path(flags: FlagValues, name: str) -> Path:
    require("://" not in required(flags, name), f"--{name} must be on this machine here.")
    return Path(value(flags, name)).expanduser()


def numbers(flags: FlagValues, name: str, kind: Callable[[str], Number]) -> list[Number]:
    try:
        return [kind(item) for item in required(flags, name)]
    except ValueError:
        raise InputError(f"--{name} takes a number, or several joined by commas.") from None


def model_options(flags: FlagValues, ensemble: bool = False) -> ModelOptions:
    """Where there can be no ensemble, the last --model wins, as with any other flag."""
    overrides = given(flags, table.OVERRIDES)
    sources = (flags.model or []) if ensemble else required(flags, "model")[-1:]
    return ModelOptions(sources, value(flags, "task"), flags.revision, overrides)


def data_options(flags: FlagValues) -> DataOptions:
    files = {name: value(flags, name) for name in ("train_file", "eval_file", "input_file")}
    for patterns in filter(None, files.values()):
        if "://" not in patterns and not any(
            map(os.path.isdir, patterns.split(","))
        ):  # as of records
            plain.find_files(patterns)  # so that a wrong path need not wait for TensorFlow
    chosen = {n.removesuffix("_column"): value(flags, n) for n in table.COLUMNS if value(flags, n)}
    columns = Columns(
        chosen,
        names=tuple(flags.column_names or ()),
        label_separator=value(flags, "label_separator"),
    )
    return DataOptions(
        **files, dataset=value(flags, "dataset"), data_dir=path(flags, "data_dir"), columns=columns
    )


def running_options(flags: FlagValues) -> RunningOptions:
    steps = flags.steps_per_execution or (_TPU_STEPS_PER_CALL if flags.tpu else 1)
    execution = Execution(flags.gradient_accumulation_steps, steps, flags.recompute_activations)
    own = given(flags, field_names(RunningOptions))
    return RunningOptions(execution=execution, **own)


def as_flagfile(flags: FlagValues) -> str:
    """Defaults are written too, so that the file repeats the run even if they change."""
    leave_out = ("recipe", "dry_run", "overwrite_output_dir")
    kept = [
        flags[name] for name in flags if name not in leave_out and flags[name].value is not None
    ]
    return "".join(f"{flag.serialize().splitlines()[-1]}\n" for flag in kept)
