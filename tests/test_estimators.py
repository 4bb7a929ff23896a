import random

import numpy as np
import pandas
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.utils import estimator_checks

import keras_bert_zoo as zoo
from keras_bert_zoo.estimators import BertClassifier, BertRegressor
from tests.samples import model_for

pytestmark = [pytest.mark.eager, pytest.mark.integration]
X, Y = ["good food", "bad people"] * 2, [7, 3] * 2
WORDS = ["good", "bad", "food", "people"]


def test_numpys_scalars_do_wherever_pythons_do(nano, tmp_path):
    two, half = np.int64(2), np.float32(0.5)
    model = model_for("regression", nano.model, lora_rank=two, dropout_rate=half)
    model.compile(learning_rate=np.float32(1e-3), gradient_accumulation_steps=two)
    how = {"batch_size": two, "verbose": 0}
    model.fit(X, Y, epochs=two, seed=two, steps_per_epoch=two, validation_split=half, **how)
    assert len(model.evaluate(X, Y, **how)) == 2
    model.save_pretrained(tmp_path)
    assert zoo.load(tmp_path).predict(X, **how).shape == (4,)


def test_a_grid_of_numpy_arrays_is_searched(nano):
    grid = {"batch_size": np.array([2]), "epochs": np.arange(1, 2), "random_state": np.arange(2)}
    search = GridSearchCV(BertClassifier(nano.model), grid, cv=2, refit=False, error_score="raise")
    assert len(search.fit(X, Y).cv_results_["params"]) == 2


def test_a_column_is_read_in_any_container_and_two_are_a_pair(nano):
    column = np.array(X)[:, None]
    fitted = BertRegressor(nano.model, epochs=1).fit(X=column, y=Y)
    for same in (column, column.tolist(), pandas.DataFrame({"review": X}), pandas.Series(X)):
        np.testing.assert_array_equal(fitted.predict(X=same), fitted.predict(X))
    np.testing.assert_allclose(fitted.predict(X[:0:-1]), fitted.predict(X)[:0:-1], rtol=1e-5)
    pairs = np.column_stack([X, X[::-1]])
    expected = fitted.predict({"text": X, "text_pair": X[::-1]})
    np.testing.assert_array_equal(fitted.predict(pairs), expected)
    with pytest.raises(ValueError, match="X has 4 columns"):
        fitted.predict(np.hstack([pairs, pairs]))


def test_a_seed_repeats_a_fit_and_leaves_the_callers_streams_alone(nano):
    def answers(random_state):
        estimator = BertClassifier(nano.model, 1e-2, 1, random_state=random_state)
        return estimator.fit(X, Y).predict_proba(X).tolist()

    states = repr(np.random.get_state()), random.getstate()
    assert answers(5) == answers(5)
    assert answers(np.random.RandomState(0)) == answers(np.random.RandomState(0))
    assert (repr(np.random.get_state()), random.getstate()) == states
    assert answers(None) != answers(None)


class Spelling:
    """scikit-learn's checks make tables of numbers, so each row is spelt as a text."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.one_d_array = True, False
        tags.input_tags.string, tags.no_validation = False, True
        return tags

    @staticmethod
    def spelt(table):
        rows = np.asarray(table, float).round().astype(int)
        return [" ".join(WORDS[number % 4] for number in row[:3]) for row in rows]

    def fit(self, X, y, sample_weight=None):
        return super().fit(self.spelt(X), y, sample_weight)

    def _outputs(self, X):
        return super()._outputs(self.spelt(X))


class SpeltClassifier(Spelling, BertClassifier):
    pass


class SpeltRegressor(Spelling, BertRegressor):
    pass


ABOUT_NUMBERS = ("sparse", "n_features", "dtype", "complex", "_train", "fit2d", "1d", "nan_inf")
ABOUT_NUMBERS += ("equivalence", "classifiers_classes")  # which want an exact or a good fit of them
ABOUT_NUMBERS += ("invariance",)  # to within 1e-7, which float32 does not keep
KINDS = [SpeltClassifier(epochs=1, batch_size=512), SpeltRegressor(epochs=1, batch_size=512)]


@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=f"{type(estimator).__name__}-{check.func.__name__}")
        for kind in KINDS
        for estimator, check in estimator_checks.estimator_checks_generator(kind)
        if not any(word in check.func.__name__ for word in ABOUT_NUMBERS)
    ],
)
def test_scikit_learns_own_checks(nano, estimator, check):
    check(estimator.set_params(model=str(nano.model)))
