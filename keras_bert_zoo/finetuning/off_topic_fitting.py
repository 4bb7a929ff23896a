"""Fits a trained classifier's `off_topic` detector to its training rows."""

import dataclasses

import numpy as np

from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.finetuning import head_inputs, held_out, new_head
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.inference.off_topic import OffTopicDetector

_ROWS_PER_LABEL, _FEWEST_ROWS, _MOST_ROWS = 64, 2048, 8192
_MOST_HELD_OUT = 1000
_FOLDS = 5
_FEWEST_LABELS = 5
_SHARE_OF_A_SCALE = 2 / 3
_BACKGROUND_SHARE = 0.9  # of the squared distance to the mean of all rows, that is taken off
# Of the mean variance. Directions in which the rows hardly vary would magnify int8's rounding.
_LEAST_SHRINKAGE = 0.05


def _without_scale(vectors: np.ndarray, labels: np.ndarray) -> OffTopicDetector:
    """One that has no held-out rows yet."""
    centre, (present, places) = vectors.mean(axis=0), np.unique(labels, return_inverse=True)
    centred = (vectors - centre).astype(np.float64)
    means = _means(centred, places, len(present))
    residuals, size = centred - means[places], vectors.shape[1]
    covariance = residuals.T @ residuals / max(len(vectors) - len(means), 1)
    # With fewer rows than directions, most of the covariance is unknown.
    shrinkage = max(size / (size + len(vectors) - len(means)), _LEAST_SHRINKAGE)
    spread = np.trace(covariance) / size or centred.var() or 1.0
    variances, directions = np.linalg.eigh(
        (1 - shrinkage) * covariance + shrinkage * spread * np.eye(size)
    )
    whitening = directions / np.sqrt(variances)
    # Along the axes of the labels' own spread, the covariance of all rows is diagonal too.
    between = means @ whitening * np.sqrt(np.bincount(places) / len(vectors))[:, None]
    spreads, axes = np.linalg.eigh(between.T @ between)
    whitening, weights = whitening @ axes, 1 - _BACKGROUND_SHARE / (1 + spreads)
    arrays = (centre, whitening, means @ whitening, weights, np.zeros(0))
    return OffTopicDetector(*(array.astype(np.float32) for array in arrays))


def _means(vectors: np.ndarray, places: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, vectors.shape[1]))
    np.add.at(sums, places, vectors)
    return sums / np.bincount(places)[:, None]


def _out_of_fold(vectors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns out-of-fold distances, in place of held-out rows'.

    The encoder has seen these, so they are somewhat too near.
    """
    folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    each = (
        _without_scale(vectors[folds != fold], labels[folds != fold]).distances(
            vectors[folds == fold]
        )
        for fold in np.unique(folds)
    )
    return np.concatenate(list(each))


def applies_to(model: TrainableModel) -> bool:
    """Fine-tuning keeps of a text what tells its labels apart. With few, that is not its topic."""
    return model.task_name == "text-classification" and len(model.labels) >= _FEWEST_LABELS


def _is_a_scale(vectors: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the labels differ mostly in one direction, as stars do."""
    present, places = np.unique(labels, return_inverse=True)
    means = _means(vectors, places, len(present))
    spreads = np.square(np.linalg.svd(means - means.mean(axis=0), compute_uv=False))
    return len(present) < new_head.MANY_LABELS and spreads[0] > _SHARE_OF_A_SCALE * spreads.sum()


def fitted(
    reader: head_inputs.Reader,
    training: head_inputs.HeadInputs | feeds.Feed,
    unseen: ExampleColumns | None,
) -> OffTopicDetector | None:
    """Fits the detector, or returns None if the rows or the labels are too few."""
    if isinstance(training, feeds.Feed):
        rows = int(np.clip(_ROWS_PER_LABEL * len(reader.task.labels), _FEWEST_ROWS, _MOST_ROWS))
        vectors, labels = reader.labelled_vectors(training, rows)
    else:
        vectors, labels = training.vectors, training.targets.argmax(axis=1)
    if len(vectors) < 2 or not np.isfinite(vectors).all() or _is_a_scale(vectors, labels):
        return None
    detector = _without_scale(vectors, labels)
    if unseen and unseen.size:
        x = held_out.thinned(ExampleColumns(unseen.x), _MOST_HELD_OUT).x
        distances = np.asarray(detector.distances(reader.vectors_of(x)))
    else:
        distances = _out_of_fold(vectors, labels)
    kept = np.sort(distances[:: -(-len(distances) // _MOST_HELD_OUT)])
    return dataclasses.replace(detector, held_out=kept)
