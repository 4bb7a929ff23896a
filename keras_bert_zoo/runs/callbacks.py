"""What a run notes between steps and epochs."""

from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.errors import log
from keras_bert_zoo.runs.checkpoints import TrainingHistory
from keras_bert_zoo.runs.folder import EVENT_FOLDERS, RunFolder
from keras_bert_zoo.training.loop import signed_score

_STEPS_BETWEEN_SCALARS = 10
_CURVE_POINTS = 500


class _AtStep(keras.callbacks.Callback):
    def __init__(self) -> None:
        super().__init__()
        self.step = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.step = int(logs["step"])

    def has_passed(self, interval: int, logs: Any) -> bool:
        """Whether the latest call took the first step of an interval."""
        return (logs["step"] - 1) // interval > (self.step - 1) // interval


class BestEpochTracker(_AtStep):
    """Notes the best epoch, and stops after `patience` epochs without a better one."""

    def __init__(self, history: TrainingHistory, metric: str, patience: int | None) -> None:
        super().__init__()
        self.history, self.metric, self.patience = history, metric, patience

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if f"val_{self.metric}" not in logs:  # this epoch was not scored
            return
        history, current = self.history, signed_score(self.metric, logs[f"val_{self.metric}"])
        history.last_epoch = epoch + 1
        if history.best_score is None or current > history.best_score:
            history.best_score = current
            history.best_epoch = epoch + 1
            history.best_step = self.step
        elif self.patience and history.last_epoch - history.best_epoch >= self.patience:
            log.info(
                "Stopping early: no better %s since epoch %d.", self.metric, history.best_epoch
            )
            self.model.stop_training = history.is_stopped = True


class LossHistory(_AtStep):
    """Records the loss for loss.png."""

    def __init__(self, history: TrainingHistory) -> None:
        super().__init__()
        self.history = history

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.has_passed(self.params["epochs"] * self.params["steps"] // _CURVE_POINTS + 1, logs):
            self.history.training_losses.append([logs["step"], logs["batch_loss"]])
        super().on_train_batch_end(batch, logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if "val_loss" in logs:
            self.history.held_out_losses.append([self.step, logs["val_loss"]])


class TensorBoardLogger(_AtStep):
    """TensorBoard scalars by step, under train/ and validation/."""

    def __init__(self, run: RunFolder) -> None:
        super().__init__()
        self.run = run
        self.writers: dict[str, Any] = {}

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        is_due = self.has_passed(_STEPS_BETWEEN_SCALARS, logs)
        super().on_train_batch_end(batch, logs)
        if is_due:
            optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
            rate = optimizer.learning_rate * optimizer.schedule(optimizer.iterations - 1)
            scalars = {"loss": logs["batch_loss"], "gradient_norm": logs["gradient_norm"]}
            self._write("train", scalars | {"learning_rate": rate})

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._write("validation", {k[4:]: v for k, v in logs.items() if k.startswith("val_")})
        self._write("train", {f"epoch_{k}": v for k, v in logs.items() if not k.startswith("val_")})
        for writer in self.writers.values():
            writer.flush()

    def close(self) -> None:
        for writer in self.writers.values():
            writer.close()

    def _write(self, name: str, scalars: dict[str, Any]) -> None:
        self.writers = self.writers or {
            folder: tf.summary.create_file_writer(
                str(self.run.tensorboard / folder), filename_suffix=self.run.event_suffix
            )
            for folder in EVENT_FOLDERS
        }
        with self.writers[name].as_default(step=self.step):
            for tag, value in scalars.items():
                tf.summary.scalar(tag, value)
