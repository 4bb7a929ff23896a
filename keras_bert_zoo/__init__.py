"""BERT and its family for TensorFlow and Keras 3, from raw text to TF-Serving.

The names below load on first use, so that `bert-zoo --help` need not wait for TensorFlow.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

import wrapt

from keras_bert_zoo.backend import startup
from keras_bert_zoo.specs.tasks import NAMED_TASKS

if TYPE_CHECKING:
    from keras_bert_zoo.errors import InputError
    from keras_bert_zoo.exporting.export import export
    from keras_bert_zoo.inference.ensemble import Ensemble
    from keras_bert_zoo.layers.encoder import Encoder
    from keras_bert_zoo.prediction.predictor import Predictor
    from keras_bert_zoo.search.building import build_index
    from keras_bert_zoo.search.index import Index
    from keras_bert_zoo.specs.encoder import EncoderConfig
    from keras_bert_zoo.tasks.classification import TextClassifier
    from keras_bert_zoo.tasks.embedding import TextEmbedder
    from keras_bert_zoo.tasks.fill_mask import MaskedLM
    from keras_bert_zoo.tasks.loading import load
    from keras_bert_zoo.tasks.multi_label import MultiLabelClassifier
    from keras_bert_zoo.tasks.multiple_choice import MultipleChoice
    from keras_bert_zoo.tasks.pretrainer import Pretrainer
    from keras_bert_zoo.tasks.question_answering import QuestionAnswerer
    from keras_bert_zoo.tasks.regression import TextRegressor
    from keras_bert_zoo.tasks.reranking import Reranker
    from keras_bert_zoo.tasks.token_classification import TokenClassifier
    from keras_bert_zoo.tasks.zero_shot import ZeroShotClassifier
    from keras_bert_zoo.text.tokenizer import Tokenizer
    from keras_bert_zoo.training.custom_models import fit
    from keras_bert_zoo.training.optimizer import AdamW

__version__ = "0.4.0.dev0"

# TensorFlow leaves oneDNN off on older x86 processors, where it is the faster choice too.
if hasattr(os, "uname") and os.uname().machine == "x86_64":
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

_KERAS_CLASSES = {
    **{s.path.split(".")[1]: f"tasks.{s.path.split('.')[0]}" for s in NAMED_TASKS.values()},
    "AdamW": "training.optimizer",
    "Encoder": "layers.encoder",
    "MultiLabelZeroShotClassifier": "tasks.zero_shot",
    "ZeroShotClassifier": "tasks.zero_shot",
    "Pretrainer": "tasks.pretrainer",
    "Tokenizer": "text.tokenizer",
}
_MODULES = {
    **_KERAS_CLASSES,
    "EncoderConfig": "specs.encoder",
    "Ensemble": "inference.ensemble",
    "Index": "search.index",
    "InputError": "errors",
    "Predictor": "prediction.predictor",
    "build_index": "search.building",
    "export": "exporting.export",
    "fit": "training.custom_models",
    "load": "tasks.loading",
}
__all__ = [
    "AdamW",
    "Encoder",
    "EncoderConfig",
    "Ensemble",
    "Index",
    "InputError",
    "MaskedLM",
    "MultiLabelClassifier",
    "MultipleChoice",
    "Predictor",
    "Pretrainer",
    "QuestionAnswerer",
    "Reranker",
    "TextClassifier",
    "TextEmbedder",
    "TextRegressor",
    "TokenClassifier",
    "Tokenizer",
    "ZeroShotClassifier",
    "build_index",
    "export",
    "fit",
    "load",
]


def _load(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name not in ("EncoderConfig", "Index", "InputError", "Predictor", "build_index"):
        startup.require_backend()
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


if not TYPE_CHECKING:  # or a type checker would take any misspelt name for one of ours
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__


def _announce_classes(keras: Any) -> None:
    """Lets `keras.saving.load_model` find classes whose modules have not been imported yet."""
    for name in _KERAS_CLASSES:
        from_config = staticmethod(lambda config, name=name: _load(name).from_config(config))
        stand_in = type(name, (), {"from_config": from_config})
        keras.saving.get_custom_objects().setdefault(f"{__name__}>{name}", stand_in)


wrapt.register_post_import_hook(_announce_classes, "keras")
