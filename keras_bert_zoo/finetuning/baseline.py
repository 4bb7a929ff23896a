"""TF-IDF with a logistic regression: what a classifier has to beat to be worth its cost."""

import random
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.finetuning import held_out, thresholds
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.specs.settings import LabelledSentenceSettings
from keras_bert_zoo.text.bm25 import WORD

# The cost grows with the characters times the labels, and the memory with the terms times those.
_MOST_ROWS = 50_000
_MOST_ROW_CHARACTERS = 10_000
_MOST_CHARACTERS, _MOST_CHARACTERS_TIMES_LABELS = 5_000_000, 500_000_000
_MOST_TERMS, _MOST_TERMS_TIMES_LABELS = 200_000, 20_000_000
_INVERSE_PENALTY = 20.0
_NEVER = -30.0  # the logit of a label that no row has
_ROWS_AT_ONCE = 1024


def applies_to(model: TrainableModel) -> bool:
    return isinstance(model.settings, LabelledSentenceSettings)


def scores(
    model: TrainableModel, training: arrays.ExampleColumns, scored: arrays.ExampleColumns
) -> dict[str, Any] | None:
    """The model's own scores, of the baseline's predictions. None if the texts have no words."""
    sample = _sample(training, len(model.labels))
    if not any(text.strip() for column in sample.x.values() for text in column):
        return None
    features = _Features(sample, len(model.labels))
    kernel, bias = _solve(model, features.of(sample), sample)
    if not model.link.is_exclusive:
        bias += thresholds.shift_for(model, _tuned_thresholds(model, sample))
    logits = (features.of(chunk) @ kernel + bias for chunk in scored.chunks(_ROWS_AT_ONCE))
    if model.link.is_exclusive:
        # Each label was fitted against the rest, so a softmax is to divide their chances.
        logits = (-np.logaddexp(0, -chunk) for chunk in logits)
    return {"training_examples": sample.size} | held_out.scores(model, scored, logits)


def _tuned_thresholds(model: TrainableModel, rows: arrays.ExampleColumns) -> np.ndarray:
    """Tunes thresholds as the model's are: on training rows that a first fit leaves out."""
    others, aside = held_out.set_aside(rows, thresholds.FEWEST_ROWS, thresholds.MOST_ROWS, seed=0)
    if aside is None:
        return np.zeros(())
    # Terms of its own, or those of the rows aside would shorten their vectors, unlike new rows'.
    features = _Features(others, len(model.labels))
    kernel, bias = _solve(model, features.of(others), others)
    present = np.asarray(model.encode_labels(aside, strict=True))
    return thresholds.best_logits(present, features.of(aside) @ kernel + bias)[1]


def _sample(rows: arrays.ExampleColumns, label_count: int) -> arrays.ExampleColumns:
    """Returns all rows, or as many random ones as the limits allow."""
    room = min(_MOST_CHARACTERS, _MOST_CHARACTERS_TIMES_LABELS // label_count)
    drawn = np.array(random.Random(0).sample(range(rows.size), min(rows.size, _MOST_ROWS)))
    sizes = np.fromiter(
        (sum(map(len, _cut(row))) for row in zip(*rows.x.values(), strict=True)), int
    )
    chosen = np.sort(drawn[np.cumsum(sizes[drawn]) - sizes[drawn] < room]).tolist()
    x = {name: _cut([column[row] for row in chosen]) for name, column in rows.x.items()}
    return arrays.ExampleColumns(x, [(rows.y or [])[row] for row in chosen])


def _cut(texts: Sequence[str]) -> list[str]:
    return [text[:_MOST_ROW_CHARACTERS] for text in texts]


class _Features:
    """Words and pairs of words. Of two texts, those of each, and the cosine between them."""

    def __init__(self, rows: arrays.ExampleColumns, label_count: int) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

        self._vectorizer = TfidfVectorizer(
            token_pattern=rf"{WORD}|[^\w\s]",
            ngram_range=(1, 2),
            sublinear_tf=True,
            max_features=min(_MOST_TERMS, _MOST_TERMS_TIMES_LABELS // label_count),
            dtype=np.float32,
        ).fit(arrays.flatten(rows.x.values()))

    def of(self, rows: arrays.ExampleColumns) -> Any:
        from scipy import sparse  # slow to import

        parts = [self._vectorizer.transform(_cut(rows.x[name])) for name in sorted(rows.x)]
        if len(parts) == 2:
            parts.append(sparse.csr_matrix(parts[0].multiply(parts[1]).sum(axis=1)))
        return sparse.hstack(parts, "csr")


def _solve(
    model: TrainableModel, features: Any, rows: arrays.ExampleColumns
) -> tuple[np.ndarray, np.ndarray]:
    """One label against the rest at a time, so that no array has both rows and labels."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import
    from sklearn.linear_model import LogisticRegression

    rows_by_label: dict[int, list[int]] = {}
    for number, y in enumerate(rows.y or []):
        for label in model.label_index.find_all(model.evaluator.each_label([y]), strict=True):
            rows_by_label.setdefault(label, []).append(number)
    kernel = np.zeros((features.shape[1], len(model.labels)), np.float32)
    bias = np.full(len(model.labels), _NEVER, np.float32)
    # Even under a tuned threshold, a rare label gains by being weighed against its absence.
    weighing = None if model.link.is_exclusive else "balanced"
    regression = LogisticRegression(
        C=_INVERSE_PENALTY, solver="liblinear", dual=True, class_weight=weighing, random_state=0
    )
    for label, numbers in rows_by_label.items():
        present = np.isin(np.arange(rows.size), numbers)
        if present.all():
            bias[label] = -_NEVER
            continue
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.fit(features, present)  # whose limit of 100 passes bounds the time
        kernel[:, label], bias[label] = regression.coef_[0], regression.intercept_[0]
    return kernel, bias
