"""`train` within a run folder: with checkpoints, TensorBoard, and a gentle stop."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator
from typing import Any

from keras_bert_zoo.backend import strategies
from keras_bert_zoo.batches.feeds import Feed
from keras_bert_zoo.errors import log
from keras_bert_zoo.runs import callbacks
from keras_bert_zoo.runs.checkpoints import CheckpointManager, TrainingHistory
from keras_bert_zoo.runs.folder import RunFolder
from keras_bert_zoo.specs.runs import RunningOptions
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.training.objective import Objective
from keras_bert_zoo.training.train import Plan, train


def train_in(
    run: RunFolder,
    saving: RunningOptions,
    model: Task,
    feed: Feed,
    objective: Objective,
    plan: Plan,
    best_by: tuple[str, int | None] | None = None,
) -> TrainingHistory:
    """Given `best_by`, a metric and a patience, the model ends as after its best epoch."""
    history = TrainingHistory()
    checkpointer = CheckpointManager(
        run, history, saving.save_checkpoints_steps, saving.keep_checkpoint_max
    )
    scalars = callbacks.TensorBoardLogger(run)
    run_callbacks = [
        checkpointer,
        callbacks.LossHistory(history),
        *([scalars] if run.is_chief else []),
    ]
    run_callbacks += [callbacks.BestEpochTracker(history, *best_by)] if best_by else []
    options: Any = {"execution": model.execution, "verbose": int(run.is_chief)}
    with _stopping_gently(checkpointer), contextlib.closing(scalars):
        train(model, feed, objective, dataclasses.replace(plan, callbacks=run_callbacks, **options))
    if history.best_epoch != history.last_epoch:
        checkpointer.load_weights(history.best_step)
    strategies.wait_for_all(model.distribute_strategy)  # until all have read what will be removed
    return history


@contextlib.contextmanager
def _stopping_gently(checkpointer: CheckpointManager) -> Iterator[None]:
    """SIGTERM and Ctrl-C wait for the step's end and a checkpoint. A second one does not."""

    def note(number: int, frame: Any) -> None:
        log.info("Saving a checkpoint after this step.")
        checkpointer.signal = number
        signal.signal(number, earlier[number])

    may_listen = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if may_listen else ()
    earlier: dict[int, Any] = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
