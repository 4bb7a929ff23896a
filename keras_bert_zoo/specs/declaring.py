"""A setting is declared once, as a field. Its check, its flag and its help follow from that."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from keras_bert_zoo.errors import require
from keras_bert_zoo.specs.checks import Check


class Declaration(NamedTuple):
    help: str = ""  # without it, there is no flag
    check: Check | None = None
    commands: Collection[str] | None = None  # that have the flag; else all that have the class
    shapes_head: bool = False  # whether a trained head fits only while it stays as it is
    identifies: bool = True  # whether it changes a run's result
    reads: str = ""  # "data" or "model", if it names something that must not be written over
    flag: str = ""  # if that is not the field's name
    once: bool = False  # whether it is about this call, and so is left out of run.flags
    is_later: bool = False  # than one of the first settings, whose name it has
    needs: tuple[str, Any] | None = None  # another setting's value, without which it does nothing

    def is_flag_of(self, command: str) -> bool:
        return bool(self.help) and (self.commands is None or command in self.commands)


Repeated = Sequence[str]  # the type of a flag that may be given several times


def setting(default: Any, *arguments: Any, **options: Any) -> Any:
    """A dataclass field. The other arguments are those of `Declaration`."""
    return dataclasses.field(default=default, metadata={"is": Declaration(*arguments, **options)})


def like(cls: type, name: str, default: Any = None, **changes: Any) -> Any:
    """Another class's setting, with a default of its own."""
    return setting(default, *declaration(cls, name)._replace(**changes))


def declaration(cls: type, name: str) -> Declaration:
    """A subclass that only changes the default keeps its parent's."""
    fields = (getattr(base, "__dataclass_fields__", {}).get(name) for base in cls.__mro__)
    return next((f.metadata["is"] for f in fields if f and f.metadata), Declaration())


def field_names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


@dataclass(frozen=True)
class Declared:
    """Checks each field that is not None."""

    section: ClassVar[str] = "General"  # the heading of its flags in the help

    def __post_init__(self) -> None:
        for name in field_names(self):
            check, value = declaration(type(self), name).check, getattr(self, name)
            if check and not (value is None and getattr(type(self), name) is None):
                require(check.holds(value), f"{name} must be {check.wording}, not {value!r}.")

    def walk(self) -> Iterator[tuple["Declared", str, Declaration]]:
        """Yields each setting with its owner: this object's, and then its groups'."""
        groups = {n: v for n in field_names(self) if isinstance(v := getattr(self, n), Declared)}
        for name in field_names(self):
            if name not in groups:
                yield self, name, declaration(type(self), name)
        for group in groups.values():
            yield from group.walk()
