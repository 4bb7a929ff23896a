"""Puts our notices on standard error."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from keras_bert_zoo.errors import log


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefixes = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}
        return prefixes.get(record.levelno, "") + record.getMessage()


class _EachWarningOnce(logging.Filter):
    """Drops repeated warnings, as from each epoch and each trial of a sweep."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        is_new = record.getMessage() not in self.seen
        self.seen.add(record.getMessage())
        return is_new


@contextlib.contextmanager
def on_stderr() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Plain())
    handler.addFilter(_EachWarningOnce())
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = True
