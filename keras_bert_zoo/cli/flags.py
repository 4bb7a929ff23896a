"""A command's flags, from the fields of its options; and its options, from their values."""

import collections.abc
import dataclasses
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
from keras_bert_zoo.specs.options import Options
from keras_bert_zoo.specs.overrides import override_flags
from keras_bert_zoo.specs.runs import TrainingOptions
from keras_bert_zoo.specs.tasks import TASKS
from keras_bert_zoo.specs.training import Recipe

_DEFINERS: dict[Any, Any] = {
    "choice": absl_flags.DEFINE_enum,
    bool: absl_flags.DEFINE_boolean,
    int: absl_flags.DEFINE_integer,
    float: absl_flags.DEFINE_float,
    tuple: absl_flags.DEFINE_list,
    collections.abc.Sequence: absl_flags.DEFINE_multi_string,
}


class _Field(NamedTuple):
    name: str
    kind: Any  # without `| None`
    default: Any
    declared: Declaration
    section: str

    @property
    def flag(self) -> str:
        return self.declared.flag or self.name

    @property
    def is_group(self) -> bool:
        return isinstance(self.kind, type) and issubclass(self.kind, Declared)


def _section(cls: Any, name: str) -> str:
    """A command's own flag stands beside its namesake in a group, if it has one."""
    flag = declaration(cls, name).flag or name
    groups = (Recipe, TrainingOptions) if issubclass(cls, Options) else ()
    return next((group for group in groups if flag in field_names(group)), cls).section


def _fields(cls: type, defaults: Any = None) -> Iterator[_Field]:
    """Groups come last, so a flag that is declared twice follows the outer declaration."""
    hints, fields = typing.get_type_hints(cls), []
    for name in field_names(cls):
        is_union = isinstance(hints[name], types.UnionType)
        kind = typing.get_args(hints[name])[0] if is_union else hints[name]
        default = getattr(defaults or cls, name, None)
        fields.append(_Field(name, kind, default, declaration(cls, name), _section(cls, name)))
    return iter(sorted(fields, key=lambda field: field.is_group))


def _flag_fields(cls: type, command: str, defaults: Any = None) -> dict[str, _Field]:
    fields: dict[str, _Field] = {}
    for field in _fields(cls, defaults):
        if field.is_group:
            inner = _flag_fields(field.kind, command, field.default)
            fields |= {flag: nested for flag, nested in inner.items() if flag not in fields}
        elif field.declared.is_flag_of(command):
            fields[field.flag] = field
    return fields


def _override_fields(command: str) -> dict[str, _Field]:
    """Returns the flags that override a model's settings, and so have no default."""
    fields = {}
    for name, cls in override_flags(command).items() if hasattr(COMMANDS[command], "model") else ():
        field = next(field for field in _fields(cls) if field.name == name)
        tasks = {task: s.settings for task, s in TASKS.items() if name in field_names(s.settings)}
        by_task = ((task, getattr(settings, name)) for task, settings in tasks.items())
        others = [
            f"{value} for {task}" for task, value in by_task if value not in (field.default, None)
        ]
        always_stored = cls is EncoderConfig and field.kind is int  # a size, unlike a rate
        usual = "" if always_stored else listing([*filter(None, [field.default]), *others])
        is_said = not usual or "By default" in field.declared.help
        origin = "" if is_said else f" By default it is the model's own, or else {usual}."
        text = field.declared.help + origin
        fields[name] = field._replace(default=None, declared=field.declared._replace(help=text))
    return fields


def define(command: str) -> FlagValues:
    flags = FlagValues()
    fields = _flag_fields(COMMANDS[command], command) | _override_fields(command)
    for flag, field in fields.items():
        default, choices = field.default, field.declared.check and field.declared.check.choices
        default = [*map(str, default)] or None if isinstance(default, tuple) else default
        arguments: Any = (flag, str(default) if isinstance(default, Path) else default)
        where: Any = {
            "help": field.declared.help,
            "flag_values": flags,
            "module_name": field.section,
        }
        kind = "choice" if choices else typing.get_origin(field.kind) or field.kind
        where |= {"enum_values": choices} if choices else {}
        _DEFINERS.get(kind, absl_flags.DEFINE_string)(*arguments, **where)
    return flags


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
        raise InputError(
            f"--{field.flag} takes a number, or several separated by commas."
        ) from None


def _overriding(field: _Field, value: Any) -> Any:
    return _converted(field, value) if isinstance(value, list) else value


def options(command: str, flags: FlagValues) -> Any:
    values = {name: flags[name].value for name in flags if flags[name].value is not None}

    def build(cls: type, defaults: Any = None) -> Any:
        values_by_field = {}
        for field in _fields(cls, defaults):
            if field.is_group:
                values_by_field[field.name] = build(field.kind, field.default)
            elif field.declared.is_flag_of(command) and field.flag in values:
                values_by_field[field.name] = _converted(field, values[field.flag])
            elif field.name == "overrides":
                explicit = (
                    (n, override)
                    for n, override in _override_fields(command).items()
                    if n in values
                )
                values_by_field[field.name] = {
                    name: _overriding(override, values[name]) for name, override in explicit
                }
        return (
            dataclasses.replace(defaults, **values_by_field) if defaults else cls(**values_by_field)
        )

    return build(COMMANDS[command])
