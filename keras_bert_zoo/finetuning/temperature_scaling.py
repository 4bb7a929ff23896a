"""`calibrate`: one temperature, fitted on held-out rows and folded into the head's weights."""

import numpy as np

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.inference.pipeline import BATCH_SIZE
from keras_bert_zoo.specs.settings import Labelled

_BOUNDS = (1 / 50, 50)
_FEWEST_ROWS, _FEWEST_MISTAKES = 50, 5


def check(task: TrainableModel) -> None:
    is_labelled = isinstance(task.settings, Labelled)
    require(is_labelled, f"calibrate is for classifiers and taggers, not for {task.task_name}.")


def fit(
    task: TrainableModel, rows: arrays.ExampleColumns, batch_size: int | None = None
) -> float | None:
    """The temperature, which the task has then been given. No label changes by it.

    None, if the rows cannot tell how often the model is wrong.
    """
    each = []
    for chunk in task.checked_examples(*rows).chunks(batch_size or BATCH_SIZE):
        features = task.features(chunk.x)
        _, windows, logits = task.inference.traced(features)
        targets = task.targets(features, windows, task.encode_labels(chunk, strict=False))
        targets, logits = map(np.asarray, task.items(windows.batch, targets, logits)[:2])
        known = targets >= 0 if targets.ndim == 1 else slice(None)
        each.append((targets[known], logits[known]))
    targets, logits = map(np.concatenate, zip(*each, strict=True))
    require(len(targets), "calibrate needs held-out rows with labels that the model has.")
    distinct, mistakes = int(rows.groups().max()) + 1, _mistakes(targets, logits, task)
    if distinct < _FEWEST_ROWS or mistakes < _FEWEST_MISTAKES:
        log.warning(
            "No temperature is fitted: that needs %d distinct held-out rows with %d mistakes, and "
            "there are %d with %d. Give more of them.",
            *(_FEWEST_ROWS, _FEWEST_MISTAKES, distinct, mistakes),
        )
        return None
    temperature = _best_temperature(targets, logits, task.link.is_exclusive)
    log.info("The temperature that is best on the held-out rows is %.3f.", temperature)
    fold(task, temperature)
    if (threshold := getattr(task.settings, "threshold", 0.5)) != 0.5:
        moved = 1 / (1 + (1 / threshold - 1) ** (1 / temperature))
        task.configure(threshold=float(np.clip(moved, 1e-30, 1 - 1e-7)))
        log.info("The threshold that gives the same labels is now %.4g.", task.settings.threshold)
    return temperature


def _mistakes(targets: np.ndarray, logits: np.ndarray, task: TrainableModel) -> int:
    if not task.link.is_exclusive:
        return int(((logits > 0) != (targets >= 0.5)).sum())
    right = targets if targets.ndim == 1 else targets.argmax(axis=1)
    return int((logits.argmax(axis=1) != right).sum())


def fold(task: TrainableModel, temperature: float) -> None:
    for variable in task.head.logits.weights:
        variable.assign(variable.numpy() / temperature)


def _best_temperature(targets: np.ndarray, logits: np.ndarray, is_exclusive: bool) -> float:
    """By the squared error of `score`, which the log loss of all labels leaves less true."""
    from scipy import optimize, special  # slow to import

    logits = logits.astype(np.float64)
    if is_exclusive:
        given = logits.argmax(axis=1)
        targets = targets == given if targets.ndim == 1 else targets[np.arange(len(given)), given]
    # As in Platt scaling, n right predictions do not make the next one certain.
    wanted = targets + (1 - 2 * targets) / (len(logits) + 2)

    def loss(log_temperature: float) -> float:
        scaled = logits / np.exp(log_temperature)
        scores = special.softmax(scaled, 1).max(axis=1) if is_exclusive else special.expit(scaled)
        return np.square(scores - wanted).sum()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=np.log(_BOUNDS)).x))
