"""How the package speaks to its user: one error class for bad input, one logger for notices."""

import contextlib
import difflib
import logging
import signal
from collections.abc import Iterable, Iterator

log = logging.getLogger("keras_bert_zoo")


class InputError(ValueError):
    """Something that the user can fix. The message says where, why and what to do.

    >>> try:
    ...     zoo.EncoderConfig(num_layers=0)
    ... except zoo.InputError as error:
    ...     print("num_layers" in str(error))
    True
    """


class NoRows(InputError):
    """A table is empty, as one part of a larger one may well be."""


class RefusedRows(InputError):
    """A model cannot answer these rows, or not all at once. It can still answer others."""


class Interrupted(KeyboardInterrupt):
    """A run has saved and stopped, since it or another of its workers got a signal."""

    def __init__(self, message: str, number: int | None) -> None:
        super().__init__(message)
        self.status = 128 + (number or signal.SIGTERM)


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


@contextlib.contextmanager
def located(where: object) -> Iterator[None]:
    """Begins the message of an `InputError` from within with `where`, unless it does so already."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(where)):
            raise
        raise InputError(f"{where}: {error}") from None


def require_tensorflow_backend(backend: str | None) -> None:
    require(
        backend in ("tensorflow", "", None),
        f"Keras's backend is {backend}, but keras-bert-zoo needs tensorflow. Set "
        "KERAS_BACKEND=tensorflow before Keras is imported.",
    )


def listing(items: Iterable[object], most: int = 12, total: int = 0) -> str:
    """The first few items, and how many more there are: of a `total`, if not all were kept."""
    names = [str(item) for item in items]
    total = total or len(names)
    rest = f" and {total - most:,} more" if total > most else ""
    return ", ".join(names[:most]) + rest


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(wrong, list(known), n=1, cutoff=0.7)
    return f" Did you mean {nearest[0]}?" if nearest else ""
