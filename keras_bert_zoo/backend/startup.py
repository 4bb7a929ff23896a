"""Imports TensorFlow quickly, and without its start-up noise."""

import contextlib
import gc
import logging
import os
import sys
from collections.abc import Iterator

from keras_bert_zoo.backend import cpu_features, private
from keras_bert_zoo.errors import require_tensorflow_backend

FROZEN_WEIGHTS = "TF_ONEDNN_ASSUME_FROZEN_WEIGHTS"
SERVER_ENVIRONMENT = {
    "TF_ENABLE_ONEDNN_OPTS": "1",
    FROZEN_WEIGHTS: "1",  # packs each kernel once, so it is never for training
    "TF_NUM_INTEROP_THREADS": "2",  # each keeps up to 0.6 GB of oneDNN's compiled code
}
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg")  # on Linux, and under WSL
# Keras imports these if it can, for features that no command uses. That takes a second.
_EXTRAS = ("matplotlib", "pandas", "scipy", "sklearn")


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
def _hidden(*modules: str) -> Iterator[None]:
    """Makes these modules seem not to be installed, unless they have been imported already."""
    hidden = set(modules) - set(sys.modules)
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def import_tensorflow_alone() -> None:
    """Imports it without Keras, which an export does not need.

    `tf.keras` still loads it on first use.
    """
    if "tensorflow" not in sys.modules:
        with _importing(), _hidden(private.KERAS_IN_TENSORFLOW):
            _import_tensorflow()


def import_keras() -> None:
    require_backend()
    if "keras" not in sys.modules:
        with _importing():
            _import_tensorflow()
            import keras  # noqa: F401


def has_gpu() -> bool:
    """Imports TensorFlow to ask it, unless there is no NVIDIA driver."""
    if not any(map(os.path.exists, _GPU_DRIVERS)):
        return False
    import_tensorflow_alone()
    return bool(sys.modules["tensorflow"].config.list_physical_devices("GPU"))


def are_weights_frozen() -> bool:
    """Whether oneDNN may pack each kernel once, without which fused matmuls are slower."""
    return os.environ.get(FROZEN_WEIGHTS) == "1"


def suit_threads_to_int8() -> None:
    """Gives each op one thread on two cores. Call it in an inference process, before any op.

    A request's two slices fill two cores, and int8's ops are so short that sharing one between
    threads there costs more than it saves. Only a lone long text is slower for it.
    """
    if are_weights_frozen() and cpu_features.usable_cores() <= 2:
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")


def require_backend() -> None:
    keras = sys.modules.get("keras")
    chosen = keras and keras.backend.backend()
    require_tensorflow_backend(chosen or os.environ.setdefault("KERAS_BACKEND", "tensorflow"))


def share_gpus() -> None:
    """Call it before the first op. Otherwise each process would claim all of a GPU's memory."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def configure_command(only_answers: bool = False) -> None:
    """Call it before TensorFlow is imported. One that `only_answers` gets TF-Serving's settings."""
    if "tensorflow" in sys.modules:
        return
    for name, value in SERVER_ENVIRONMENT.items() if only_answers else ():
        os.environ.setdefault(name, value)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # which workers inherit
    share_gpus()
    # TensorFloat-32 would round float32's products to 10 bits.
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
    _Process.is_command = True


class _Process:
    is_command = False  # and not a user's program, whose imports and logging are left alone


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    if not _Process.is_command:
        yield
        return
    is_quiet = os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3"
    # TensorFlow writes some lines before it reads that setting.
    quietly = silenced_stderr() if is_quiet else contextlib.nullcontext()
    with _gc_frozen(), quietly, _hidden(*_EXTRAS):
        yield
    for name in ("tensorflow", "absl", "huggingface_hub") if is_quiet else ():
        logging.getLogger(name).setLevel(logging.ERROR)


def _import_tensorflow() -> None:
    import tensorflow as tf

    if _Process.is_command:
        tf.config.list_physical_devices()  # which writes lines too


@contextlib.contextmanager
def _gc_frozen() -> Iterator[None]:
    """The garbage collector passes over what is made here. It would slow the import by a third."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
