"""`Task.fit` and `Task.evaluate`: Keras's arguments, on raw examples."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.batches import feeds
from keras_bert_zoo.errors import require
from keras_bert_zoo.tasks import few_shot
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
    scores, _ = self.inference.evaluate(*data, batch_size, steps, verbose in ("auto", 1))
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
) -> keras.callbacks.History:
    """As in Keras. `batch_size` is global; `seed` fixes the order, dropout and masks."""
    batch_size, seed = 32 if batch_size is None else batch_size, shared_seed(self, seed)
    require(batch_size > 0 and epochs > 0, "batch_size and epochs must be positive.")
    if not self.compiled:
        self.compile()
    if validation_split and validation_data is None:
        require(not isinstance(x, tf.data.Dataset), "a dataset cannot be split.")
        rows = self.checked_rows(x, y, sample_weight)
        (x, y, sample_weight), validation_data = rows.split(validation_split)
    merged = self.execution.gradient_accumulation_steps
    order = feeds.Order(batch_size, merged, shuffle, seed, steps_per_epoch)
    feed = self.feed(x, y, sample_weight, order)
    validate = _validator(self, validation_data, validation_batch_size, validation_steps)
    how = (self.recipe, self.execution, validate, validation_freq, callbacks or (), verbose)
    plan = Plan(feed.steps_in(epochs), seed, *how, initial_epoch)
    if not few_shot.is_on(self):
        return train(self, feed, self.objective(class_weight), plan)
    require(not isinstance(x, tf.data.Dataset), "few_shot needs lists or arrays, not a dataset.")
    rows = self.checked_rows(x, y, sample_weight)
    few_shot.solve_head(self, rows, class_weight)
    history = train(self, feed, self.objective(class_weight), plan)
    few_shot.solve_head(self, rows, class_weight)
    return history


def _validator(task: Any, data: Any, batch_size: int | None, steps: int | None) -> Any:
    if data is None:
        return None
    is_bare = not task.needs_answers and not isinstance(data, tuple)  # a list of texts
    x, y, weights = keras.utils.unpack_x_y_sample_weight((data,) if is_bare else data)
    checked = task.held_out(x, y, weights, batch_size)
    return lambda: task.inference.evaluate(*checked, batch_size, steps)[0]
