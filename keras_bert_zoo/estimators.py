"""A classifier and a regressor for scikit-learn."""

from collections.abc import Mapping
from typing import Any, Self

import keras
import numpy as np
from sklearn import base
from sklearn.utils import validation

import keras_bert_zoo as zoo
from keras_bert_zoo.specs.options import TrainingOptions


class _Estimator(base.BaseEstimator):
    def __init__(
        self,
        model: str = "bert-base-uncased",
        learning_rate: float | None = None,
        epochs: float | None = None,
        batch_size: int = TrainingOptions.train_batch_size,
        settings: Mapping[str, Any] | None = None,
        random_state: int = TrainingOptions.seed,
    ) -> None:
        self.model, self.settings, self.random_state = model, settings, random_state
        self.learning_rate, self.epochs, self.batch_size = learning_rate, epochs, batch_size

    def _fit(self, task: Any, x: Any, y: Any, sample_weight: Any, **settings: Any) -> Self:
        keras.utils.set_random_seed(self.random_state)
        self.model_ = task.from_pretrained(self.model, **{**(self.settings or {}), **settings})
        self.model_.compile(learning_rate=self.learning_rate)
        history = self.model_.fit(
            x, y, self.batch_size, self.epochs, 0, sample_weight=sample_weight
        )
        self.learning_rate_ = history.params["learning_rate"]
        self.epochs_ = self.epochs or history.params["epochs"]
        return self

    def _outputs(self, x: Any) -> np.ndarray:
        validation.check_is_fitted(self)
        return self.model_.predict(x, verbose=0)


class BertClassifier(base.ClassifierMixin, _Estimator):
    """`x` is texts, or a table with `text` and `text_pair`. `settings` go to `from_pretrained`.

    A rate or epochs of None are chosen by `fit`, and are then `learning_rate_` and `epochs_`.

    >>> from sklearn.model_selection import cross_val_score
    >>> texts, labels = ["Win a prize", "See you at noon"] * 2, ["spam", "ham"] * 2
    >>> cross_val_score(BertClassifier("bert-tiny"), texts, labels, cv=2).shape
    (2,)
    """

    def fit(self, x: Any, y: Any, sample_weight: Any = None) -> Self:
        self.classes_, indices = np.unique(validation.column_or_1d(y), return_inverse=True)
        names = list(map(str, self.classes_))
        y = [names[index] for index in indices]
        return self._fit(zoo.TextClassifier, x, y, sample_weight, labels=names)

    def predict_proba(self, x: Any) -> np.ndarray:
        return self._outputs(x)

    def predict(self, x: Any) -> np.ndarray:
        best = self.predict_proba(x).argmax(axis=1)
        return self.classes_[best]


class BertRegressor(base.RegressorMixin, _Estimator):
    """The same for a number.

    >>> BertRegressor("bert-tiny").fit(["Fine", "Awful"], [4, 1]).predict(["Good"]).shape
    (1,)
    """

    def fit(self, x: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(zoo.TextRegressor, x, y, sample_weight)

    def predict(self, x: Any) -> np.ndarray:
        return self._outputs(x)
