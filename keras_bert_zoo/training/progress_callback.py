"""Progress on standard error: examples per second and the time left."""

import sys
import time
from collections.abc import Mapping
from typing import Any

import keras

from keras_bert_zoo.progress import bar


def summary(logs: Mapping[str, Any]) -> str:
    scores = {name: value for name, value in logs.items() if isinstance(value, float)}
    return "  ".join(f"{name} {value:.4g}" for name, value in scores.items())


class Progress(keras.callbacks.Callback):
    """One bar for the whole `fit`, so that its time left is the run's, and a line per epoch."""

    def __init__(self, total_steps: int, live: bool) -> None:
        super().__init__()
        self.total_steps, self.live = total_steps, live

    def on_train_begin(self, logs: Any = None) -> None:
        self._bar = bar("Training", shown=self.live)
        self._first: tuple[int, int] | None = None  # the steps and examples after the first call

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._title = f"Epoch {epoch + 1}/{self.params['epochs']}"
        self._bar.set_description(self._title, refresh=False)
        self._began = self._ended = time.monotonic()
        self._examples = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        size = int(logs["size"])
        self._examples += size
        self._ended = time.monotonic()
        step, seen = int(logs["step"]), self._bar.n + size
        first_step, first_seen = self._first = self._first or (step, seen)
        per_step = (seen - first_seen) / (step - first_step) if step > first_step else size
        self._bar.total = seen + round(per_step * (self.total_steps - step))
        self._bar.set_postfix_str(f"loss {logs['loss']:.4f}", refresh=False)
        self._bar.update(size)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        rate = self._examples / max(self._ended - self._began, 1e-9)
        self._bar.clear()
        print(f"{self._title}  {rate:,.1f} examples/s  {summary(logs)}", file=sys.stderr)

    def on_train_end(self, logs: Any = None) -> None:
        self._bar.close()
