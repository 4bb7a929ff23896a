"""Python's own values out of users' containers. It needs no TensorFlow."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from keras_bert_zoo.files.spill import Lazy

_Function = TypeVar("_Function", bound=Callable[..., Any])

CHUNK_CHARACTERS = 2_000_000  # each takes about 80 bytes while it is tokenized
_NORMALIZED_CHARACTERS = 100_000  # of a key. A huge text's words would take ten times its room
# A tagged sentence is the same one in any surroundings, and a pair under any grade.
_BESIDE_THE_INPUTS = ("before", "after", "relevance")


def to_python(value: Any) -> Any:
    """Lists, dicts, strings and numbers out of tensors, arrays and pandas objects."""
    if isinstance(value, str | int | float | None):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":  # with nothing to decode
        return value.tolist()
    if isinstance(value, Lazy):  # it came from our readers, and would not fit
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Mapping) or hasattr(value, "columns"):
        return {name: to_python(value[name]) for name in value}
    for method in ("tolist", "to_list", "numpy"):  # of an array, a ragged tensor, a dense one
        if hasattr(value, method):
            return to_python(getattr(value, method)())
    return [to_python(item) for item in value] if isinstance(value, Iterable) else value


def with_plain_numbers(function: _Function) -> _Function:
    """NumPy's scalars, as a grid of settings has them, reach the function as Python's own."""

    def plain(value: Any) -> Any:
        return value.item() if isinstance(value, np.generic) else value

    @functools.wraps(function)
    def converting(*arguments: Any, **options: Any) -> Any:
        return function(*map(plain, arguments), **{n: plain(value) for n, value in options.items()})

    return cast(_Function, converting)


def input_key(x: Mapping[str, Any]) -> tuple[str, ...]:
    """Equal for examples whose inputs are, whatever their case and spacing."""
    texts = (x[name] for name in sorted(x) if name not in _BESIDE_THE_INPUTS)
    joined = (" ".join(text) if isinstance(text, list) else str(text) for text in texts)
    size = _NORMALIZED_CHARACTERS
    return tuple(" ".join(text[:size].casefold().split()) + text[size:] for text in joined)


def encodable(value: Any) -> Any:
    """Replaces each lone surrogate by "?", as the model does. Arrow and servers refuse one."""
    if isinstance(value, dict):
        return {name: encodable(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(encodable, value))
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
