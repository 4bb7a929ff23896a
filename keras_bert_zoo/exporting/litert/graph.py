"""The part of a task that LiteRT runs: the whole way from token ids to outputs, or its slices."""

from typing import Any

import keras

from keras_bert_zoo.backend import private
from keras_bert_zoo.exporting.litert.converter import Graph, convert
from keras_bert_zoo.inference.pipeline import Inference
from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.inference.task_model import is_task
from keras_bert_zoo.layers import targets
from keras_bert_zoo.layers.micro_batches import SLICE_RUNNER, SliceFunction
from keras_bert_zoo.specs.settings import EmbedderSettings
from keras_bert_zoo.text.batch import ABSENT, Batch
from keras_bert_zoo.text.windows import Windows

TOKEN_RANKS = {"input_ids": 2, "segment_ids": 2, "lengths": 1}
_RANKS = TOKEN_RANKS | {"capacity": 1}


def why_not(model: keras.Model, precision: str) -> str | None:
    """Returns the reason why LiteRT cannot run the model, if there is one."""
    if not is_task(model):
        return "LiteRT runs only the tasks, and not a model of your own"
    if precision == "bfloat16" or model.encoder.compute_dtype != "float32":
        return "LiteRT has no bfloat16 or mixed precision"
    if any(isinstance(layer, keras.layers.RNN) for layer in private.layers_in(model)):
        return "a BiLSTM head does not convert to LiteRT"
    return None


def can_decode(model: Any) -> bool:
    """Whether a row is one window, whose outputs follow from its token ids alone."""
    settings = model.settings
    skips_prompt = isinstance(settings, EmbedderSettings) and not settings.pools_prompt
    is_plain = vars(type(model)).get("has_plain_rows", False)  # a subclass may change any step
    return is_plain and settings.long_text == "cut" and not skips_prompt


def decoded(model: Any, batch: Batch) -> Outputs:
    """Returns the outputs of a task that `can_decode`."""
    windows = Windows(batch, ABSENT, ABSENT, ABSENT, ABSENT)
    with targets.setting(SLICE_RUNNER, lambda function, whole: list(function(whole))):
        outputs = model.public(Inference([model]).respond_to({}, windows, 0)[0])
    del outputs["truncated"]
    return outputs


def of_rows(model: Any, precision: str) -> Graph:
    return convert(model, precision, lambda batch: decoded(model, batch), _RANKS)


def of_slices(model: Any, precision: str, function: SliceFunction, like: Batch) -> Graph:
    def numbered(batch: Batch) -> Outputs:
        return {f"slice_output_{n}": output for n, output in enumerate(function(batch))}

    ranks = _RANKS | ({"positions": 2} if "positions" in like.as_dict() else {})
    return convert(model, precision, numbered, ranks)
