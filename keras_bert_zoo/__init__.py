"""BERT and RoBERTa for TensorFlow and Keras 3, from raw text to TF-Serving.

The names below load on first use, so that `bert-zoo --help` need not wait for TensorFlow.
"""

import importlib
import os
import sys
from typing import Any

import wrapt

from keras_bert_zoo.errors import require_tensorflow_backend
from keras_bert_zoo.specs.tasks import TASKS

__version__ = "0.1.0"

# TensorFlow leaves oneDNN off on older x86 processors, where it is the faster choice too.
if hasattr(os, "uname") and os.uname().machine == "x86_64":
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

_KERAS_CLASSES = {
    **{spec.path.split(".")[1]: f"tasks.{spec.path.split('.')[0]}" for spec in TASKS.values()},
    "AdamW": "training.optimizer",
    "Encoder": "layers.encoder",
    "Pretrainer": "tasks.pretrainer",
    "Tokenizer": "text.tokenizer",
}
_MODULES = {
    **_KERAS_CLASSES,
    "EncoderConfig": "specs.encoder",
    "Ensemble": "inference.ensemble",
    "InputError": "errors",
    "export": "serving.export",
    "fit": "training.own_models",
    "load": "tasks.loading",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _MODULES[name] not in ("errors", "specs.encoder"):
        keras = sys.modules.get("keras")
        chosen = keras and keras.backend.backend()
        require_tensorflow_backend(chosen or os.environ.setdefault("KERAS_BACKEND", "tensorflow"))
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def _announce_classes(keras: Any) -> None:
    """Lets `keras.saving.load_model` find classes whose modules have not been imported yet."""
    for name in _KERAS_CLASSES:
        from_config = staticmethod(lambda config, name=name: __getattr__(name).from_config(config))
        stand_in = type(name, (), {"from_config": from_config})
        keras.saving.get_custom_objects().setdefault(f"{__name__}>{name}", stand_in)


wrapt.register_post_import_hook(_announce_classes, "keras")
