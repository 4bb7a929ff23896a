"""The epochs around the training step, with Keras's callbacks."""

import collections
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras

from keras_bert_zoo.backend import private
from keras_bert_zoo.backend.failures import explained_errors
from keras_bert_zoo.batches.feeds import Feed
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.training.objective import means
from keras_bert_zoo.training.progress_callback import Progress
from keras_bert_zoo.training.step import StepResult, TrainingStep

_SKIPS_IN_A_ROW = 50  # each halves the loss scale, so by then no scale is to blame


@dataclass
class TrainerState:
    """The progress of a training. Its order, dropout and masks follow from this and the seed."""

    step: int = 0
    totals: dict[str, float] = field(default_factory=dict)  # the sums of the epoch so far


class CheckpointCallback(keras.callbacks.Callback):
    """A callback that can save a training and bring it back. This one does neither."""

    every: int | None = None  # steps; a call of several steps ends on each multiple
    wants_to_stop = False

    def restore(self) -> TrainerState | None:
        return None

    def keep(self, position: TrainerState, is_stopping: bool) -> None:
        """Called on each multiple of `every`, after each scoring, and when a worker is to stop."""


def epoch_lengths(total_steps: int, steps_per_epoch: int) -> list[int]:
    """The steps of each epoch. The last may be shorter."""
    starts = range(0, total_steps, steps_per_epoch)
    return [min(steps_per_epoch, total_steps - done) for done in starts]


def is_lower_better(score: str) -> bool:
    return score.endswith(("loss", "perplexity", "error"))


def signed_score(metric: str, value: float) -> float:
    """Higher is better."""
    return -value if is_lower_better(metric) else value


def tell_directions(callbacks: Sequence[Any], scores: Sequence[str]) -> None:
    """Keras's callbacks know which way a score should go only if it was given to `compile`."""
    for callback in callbacks:
        watched = str(getattr(callback, "monitor", "")).removeprefix("val_")
        if watched in scores and getattr(callback, "mode", None) == "auto":
            callback.mode = "min" if is_lower_better(watched) else "max"


class Loop:
    """`feed` gives plain elements here. `validate(epoch, callbacks)` gives an epoch's scores."""

    def __init__(
        self,
        step: TrainingStep,
        feed: Feed,
        lengths: Sequence[int],
        validate: Callable[[int, keras.callbacks.CallbackList], dict[str, float]],
        callbacks: Sequence[keras.callbacks.Callback],
        verbose: Any,
    ) -> None:
        self.step, self.model, self.feed, self.validate = step, step.model, feed, validate
        self.bounds = [0, *itertools.accumulate(lengths)]
        self.checkpointer = next(
            (c for c in callbacks if isinstance(c, CheckpointCallback)), CheckpointCallback()
        )
        shown = [Progress(self.bounds[-1], verbose in ("auto", 1))] if verbose else []
        self.callbacks = keras.callbacks.CallbackList(
            [*callbacks, *shown],
            add_history=True,
            model=self.model,
            verbose=1 if verbose == "auto" else verbose,
            epochs=len(lengths),
            steps=lengths[0],
        )
        self._batches: Any = None
        self._skipped = 0

    def run(self, initial_epoch: int = 0) -> keras.callbacks.History:
        model, logs = self.model, {}
        model.stop_training = False
        self.callbacks.on_train_begin()
        initial_epoch = private.restored_epoch(model) or initial_epoch
        start = self.bounds[min(initial_epoch, len(self.bounds) - 1)]
        self.position = self.checkpointer.restore() or TrainerState(start)
        for epoch, (begin, end) in enumerate(itertools.pairwise(self.bounds)):
            if end > self.position.step and not model.stop_training:
                logs = self._epoch(epoch, begin, end)
        model.optimizer.finalize_variable_values(self.step.variables)
        self.callbacks.on_train_end(logs)
        return model.history

    def _epoch(self, epoch: int, begin: int, end: int) -> dict[str, Any]:
        model, position, every = self.model, self.position, self.checkpointer.every
        model.reset_metrics()
        self.callbacks.on_epoch_begin(epoch)
        position.totals = totals = collections.defaultdict(float, position.totals)
        while True:
            self.callbacks.on_train_batch_begin(position.step - begin)
            taken = self._take(self._steps_at_once(end))
            for name, value in taken.sums.items():
                totals[name] += value
            logs = model.get_metrics_result() | means(totals)
            latest = {
                "batch_loss": means(taken.sums)["loss"],
                "gradient_norm": taken.gradient_norm,
                "size": taken.sums["rows"],
                "step": position.step,
            }
            self.callbacks.on_train_batch_end(position.step - begin - 1, logs | latest)
            if model.stop_training:
                break
            self._check_finite(taken)
            if position.step == end:
                break
            if taken.is_stopping or (every and position.step % every == 0):
                self.checkpointer.keep(position, taken.is_stopping)
        scores = self.validate(epoch, self.callbacks)
        logs |= {f"val_{name}": value for name, value in scores.items()}
        self.callbacks.on_epoch_end(epoch, logs)
        position.totals = {}
        if scores or taken.is_stopping or (every and position.step % every == 0):
            self.checkpointer.keep(position, taken.is_stopping)
        return logs

    def _steps_at_once(self, end: int) -> int:
        done, every = self.position.step, self.checkpointer.every
        stops = [end, *self.feed.reopen_at, done + self.step.execution.steps_per_execution]
        stops += [done - done % every + every] if every else []
        return min(stop for stop in stops if stop > done) - done

    def _take(self, count: int) -> StepResult:
        done = self.position.step
        with explained_errors():
            if self._batches is None or done in self.feed.reopen_at:
                self._batches = self.step.distribute(lambda share: self.feed.from_step(done, share))
            taken = self.step(self._batches, count, self.checkpointer.wants_to_stop)
        self.position.step += count
        return taken

    def _check_finite(self, taken: StepResult) -> None:
        loss, norm = taken.sums["loss"], taken.gradient_norm
        self._skipped = 0 if math.isfinite(norm) else self._skipped + 1
        if not math.isfinite(loss) or self._skipped > _SKIPS_IN_A_ROW * self.step.skips_overflows:
            what = (
                f"the gradient's norm is {norm}" if math.isfinite(loss) else f"the loss is {loss}"
            )
            wider = ", use mixed_bfloat16" if self.step.skips_overflows else ""
            raise InputError(
                f"{what} at step {self.position.step:,}. Lower the learning rate{wider}, and check "
                "the labels and weights for extreme values."
            )
