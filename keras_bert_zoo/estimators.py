"""A classifier and a regressor for scikit-learn."""

import contextlib
import numbers
import random
from collections.abc import Iterator, Mapping
from typing import Any, Self

import keras
import numpy as np
from sklearn import base
from sklearn.utils import multiclass, validation

import keras_bert_zoo as zoo
from keras_bert_zoo.errors import require
from keras_bert_zoo.specs.runs import TrainingOptions


@contextlib.contextmanager
def _seeded(random_state: Any) -> Iterator[None]:
    """Keras's seeding also seeds NumPy and Python, whose streams belong to the caller."""
    is_seed = isinstance(random_state, numbers.Integral)
    seed = random_state if is_seed else validation.check_random_state(random_state).randint(2**31)
    numpys, pythons = np.random.get_state(), random.getstate()
    keras.utils.set_random_seed(int(seed))
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)


def _inputs(X: Any) -> Any:
    """A table's columns count by their names if one is `text`, and otherwise by their places."""
    if isinstance(X, Mapping) or "text" in getattr(X, "columns", ()):
        return X
    table = np.asarray(X, object)
    if table.ndim != 2:
        return X
    count = table.shape[1]
    require(count in (1, 2), f"X has {count} columns. Give one of texts, or two for pairs.")
    return dict(zip(("text", "text_pair"), table.T, strict=False))


def _targets(y: Any) -> np.ndarray:
    require(y is not None, "fit requires y to be passed, but the target y is None.")
    return validation.column_or_1d(y, warn=True)


class _Estimator(base.BaseEstimator):
    def __init__(
        self,
        model: str = "bert-base-uncased",
        learning_rate: float | None = None,
        epochs: float | None = None,
        batch_size: int = TrainingOptions.train_batch_size,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = TrainingOptions.seed,
    ) -> None:
        self.model, self.settings, self.random_state = model, settings, random_state
        self.learning_rate, self.epochs, self.batch_size = learning_rate, epochs, batch_size

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False  # of numbers, that is
        return tags

    def _fit(self, task: Any, X: Any, y: Any, sample_weight: Any, **settings: Any) -> Self:
        if sample_weight is not None:
            sample_weight = validation.check_array(sample_weight, ensure_2d=False)
            require(sample_weight.ndim == 1, "sample_weight must have one number for each row.")
            require(sample_weight.any(), "sample_weight must have a weight that is not zero.")
        with _seeded(self.random_state):
            model = task.from_pretrained(self.model, **{**(self.settings or {}), **settings})
            model.compile(learning_rate=self.learning_rate)
            options = {"batch_size": self.batch_size, "epochs": self.epochs, "verbose": 0}
            history = model.fit(_inputs(X), y, sample_weight=sample_weight, **options)
        self.model_, self.learning_rate_ = model, history.params["learning_rate"]
        self.epochs_ = self.epochs or history.params["epochs"]
        return self

    def _outputs(self, X: Any) -> np.ndarray:
        validation.check_is_fitted(self)
        return self.model_.predict(_inputs(X), verbose=0)


class BertClassifier(base.ClassifierMixin, _Estimator):
    """A text classifier for scikit-learn. `X` is texts, or a table of texts or of pairs.

    Args:
        model: A short name from `bert-zoo models`, a Hugging Face id or a folder.
        learning_rate: By default `fit` chooses it, and it is then `learning_rate_`.
        epochs: By default `fit` chooses them, and they are then `epochs_`.
        batch_size: The examples in one training batch.
        settings: Overrides for `from_pretrained`, such as `{"max_seq_length": 64}`.
        random_state: A seed, a `RandomState`, or None for NumPy's own stream.

    >>> from sklearn.model_selection import cross_val_score
    >>> texts, labels = ["Win a prize", "See you at noon"] * 2, ["spam", "ham"] * 2
    >>> cross_val_score(BertClassifier("bert-tiny"), texts, labels, cv=2).shape
    (2,)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = _targets(y)
        multiclass.check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        require(len(self.classes_) > 1, "y has only one class, and a classifier needs two.")
        names = list(map(str, self.classes_))
        y = [names[index] for index in indices]
        return self._fit(zoo.TextClassifier, X, y, sample_weight, labels=names)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._outputs(X)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]


class BertRegressor(base.RegressorMixin, _Estimator):
    """A text regressor for scikit-learn. Its arguments are those of `BertClassifier`.

    >>> BertRegressor("bert-tiny").fit(["Fine", "Awful"], [4, 1]).predict(["Good"]).shape
    (1,)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(zoo.TextRegressor, X, _targets(y), sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X)
