"""`Task.fit`, `evaluate` and `predict`: Keras's arguments, on raw examples."""

import dataclasses
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.values import with_plain_numbers
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.errors import require
from keras_bert_zoo.finetuning import temperature_scaling
from keras_bert_zoo.finetuning.procedure import FineTuning, examples_of
from keras_bert_zoo.formats import sources
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.tasks import habits
from keras_bert_zoo.training.objective import Objective
from keras_bert_zoo.training.train import Plan, scalars, shared_seed, train


@with_plain_numbers
def evaluate(
    self: Any,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    verbose: Any = "auto",
    sample_weight: Any = None,
    steps: int | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    return_dict: bool = False,
) -> Any:
    """The loss and the compiled metrics, or else the official one; as a dict, every score."""
    data = self.held_out(x, y, sample_weight, batch_size)
    hooks = keras.callbacks.CallbackList(callbacks, model=self, epochs=1, steps=steps)
    hooks.on_test_begin()
    scores, _ = self.inference.evaluate(*data, batch_size, steps, verbose in ("auto", 1), hooks)
    hooks.on_test_end(scalars(scores))
    names = list(self.get_metrics_result()) or [n for n in self.metric_names if n in scores][:1]
    return scores if return_dict else [scores[n] for n in ("loss", *names) if n in scores]


@with_plain_numbers
def fit(
    self: Any,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    epochs: float | None = None,
    verbose: Any = "auto",
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    validation_split: float = 0.0,
    validation_data: Any = None,
    shuffle: bool = True,
    class_weight: Mapping[Any, float] | None = None,
    sample_weight: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: int | Sequence[int] = 1,
    seed: int | None = None,
    teacher: Any = None,
    unlabelled: Any = None,
    calibrate: bool = False,
) -> keras.callbacks.History:
    """As in Keras. `batch_size` is global; `seed` fixes the order, dropout and masks.

    Without `epochs`, they are chosen from the model and the data, as the rate is. `history.params`
    has both. With an optimizer of your own, or with `steps_per_epoch`, there is one, as in Keras.

    A `teacher`, a trained model or its folder, answers `x` and the `unlabelled` examples, and then
    `y` may be left out. `calibrate` fits a temperature on the validation rows at the end.
    """
    batch_size, seed = 32 if batch_size is None else batch_size, shared_seed(self, seed)
    is_positive = batch_size > 0 and (epochs is None or epochs > 0)
    require(is_positive, "batch_size and epochs must be positive.")
    if not self.compiled:
        self.compile()
    habits.check_nothing_is_ignored(self)
    if validation_split and validation_data is None:
        require(not isinstance(x, tf.data.Dataset), "a dataset cannot be split.")
        rows = self.checked_rows(x, y, sample_weight)
        (x, y, sample_weight), validation_data = rows.split(validation_split)
    held_out = _held_out(self, validation_data, validation_batch_size)
    if calibrate:
        temperature_scaling.check(self)
        require(held_out, "calibrate needs validation_data or validation_split.")
        require(
            isinstance(held_out, arrays.Rows), "calibrate needs lists or arrays, not a dataset."
        )
    is_stream = isinstance(unlabelled, tf.data.Dataset)
    require(not is_stream, "a teacher needs lists or arrays, not a dataset.")
    has_no_x = x is None and unlabelled is not None
    batches_per_step = self.execution.gradient_accumulation_steps
    tuning = FineTuning(
        model=self,
        training=None if has_no_x else examples_of(self, x, y, sample_weight),
        order=feeds.Order(batch_size, batches_per_step, shuffle, seed, steps_per_epoch),
        class_weights=class_weight,
        teacher=_checkpoint_of(teacher),
        unlabelled=None if unlabelled is None else self.checked_rows(unlabelled),
        validation=held_out if isinstance(held_out, arrays.Rows) else None,
        eval_batch_size=validation_batch_size,
        calibrate=calibrate,
        tunes_threshold="null_score_diff_threshold" not in self.given_settings,
    )
    given_rate = self.recipe and self.recipe.learning_rate
    schedule = tuning.schedule(given_rate, epochs)
    recipe = self.recipe and dataclasses.replace(self.recipe, learning_rate=schedule.learning_rate)
    if verbose and recipe and not (given_rate and epochs):
        print(tuning.describe(schedule, math.ceil(schedule.epochs)), file=sys.stderr)

    def validate() -> dict[str, Any]:
        assert held_out
        return self.inference.evaluate(*held_out, validation_batch_size, validation_steps)[0]

    def take_steps(feed: feeds.Feed, objective: Objective, steps: int) -> keras.callbacks.History:
        plan = Plan(
            steps=steps,
            seed=seed,
            recipe=recipe,
            execution=self.execution,
            validate=validate if held_out else None,
            validation_freq=validation_freq,
            callbacks=callbacks or (),
            verbose=verbose,
            initial_epoch=initial_epoch,
        )
        return train(self, feed, objective, plan)

    history = tuning.run(schedule.epochs, take_steps).record
    if recipe:
        history.params["learning_rate"] = schedule.learning_rate
    return history


def _checkpoint_of(teacher: Any) -> Checkpoint | None:
    if teacher is None:
        return None
    is_loaded = hasattr(teacher, "to_checkpoint")
    return teacher.to_checkpoint() if is_loaded else sources.read_checkpoint(teacher)


def _held_out(task: Any, data: Any, batch_size: int | None) -> tuple[Any, Any, Any] | None:
    if data is None:
        return None
    is_bare = not task.needs_answers and not isinstance(data, tuple)  # a list of texts
    x, y, weights = keras.utils.unpack_x_y_sample_weight((data,) if is_bare else data)
    return task.held_out(x, y, weights, batch_size)


@with_plain_numbers
def predict(
    self: Any,
    x: Any,
    batch_size: int | None = None,
    verbose: Any = "auto",
    steps: int | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
) -> Any:
    """Takes lists, arrays, pandas objects or a `tf.data.Dataset`, and keeps their order."""
    hooks = callbacks and keras.callbacks.CallbackList(callbacks, model=self, epochs=1, steps=steps)
    return self.inference.predict(x, batch_size, steps, verbose in ("auto", 1), hooks)
