"""What `finetune` and `pretrain` share: where the model lives, and a training that survives."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras

from keras_bert_zoo.data.feeds import Feed
from keras_bert_zoo.errors import log
from keras_bert_zoo.runs import callbacks
from keras_bert_zoo.runs.checkpoints import Checkpoints, Record
from keras_bert_zoo.runs.folder import RunFolder, fingerprint
from keras_bert_zoo.runs.leave import Leave
from keras_bert_zoo.runs.options import RunningOptions
from keras_bert_zoo.settings import Recipe
from keras_bert_zoo.storage import Folder
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.training import strategies


class Devices:
    """Make it before TensorFlow's first op."""

    def __init__(self, options: RunningOptions) -> None:
        self.options = options
        self.strategy = strategies.create(options.distribution_strategy, options.tpu)
        self.is_chief = strategies.is_chief(self.strategy)

    def run_folder(self, folder: Folder, identity: Sequence[Any], leave: Leave) -> RunFolder:
        deciding = (self.options.dtype, self.options.execution.gradient_accumulation_steps)
        return RunFolder(folder, fingerprint([*identity, deciding]), leave, self.is_chief)

    def model(self, make: Callable[[], Any], recipe: Recipe, seed: int) -> Any:
        policy = keras.config.dtype_policy()
        keras.utils.set_random_seed(seed)  # for the new weights
        keras.config.set_dtype_policy(self.options.dtype)
        try:
            with self.strategy.scope():
                model = make()
        finally:
            keras.config.set_dtype_policy(policy)
        model.compile(**dataclasses.asdict(recipe), **dataclasses.asdict(self.options.execution))
        return model

    def train(
        self,
        model: Task,
        run: RunFolder,
        feed: Feed,
        total_steps: int,
        seed: int,
        validate: Callable[[], Mapping[str, Any]] | None,
        best_by: tuple[str, int | None] | None = None,
        class_weight: Mapping[Any, float] | None = None,
    ) -> Record:
        """Given `best_by`, a metric and a patience, the model ends as after its best epoch."""
        record, options = Record(), self.options
        keeper = Checkpoints(
            run, record, options.save_checkpoints_steps, options.keep_checkpoint_max
        )
        scalars = callbacks.Scalars(run)
        watchers = [keeper, callbacks.NoteLosses(record), *[scalars] * self.is_chief]
        watchers += [callbacks.NoteBest(record, *best_by)] if best_by else []
        with _stopping_gently(keeper), contextlib.closing(scalars):
            model.fit_feed(
                feed, total_steps, seed, validate, 1, watchers, int(self.is_chief), class_weight
            )
        if record.best_epoch != record.last_epoch:
            keeper.load_weights(record.best_step)
        strategies.wait_for_all(self.strategy)  # until all have read what the chief will remove
        return record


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
