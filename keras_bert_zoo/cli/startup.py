"""Sets the process up: our notices on standard error, and TensorFlow without its start-up noise."""

import contextlib
import gc
import logging
import os
import sys
from collections.abc import Iterator

from keras_bert_zoo.errors import log, require_tensorflow_backend
from keras_bert_zoo.files.quiet import silenced_stderr


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


class _EachWarningOnce(logging.Filter):
    """Each epoch and each trial of a sweep would repeat them."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self.seen
        self.seen.add(record.getMessage())
        return is_new or record.levelno < logging.WARNING


@contextlib.contextmanager
def notices_on_stderr() -> Iterator[None]:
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


def load_tensorflow() -> None:
    require_tensorflow_backend(os.environ.setdefault("KERAS_BACKEND", "tensorflow"))
    if "tensorflow" in sys.modules:
        return
    is_quiet = "TF_CPP_MIN_LOG_LEVEL" not in os.environ
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # It writes some lines before it reads that setting.
    with _kept_for_good(), silenced_stderr() if is_quiet else contextlib.nullcontext():
        import tensorflow as tf

        tf.config.list_physical_devices()
    for name in ("tensorflow", "absl", "huggingface_hub") if is_quiet else ():
        logging.getLogger(name).setLevel(logging.ERROR)


@contextlib.contextmanager
def _kept_for_good() -> Iterator[None]:
    """The garbage collector passes over what is made here. It would slow the import by a third."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
