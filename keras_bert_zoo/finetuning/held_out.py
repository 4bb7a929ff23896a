"""Rows that the encoder does not learn, on which the end of a fine-tuning makes its choices."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.files import spill
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.inference.pipeline import BATCH_SIZE
from keras_bert_zoo.inference.predictions import Prediction, unpadded
from keras_bert_zoo.text.batch import ABSENT

_SHARE, _FEWEST_ROWS = 0.1, 30


def set_aside(
    rows: ExampleColumns, fewest: int, most: int, seed: int
) -> tuple[ExampleColumns, ExampleColumns | None]:
    """The rows to train on, and up to `most` others. Nothing is taken from under `fewest` rows."""
    groups = rows.groups()  # so that a copy goes with its original
    candidates = np.unique(groups[np.greater(rows.weights, 0)] if rows.weights else groups)
    if len(candidates) < fewest:
        return rows, None
    count = int(np.clip(_SHARE * len(candidates), _FEWEST_ROWS, most))
    is_aside = np.isin(groups, np.random.default_rng(seed).choice(candidates, count, False))
    return rows.where(~is_aside), rows.where(is_aside)


def thinned(rows: ExampleColumns, most: int) -> ExampleColumns:
    """Spread over all of them, since a file may be sorted by label."""
    return rows.where(np.arange(rows.size) % -(-rows.size // most) == 0)


def targets_and_logits(
    model: TrainableModel, rows: ExampleColumns, batch_size: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A row for each item whose label the model has."""
    each = []
    for chunk in model.checked_examples(*rows).chunks(batch_size or BATCH_SIZE):
        features = model.features(chunk.x)
        _, windows, logits = model.inference.traced(features)
        targets = model.targets(features, windows, model.encode_labels(chunk, strict=False))
        targets, logits = map(np.asarray, model.items(windows.batch, targets, logits)[:2])
        known = targets >= 0 if targets.ndim == 1 else slice(None)
        each.append((targets[known], logits[known]))
    targets, logits = map(np.concatenate, zip(*each, strict=True))
    return targets, logits


def scores(
    model: TrainableModel, rows: ExampleColumns, logits: Iterable[np.ndarray]
) -> dict[str, Any]:
    """The model's own scores, of logits for its sentences that come in chunks from elsewhere."""

    def predictions() -> Iterator[Prediction]:
        for chunk in logits:
            outputs = model.decode({}, ABSENT, tf.constant(chunk, tf.float32))
            yield from unpadded({name: values.numpy() for name, values in outputs.items()})

    return model.evaluator.score(rows, spill.materialize(predictions()))


def clear_gap(rows: ExampleColumns) -> float:
    """Returns the most that the standard error of a share of these rows can be."""
    return 0.5 / math.sqrt(rows.size)
