"""From the command line, flagfiles and recipes to a run's options."""

import io
import os
import stat
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import flags as absl_flags
from absl.flags import FlagValues

from keras_bert_zoo.cli import flags as table
from keras_bert_zoo.errors import InputError, listing, require, suggestion
from keras_bert_zoo.files import flagfiles, paths
from keras_bert_zoo.runs.leave import Leave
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
_DATA_FILES = ("train_file", "eval_file", "input_file", "phase2_input_file", "predictions_file")
_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, and beside it in a checkout.
RECIPES = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def define(wanted: Mapping[str, table.Flag]) -> FlagValues:
    flags = FlagValues()
    for name, flag in wanted.items():
        flag.define(name, flag.default, flag.help, flag_values=flags, module_name=__name__)
    about = "A file of more flags, one on each line. Later flags win."
    absl_flags.DEFINE_multi_string("flagfile", [], about, flag_values=flags, module_name=__name__)
    return flags


def describe(flags: FlagValues) -> str:
    lines = []
    for name in flags:
        flag = flags[name]
        default = "" if flag.default in (None, False, []) else f" Default: {flag.default_unparsed}."
        text = str(flag.help).split(";\n    repeat")[0] + default
        lines += [
            f"  --{'[no]' if flag.boolean else ''}{name}",
            textwrap.fill(text, 96, initial_indent=" " * 6, subsequent_indent=" " * 6),
        ]
    return "\n".join(lines)


def _apply(flags: FlagValues, arguments: Sequence[tuple[str, str]]) -> None:
    try:
        named = [
            a.removeprefix(flagfiles.FLAG) for _, a in arguments if a.startswith(flagfiles.FLAG)
        ]
        others = (a for _, a in arguments if not a.startswith(flagfiles.FLAG))
        _, *stray = flags(["bert-zoo", *others])
        flags["flagfile"].value = named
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
    own = list(flagfiles.expanded(arguments))
    _apply(flags, own)
    if recipe := value(flags, "recipe"):  # read first, so that every other flag wins over it
        names = sorted(path.stem for path in RECIPES.glob("*.flags"))
        require(
            recipe in names,
            f'no recipe "{recipe}".{suggestion(recipe, names)} The recipes: {listing(names, 99)}.',
        )
        pairs = (pair for rivals in _RIVALS for pair in (rivals, rivals[::-1]))
        beaten = tuple(f"--{b}=" for a, b in pairs if a in flags and flags[a].present)
        lines = flagfiles.expanded([f"--flagfile={RECIPES / recipe}.flags"])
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


def encoding(flags: FlagValues) -> str | None:
    if flags.encoding:
        try:
            io.TextIOWrapper(io.BytesIO(), flags.encoding)
        except LookupError:
            raise InputError(
                f"--encoding={flags.encoding} is unknown. Give one such as utf-8, cp1252 or gbk."
            ) from None
        is_read = any(value(flags, name) for name in _DATA_FILES) or not value(flags, "dataset")
        require(is_read, "--encoding applies to your own files, and not to --dataset.")
    return flags.encoding


def leave(flags: FlagValues) -> Leave:
    models = [*(value(flags, "model") or ()), *given(flags, ["tokenizer"]).values()]
    inputs = list(given(flags, _DATA_FILES).values())
    return Leave(bool(value(flags, "overwrite_output_dir")), inputs, models, flags.flagfile)


def data_options(flags: FlagValues) -> DataOptions:
    files = {name: value(flags, name) for name in ("train_file", "eval_file", "input_file")}
    if "input_file" in flags and not (flags.input_file or value(flags, "dataset")):
        is_piped = stat.S_IFMT(os.fstat(0).st_mode) in (stat.S_IFIFO, stat.S_IFREG, stat.S_IFSOCK)
        require(is_piped, "give --input_file, or pipe the rows in. See --help.")
        files["input_file"] = paths.STANDARD_INPUT
    for patterns in filter(None, files.values()):
        if "://" not in patterns:
            paths.find(patterns)  # so that a wrong path need not wait for TensorFlow
    chosen = {n.removesuffix("_column"): value(flags, n) for n in table.COLUMNS if value(flags, n)}
    columns = Columns(
        chosen,
        names=tuple(flags.column_names or ()),
        label_separator=value(flags, "label_separator"),
        encoding=encoding(flags),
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
    leave_out = ("recipe", "dry_run", "overwrite_output_dir", "flagfile")
    kept = given(flags, (name for name in flags if name not in leave_out))
    kept |= {"model": kept["model"][-1]} if "model" in kept else {}
    joined = absl_flags.CsvListSerializer(",").serialize
    return flagfiles.render({n: joined(v) if isinstance(v, list) else v for n, v in kept.items()})
