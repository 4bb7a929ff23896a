"""What a fine-tuning run does between steps and epochs."""

import math
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.errors import log
from keras_bert_zoo.training.loop import is_lower_better

_STEPS_BETWEEN_SCALARS = 10


def merit(metric: str, value: float) -> float:
    """Higher is better."""
    return -value if is_lower_better(metric) else value


class KeepBest(keras.callbacks.Callback):
    """Saves the model after each best epoch, and stops after `patience` epochs without one."""

    def __init__(self, metric: str, folder: Path, patience: int | None) -> None:
        super().__init__()
        self.metric, self.folder, self.patience = metric, folder, patience
        self.best, self.best_epoch, self.last_epoch = -math.inf, 0, 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.last_epoch = epoch + 1
        current = merit(self.metric, logs[f"val_{self.metric}"])
        if current > self.best or not self.best_epoch:
            self.best, self.best_epoch = current, self.last_epoch
            self.model.save_pretrained(self.folder)
        elif self.patience and self.last_epoch - self.best_epoch >= self.patience:
            log.info("Stopping early: no better %s since epoch %d.", self.metric, self.best_epoch)
            self.model.stop_training = True


class Scalars(keras.callbacks.Callback):
    """TensorBoard scalars by step, under train/ and validation/."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.writers = {
            name: tf.summary.create_file_writer(str(folder / name))
            for name in ("train", "validation")
        }

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch % _STEPS_BETWEEN_SCALARS == 0:
            optimizer = self.model.optimizer
            rate = optimizer.learning_rate * optimizer.schedule(optimizer.iterations - 1)
            scalars = {"loss": logs["batch_loss"], "gradient_norm": logs["gradient_norm"]}
            self._write("train", scalars | {"learning_rate": rate})

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._write("validation", {k[4:]: v for k, v in logs.items() if k.startswith("val_")})
        self._write("train", {f"epoch_{k}": v for k, v in logs.items() if not k.startswith("val_")})
        for writer in self.writers.values():
            writer.flush()

    def on_train_end(self, logs: Any = None) -> None:
        for writer in self.writers.values():
            writer.close()

    def _write(self, name: str, scalars: dict[str, Any]) -> None:
        with self.writers[name].as_default(step=int(self.model.optimizer.iterations)):
            for tag, value in scalars.items():
                tf.summary.scalar(tag, value)
