"""A command's flags, from the fields of its options; and its options, from their values."""

import collections.abc
import dataclasses
import textwrap
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags as absl_flags
from absl.flags import FlagValues

from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.files import paths
from keras_bert_zoo.specs.commands import COMMANDS
from keras_bert_zoo.specs.declaring import Declaration, Declared, declaration, field_names
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.labels import Label, typed_labels
from keras_bert_zoo.specs.options import override_flags
from keras_bert_zoo.specs.tasks import TASKS

_DEFINERS: dict[Any, Any] = {
    "choice": absl_flags.DEFINE_enum,
    bool: absl_flags.DEFINE_boolean,
    int: absl_flags.DEFINE_integer,
    float: absl_flags.DEFINE_float,
    tuple: absl_flags.DEFINE_list,
    collections.abc.Sequence: absl_flags.DEFINE_multi_string,
}
_SHOWN_FIRST = ("task", "model", "train_file", "input_file", "eval_file", "output_dir")


class _Field(NamedTuple):
    name: str
    kind: Any  # without `| None`
    default: Any
    declared: Declaration

    @property
    def flag(self) -> str:
        return self.declared.flag or self.name

    @property
    def is_group(self) -> bool:
        return isinstance(self.kind, type) and issubclass(self.kind, Declared)


def _fields(cls: type, defaults: Any = None) -> Iterator[_Field]:
    """Groups come last, so a flag that is declared twice follows the outer declaration."""
    hints, found = typing.get_type_hints(cls), []
    for name in field_names(cls):
        is_union = isinstance(hints[name], types.UnionType)
        kind = typing.get_args(hints[name])[0] if is_union else hints[name]
        default = getattr(defaults or cls, name, None)
        found.append(_Field(name, kind, default, declaration(cls, name)))
    return iter(sorted(found, key=lambda field: field.is_group))


def _flag_fields(cls: type, command: str, defaults: Any = None) -> dict[str, _Field]:
    found: dict[str, _Field] = {}
    for field in _fields(cls, defaults):
        if field.is_group:
            inner = _flag_fields(field.kind, command, field.default)
            found |= {flag: own for flag, own in inner.items() if flag not in found}
        elif field.declared.is_flag_of(command):
            found[field.flag] = field
    return found


def _override_fields(command: str) -> dict[str, _Field]:
    """They have no default, since the model has its own value."""
    found = {}
    for name, cls in override_flags(command).items() if hasattr(COMMANDS[command], "model") else ():
        field = next(field for field in _fields(cls) if field.name == name)
        by_task = ((task, getattr(s.settings, name, field.default)) for task, s in TASKS.items())
        others = [
            f"{value} for {task}" for task, value in by_task if value not in (field.default, None)
        ]
        always_stored = cls is EncoderConfig and field.kind is int  # a size, unlike a rate
        usual = "" if always_stored else listing([*filter(None, [field.default]), *others])
        text = field.declared.help + f" By default the model's own, else {usual}." * bool(usual)
        found[name] = field._replace(default=None, declared=field.declared._replace(help=text))
    return found


def define(command: str) -> FlagValues:
    flags = FlagValues()
    fields = _flag_fields(COMMANDS[command], command) | _override_fields(command)
    for flag, field in fields.items():
        default, choices = field.default, field.declared.check and field.declared.check.choices
        default = [*map(str, default)] or None if isinstance(default, tuple) else default
        arguments: Any = (flag, str(default) if isinstance(default, Path) else default)
        where: Any = {"help": field.declared.help, "flag_values": flags, "module_name": __name__}
        kind = "choice" if choices else typing.get_origin(field.kind) or field.kind
        where |= {"enum_values": choices} if choices else {}
        _DEFINERS.get(kind, absl_flags.DEFINE_string)(*arguments, **where)
    return flags


def describe(flags: FlagValues) -> str:
    lines = []
    for name in sorted(flags, key=lambda n: (n not in _SHOWN_FIRST, n == "flagfile")):
        flag = flags[name]
        shown = ",".join(flag.default) if isinstance(flag.default, list) else flag.default
        text = str(flag.help).split(";\n    repeat")[0] + f" Default: {shown}." * bool(shown)
        lines += [
            f"  --{'[no]' if flag.boolean else ''}{name}",
            textwrap.fill(text, 96, initial_indent=" " * 6, subsequent_indent=" " * 6),
        ]
    return "\n".join(lines)


def _converted(field: _Field, value: Any) -> Any:
    if field.kind is Path:
        require("://" not in value, f"--{field.flag} must be on this machine here.")
        return Path(value).expanduser() if value else None
    if field.declared.reads == "data" and value and "://" not in value:
        paths.find(value)  # so that a wrong path need not wait for TensorFlow
    if not isinstance(value, list):
        return value
    require(value or field.default == (), f"give --{field.flag}. See --help.")
    item_kinds = typing.get_args(field.kind)
    if item_kinds[:1] == (Label,):
        return typed_labels(value)
    try:  # a single number whose flag is swept takes the first
        return tuple(map(item_kinds[0], value)) if item_kinds else field.kind(value[0])
    except ValueError:
        raise InputError(f"--{field.flag} takes a number, or several joined by commas.") from None


def _overriding(field: _Field, value: Any) -> Any:
    return _converted(field, value) if isinstance(value, list) else value


def options(command: str, flags: FlagValues) -> Any:
    values = {name: flags[name].value for name in flags if flags[name].value is not None}

    def build(cls: type, defaults: Any = None) -> Any:
        given = {}
        for field in _fields(cls, defaults):
            if field.is_group:
                given[field.name] = build(field.kind, field.default)
            elif field.declared.is_flag_of(command) and field.flag in values:
                given[field.name] = _converted(field, values[field.flag])
            elif field.name == "overrides":
                asked = ((n, own) for n, own in _override_fields(command).items() if n in values)
                given[field.name] = {name: _overriding(own, values[name]) for name, own in asked}
        return dataclasses.replace(defaults, **given) if defaults else cls(**given)

    return build(COMMANDS[command])
