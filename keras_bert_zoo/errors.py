"""How the package speaks to its user: one error class for bad input, one logger for notices."""

import contextlib
import difflib
import logging
from collections.abc import Iterable, Iterator

log = logging.getLogger("keras_bert_zoo")


class InputError(ValueError):
    """Something that the user can mend. The message says where, why and what to do."""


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


def listing(items: Iterable[object], most: int = 12) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(wrong, list(known), n=1, cutoff=0.7)
    return f" Did you mean {nearest[0]}?" if nearest else ""
