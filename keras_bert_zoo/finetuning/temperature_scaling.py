"""`calibrate`: one temperature, fitted on held-out rows and folded into the head's weights."""

import numpy as np

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.finetuning import held_out
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.specs.settings import Labelled, MultiLabelSettings

_BOUNDS = (1 / 50, 50)
_FEWEST_ROWS, _FEWEST_MISTAKES = 50, 5
_MOST_ROWS = 2000  # plenty for one number


def check(task: TrainableModel) -> None:
    is_labelled = isinstance(task.settings, Labelled)
    require(is_labelled, f"calibrate is for text and token classifiers, not for {task.task_name}.")


def are_enough(rows: arrays.ExampleColumns | None) -> bool:
    return bool(rows and rows.size and rows.groups().max() + 1 >= _FEWEST_ROWS)


def fit(
    task: TrainableModel, rows: arrays.ExampleColumns, batch_size: int | None = None
) -> float | None:
    """The temperature, which the task has then been given. No label changes by it.

    None, if the rows cannot tell how often the model is wrong.
    """
    sample = held_out.thinned(rows, _MOST_ROWS)
    targets, logits = held_out.targets_and_logits(task, sample, batch_size)
    if not (len(targets) and are_enough(rows)):
        log.warning(
            "The scores are not calibrated: temperature scaling needs %d distinct held-out rows "
            "with labels that the model has. Give more of them.",
            _FEWEST_ROWS,
        )
        return None
    temperature = _best_temperature(targets, logits, task.link.is_exclusive)
    if _mistakes(targets, logits, task) < _FEWEST_MISTAKES:  # too few to make a model any surer
        temperature = max(temperature, 1.0)
    log.info("Calibrated the scores on the held-out rows, with a temperature of %.3f.", temperature)
    fold(task, temperature)
    if isinstance(task.settings, MultiLabelSettings):
        _move_thresholds(task, temperature)
    return temperature


def _move_thresholds(task: TrainableModel, temperature: float) -> None:
    """Moves them to where they give the same labels as before the scaling."""

    def moved(threshold: float) -> float:
        return float(np.clip(1 / (1 + (1 / threshold - 1) ** (1 / temperature)), 1e-30, 1 - 1e-7))

    settings = task.settings.narrowed(MultiLabelSettings)
    shared, own = settings.threshold, settings.thresholds
    task.derive_settings(
        threshold=moved(shared), thresholds=own and {name: moved(own[name]) for name in own}
    )
    if shared != 0.5:
        log.info(
            "After calibration, the threshold that gives the same labels is %.4g.", moved(shared)
        )


def _mistakes(targets: np.ndarray, logits: np.ndarray, task: TrainableModel) -> int:
    if not task.link.is_exclusive:
        return int(((logits > 0) != (targets >= 0.5)).sum())
    right = targets if targets.ndim == 1 else targets.argmax(axis=1)
    return int((logits.argmax(axis=1) != right).sum())


def fold(task: TrainableModel, temperature: float) -> None:
    for variable in task.head.logits.weights:
        variable.assign(variable.numpy() / temperature)


def _best_temperature(targets: np.ndarray, logits: np.ndarray, is_exclusive: bool) -> float:
    """Minimizes the top label's Brier score, which calibrates `score` better than the log loss."""
    from scipy import optimize, special  # slow to import

    logits = logits.astype(np.float64)
    if is_exclusive:
        predicted = logits.argmax(axis=1)
        targets = (
            targets == predicted
            if targets.ndim == 1
            else targets[np.arange(len(predicted)), predicted]
        )
    # As in Platt scaling, n right predictions do not make the next one certain.
    wanted = targets + (1 - 2 * targets) / (len(logits) + 2)

    def loss(log_temperature: float) -> float:
        scaled = logits / np.exp(log_temperature)
        scores = special.softmax(scaled, 1).max(axis=1) if is_exclusive else special.expit(scaled)
        return np.square(scores - wanted).sum()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=np.log(_BOUNDS)).x))
