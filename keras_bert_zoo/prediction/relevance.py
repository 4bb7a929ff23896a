"""A cross-encoder's outputs as the relevance of a passage to a query, from 0 to 1."""

import numpy as np

from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.specs.settings import ClassifierSettings, RegressorSettings, Settings


def is_given_by(settings: Settings | None) -> bool:
    """Whether the model gives a pair of texts one score."""
    if isinstance(settings, ClassifierSettings):
        return settings.positive_index() is not None
    return isinstance(settings, RegressorSettings)


def of(settings: Settings | None, outputs: Outputs) -> np.ndarray:
    if isinstance(settings, ClassifierSettings):
        return outputs["probabilities"][:, settings.positive_index()]
    assert isinstance(settings, RegressorSettings)
    scores = outputs["score"].astype(np.float64)  # in which a sigmoid ties far fewer
    if settings.score_activation == "tanh":
        return (1 + scores) / 2
    return scores if settings.score_activation == "sigmoid" else np.exp(-np.logaddexp(0, -scores))
