"""`Task.fit`, `evaluate` and `predict`: Keras's arguments, on raw examples."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.batches import elements, feeds
from keras_bert_zoo.errors import require
from keras_bert_zoo.finetuning import distillation, few_shot, new_labels, temperature_scaling
from keras_bert_zoo.formats import sources
from keras_bert_zoo.tasks import habits
from keras_bert_zoo.training.train import Plan, scalars, shared_seed, train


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


def fit(
    self: Any,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    epochs: float = 1,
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

    A `teacher`, a trained model or its folder, answers `x` and the `unlabelled` examples, and then
    `y` may be left out. `calibrate` fits a temperature on the validation rows at the end.
    """
    batch_size, seed = 32 if batch_size is None else batch_size, shared_seed(self, seed)
    require(batch_size > 0 and epochs > 0, "batch_size and epochs must be positive.")
    if not self.compiled:
        self.compile()
    habits.check_nothing_is_ignored(self)
    if validation_split and validation_data is None:
        require(not isinstance(x, tf.data.Dataset), "a dataset cannot be split.")
        rows = self.checked_rows(x, y, sample_weight)
        (x, y, sample_weight), validation_data = rows.split(validation_split)
    merged = self.execution.gradient_accumulation_steps
    order = feeds.Order(batch_size, merged, shuffle, seed, steps_per_epoch)
    held_out = _rows_to_calibrate_on(self, validation_data) if calibrate else None
    if teacher is None:
        require(unlabelled is None, "unlabelled examples need a teacher.")
        feed = self.feed(x, y, sample_weight, order)
    else:
        feed = _taught_feed(self, teacher, (x, y, sample_weight), unlabelled, order)
    validate = _validator(self, validation_data, validation_batch_size, validation_steps)
    how = (self.recipe, self.execution, validate, validation_freq, callbacks or (), verbose)
    plan = Plan(feed.steps_in(epochs), seed, *how, initial_epoch)
    _solve_head(self, (x, y, sample_weight), class_weight)
    new_labels.start(self, feed, class_weight)
    history = train(self, feed, self.objective(class_weight), plan)
    _solve_head(self, (x, y, sample_weight), class_weight)
    if held_out:
        temperature_scaling.fit(self, held_out, validation_batch_size)
    return history


def _rows(task: Any, data: tuple[Any, ...], needed_by: str) -> arrays.Rows:
    is_raw = not isinstance(data[0], tf.data.Dataset) and not elements.is_preprocessed(data[0])
    require(is_raw, f"{needed_by} needs lists or arrays, not a dataset.")
    return task.checked_rows(*data)


def _solve_head(task: Any, data: tuple[Any, ...], class_weight: Any) -> None:
    if few_shot.is_on(task):
        few_shot.solve_head(task, _rows(task, data, "few_shot"), class_weight)


def _rows_to_calibrate_on(task: Any, data: Any) -> arrays.Rows:
    temperature_scaling.check(task)
    require(data is not None, "calibrate needs validation_data or validation_split.")
    return _rows(task, keras.utils.unpack_x_y_sample_weight(data), "calibrate")


def _taught_feed(
    student: Any, teacher: Any, data: tuple[Any, ...], unlabelled: Any, order: feeds.Order
) -> feeds.Feed:
    is_loaded = hasattr(teacher, "to_checkpoint")
    checkpoint = teacher.to_checkpoint() if is_loaded else sources.read_checkpoint(teacher)
    distillation.enrol(student, checkpoint)
    sets = [_rows(student, own, "a teacher") for own in (data, (unlabelled,)) if own[0] is not None]
    inputs = {frozenset(student.takes.names_in(rows.x)) for rows in sets}
    require(len(inputs) < 2, "the unlabelled examples must have the same inputs as x.")
    ask = distillation.asking(distillation.teacher_for(student, checkpoint), student)
    return distillation.feed(student, sets, ask, order)


def _validator(task: Any, data: Any, batch_size: int | None, steps: int | None) -> Any:
    if data is None:
        return None
    is_bare = not task.needs_answers and not isinstance(data, tuple)  # a list of texts
    x, y, weights = keras.utils.unpack_x_y_sample_weight((data,) if is_bare else data)
    checked = task.held_out(x, y, weights, batch_size)
    return lambda: task.inference.evaluate(*checked, batch_size, steps)[0]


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
