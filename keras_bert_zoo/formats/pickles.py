"""Reads a pickle as data. Nothing that it names is imported or called.

`pickle.Unpickler` can be limited to a few names too. But it would still set attributes on them, and
let a few bytes ask for gigabytes of memo, or for a hash that never ends.
"""

import pickletools
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple

from keras_bert_zoo.errors import InputError

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_NUMBERS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"}
_STRINGS = {"BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"}
_MOST_ARGUMENTS = 8


class Name(NamedTuple):
    """A class or a function that the pickle names."""

    path: str


class Reader:
    """`known` has each name that may appear, with what stands in for a call of it, if anything.

    `external` is given each persistent id. Damage raises a LookupError, TypeError or ValueError.
    """

    def __init__(
        self, known: Mapping[str, Callable[..., Any] | None], external: Callable[[Any], Any]
    ) -> None:
        self._known, self._external = known, external

    def read(self, stream: IO[bytes]) -> Any:
        """The next pickle of the stream."""
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        for opcode, argument, _ in pickletools.genops(stream):
            self._step(opcode.name, argument)
        (value,) = self._stack
        return value

    def _step(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._marks.append(len(self._stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = self._stack[-1]
            case "APPEND" | "APPENDS":
                items = self._taken(1 if opcode == "APPEND" else None)
                list.extend(self._stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._taken(2 if opcode == "SETITEM" else None)
                dict.update(self._stack[-1], as_dict(zip(items[::2], items[1::2], strict=True)))
            case "BUILD":  # an object's attributes, of which no weight is one
                self._stack.pop()
            case _:
                self._stack.append(self._value(opcode, argument))

    def _value(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case _ if opcode in _NUMBERS or opcode in _STRINGS:
                return argument
            case _ if opcode in _CONSTANTS:
                return _CONSTANTS[opcode]
            case "EMPTY_DICT" | "EMPTY_LIST":
                return {} if opcode == "EMPTY_DICT" else []
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._taken(None if opcode == "TUPLE" else int(opcode[-1])))
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "BINPERSID":
                return self._external(self._stack.pop())
            case "GLOBAL" | "STACK_GLOBAL":
                return self._named(".".join(argument.split(" ") if argument else self._taken(2)))
            case "REDUCE":
                name, arguments = self._taken(2)
                is_call = isinstance(name, Name) and len(arguments) <= _MOST_ARGUMENTS
                if is_call and (stand_in := self._known[name.path]):
                    return stand_in(*arguments)
        raise ValueError(f"the opcode {opcode} has no place in it")

    def _named(self, path: str) -> Name:
        if path not in self._known:
            raise InputError(
                f"its pickle names {path!a:.80}, which is no part of plain weights and could run "
                "code. It was not run. Ask for the model as safetensors."
            )
        return Name(path)

    def _taken(self, count: int | None) -> list[Any]:
        """Off the stack: so many values, or all since the last mark."""
        start = self._marks.pop() if count is None else len(self._stack) - count
        if start < 0:
            raise ValueError("a value is missing")
        taken, self._stack[start:] = self._stack[start:], []
        return taken


def as_dict(pairs: Any = ()) -> dict[str, Any]:
    """Makes a dict with string keys only, since hashing a nested tuple can take for ever."""
    result = {}
    for key, value in pairs:
        if not isinstance(key, str):
            raise TypeError("a key is not a string")
        result[key] = value
    return result
