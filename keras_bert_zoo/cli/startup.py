"""Sets the process up: our notices on standard error, and TensorFlow without its start-up noise."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator

from keras_bert_zoo.errors import log, require


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


@contextlib.contextmanager
def notices_on_stderr() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Plain())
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
    backend = os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    require(
        backend in ("tensorflow", ""),
        f"KERAS_BACKEND is {backend}, but keras-bert-zoo needs tensorflow. Unset it.",
    )
    if "tensorflow" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Its C++ writes to the descriptor before it reads any setting.
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            import tensorflow as tf

            tf.config.list_physical_devices()
    finally:
        os.dup2(saved, 2)
        os.close(saved)
    for name in ("tensorflow", "absl", "huggingface_hub"):
        logging.getLogger(name).setLevel(logging.ERROR)
