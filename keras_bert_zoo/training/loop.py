"""The epochs around the training step, with Keras's callbacks."""

import collections
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.training.progress import Progress
from keras_bert_zoo.training.step import TrainingStep


def epoch_lengths(epochs: float, steps_per_epoch: int) -> list[int]:
    """The steps of each epoch. A fraction of an epoch makes the last one shorter."""
    total = max(int(epochs * steps_per_epoch), 1)
    return [min(steps_per_epoch, total - done) for done in range(0, total, steps_per_epoch)]


def is_lower_better(score: str) -> bool:
    return score.endswith(("loss", "perplexity"))


def tell_directions(callbacks: Sequence[Any], scores: Sequence[str]) -> None:
    """Keras's callbacks know which way a score should go only if it was given to `compile`."""
    for callback in callbacks:
        watched = str(getattr(callback, "monitor", "")).removeprefix("val_")
        if watched in scores and getattr(callback, "mode", None) == "auto":
            callback.mode = "min" if is_lower_better(watched) else "max"


def means(sums: Mapping[str, float]) -> dict[str, float]:
    """Per item, what the objective summed."""
    counted = ("items", "rows", "gradient_norm")
    return {name: sums[name] / max(sums["items"], 1) for name in sums if name not in counted}


def train(
    step: TrainingStep,
    batches_from: Callable[[int], tf.data.Dataset],
    lengths: Sequence[int],
    initial_epoch: int,
    validate: Callable[[int, keras.callbacks.CallbackList], dict[str, float]],
    callbacks: Sequence[keras.callbacks.Callback],
    verbose: int,
) -> keras.callbacks.History:
    """`batches_from(epoch)` is every batch from that epoch on; `validate(epoch)` gives its logs."""
    model = step.model
    hooks = keras.callbacks.CallbackList(
        [*callbacks, *([Progress(sum(lengths[initial_epoch:]), verbose == 1)] if verbose else [])],
        add_history=True,
        model=model,
        verbose=verbose,
        epochs=len(lengths),
        steps=lengths[0],
    )
    model.stop_training, model._initial_epoch = False, None
    hooks.on_train_begin()
    initial_epoch = model._initial_epoch or initial_epoch  # BackupAndRestore sets it
    batches = step.distribute(batches_from(initial_epoch))
    logs: dict[str, Any] = {}
    for epoch in range(initial_epoch, len(lengths)):
        model.reset_metrics()
        hooks.on_epoch_begin(epoch)
        totals: dict[str, float] = collections.defaultdict(float)
        for index in range(lengths[epoch]):
            hooks.on_train_batch_begin(index)
            sums = _take(step, batches)
            for name, value in sums.items():
                totals[name] += value
            logs = model.get_metrics_result() | means(totals)
            latest = {"batch_loss": means(sums)["loss"], "gradient_norm": sums["gradient_norm"]}
            hooks.on_train_batch_end(index, logs | latest | {"size": sums["rows"]})
            if model.stop_training:
                break
            if not math.isfinite(sums["loss"]):
                raise InputError(
                    f"the loss is {sums['loss']} at step {index + 1} of epoch {epoch + 1}. "
                    "Lower the learning rate, and check the labels and weights for extreme values."
                )
        logs |= {f"val_{name}": value for name, value in validate(epoch, hooks).items()}
        hooks.on_epoch_end(epoch, logs)
        if model.stop_training:
            break
    model.optimizer.finalize_variable_values(step.variables)
    hooks.on_train_end(logs)
    return model.history


def _take(step: TrainingStep, batches: Any) -> dict[str, float]:
    try:
        return step(batches)
    except (tf.errors.OutOfRangeError, StopIteration):
        raise InputError("the training data ran out. It must be readable once per epoch.") from None
    except tf.errors.InvalidArgumentError as error:
        if failed := re.search(r"assertion failed: \[(.*?)\] (.*)", error.message):
            raise InputError(f"{failed[1]} {failed[2]}".replace("\\'", "'")) from None
        raise
