"""Imports TensorFlow quickly, and without its start-up noise."""

import contextlib
import gc
import logging
import os
import sys
from collections.abc import Iterator

from keras_bert_zoo.errors import require_tensorflow_backend


@contextlib.contextmanager
def silenced_stderr() -> Iterator[None]:
    """C++ libraries write there past Python's logging."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextlib.contextmanager
def without_keras_extras() -> Iterator[None]:
    """Keras imports these if it can, for features that no command uses. That takes a second."""
    hidden = {"matplotlib", "pandas", "scipy", "sklearn"} - set(sys.modules)
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def load_tensorflow() -> None:
    require_tensorflow_backend(os.environ.setdefault("KERAS_BACKEND", "tensorflow"))
    if "tensorflow" in sys.modules:
        return
    is_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"  # which workers inherit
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
