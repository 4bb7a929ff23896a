"""The settings that `fit` chooses go with the weights, which a new model may be given."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from keras_bert_zoo.errors import require
from keras_bert_zoo.specs import versions
from keras_bert_zoo.specs.settings import SentenceSettings
from keras_bert_zoo.tasks.pretrained_model import PretrainedModel


class Weights(list[np.ndarray]):
    def __init__(self, arrays: Iterable[np.ndarray], chosen: Mapping[str, Any]) -> None:
        super().__init__(arrays)
        self.chosen = chosen


def of(model: PretrainedModel) -> dict[str, Any]:
    if not isinstance(model.settings, SentenceSettings):
        return {}
    stored = versions.stored(model.settings)
    names = ("pooling", "long_text", *(("threshold", "thresholds") * ("thresholds" in stored)))
    return {name: stored[name] for name in names if name in stored}


def take_over(model: PretrainedModel, chosen: Mapping[str, Any]) -> None:
    """Applies the settings that came with some weights, except those that the user gave."""
    settings, explicit = model.settings, model.given_settings
    if not isinstance(settings, SentenceSettings):
        return
    pooling = chosen.get("pooling", "cls")
    if pooling != settings.pooling and not settings.few_shot:
        is_open = "pooling" not in explicit and model.encoder.pooler
        require(is_open, f"these weights are of a model with pooling={pooling}.")
        model.set_pooling(pooling)
    if "long_text" in chosen and "long_text" not in explicit:
        model.derive_settings(long_text=chosen["long_text"])
    if "thresholds" in chosen and "threshold" not in explicit:
        model.derive_settings(threshold=chosen["threshold"], thresholds=chosen["thresholds"])
