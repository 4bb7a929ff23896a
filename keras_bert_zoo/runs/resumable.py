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
from keras_bert_zoo.runs.checkpoints import Checkpoints, RunLog
from keras_bert_zoo.runs.folder import RunFolder
from keras_bert_zoo.specs.options import RunningOptions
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
) -> RunLog:
    """Given `best_by`, a metric and a patience, the model ends as after its best epoch."""
    noted = RunLog()
    keeper = Checkpoints(run, noted, saving.save_checkpoints_steps, saving.keep_checkpoint_max)
    scalars = callbacks.Scalars(run)
    watchers = [keeper, callbacks.NoteLosses(noted), *[scalars] * run.is_chief]
    watchers += [callbacks.NoteBest(noted, *best_by)] if best_by else []
    own: Any = {"execution": model.execution, "verbose": int(run.is_chief)}
    with _stopping_gently(keeper), contextlib.closing(scalars):
        train(model, feed, objective, dataclasses.replace(plan, callbacks=watchers, **own))
    if noted.best_epoch != noted.last_epoch:
        keeper.load_weights(noted.best_step)
    strategies.wait_for_all(model.distribute_strategy)  # until all have read what will be removed
    return noted


@contextlib.contextmanager
def _stopping_gently(keeper: Checkpoints) -> Iterator[None]:
    """SIGTERM and Ctrl-C wait for the step's end and a checkpoint. A second one does not."""

    def note(number: int, frame: Any) -> None:
        log.info("Saving a checkpoint after this step.")
        keeper.signal = number
        signal.signal(number, earlier[number])

    may_listen = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if may_listen else ()
    earlier: dict[int, Any] = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
