"""Keeps a trained model from ending below where it began, by averaging back towards that."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from keras_bert_zoo.files import spill
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.training.loop import signed_score

_SHARES = (0.5, 0.25, 0.0)  # of the way from the starting weights to the trained ones


class Validation(NamedTuple):
    metric: str
    # On held-out rows. It is told if the weights were changed here, and else may reuse its scores.
    scores: Callable[[bool], Mapping[str, Any]]

    def signed_score(self, are_weights_new: bool) -> float:
        return signed_score(self.metric, self.scores(are_weights_new)[self.metric])


class StartingPoint:
    def __init__(self, model: TrainableModel, validation: Validation, margin: float) -> None:
        """A score that falls by no more than `margin` is let stand."""
        self._model, self._validation = model, validation
        self._score = validation.signed_score(are_weights_new=False) - margin
        self._weights = spill.materialize(v.numpy() for v in model.trainable_weights)

    def go_back_while_worse(self) -> float:
        """Returns the share of the training that is kept."""
        share = 1.0
        for smaller in _SHARES:
            if self._validation.signed_score(are_weights_new=share < 1) >= self._score:
                break
            for variable, start in zip(self._model.trainable_weights, self._weights, strict=True):
                variable.assign(start + (variable.numpy() - start) * (smaller / share))
            share = smaller
        return share


def described(trained_share: float) -> str:
    outcome = "the result is the model that it began with"
    if trained_share:
        outcome = f"the weights are an average: {trained_share:.0%} trained, and the rest as before"
    return f"Training lowered the score on the eval rows, so {outcome}."
