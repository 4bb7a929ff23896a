"""The one way to train: for `Task.fit`, `zoo.fit` and the commands alike.

Keras's own `fit` cannot take strings, and its training step is wrong on several replicas.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import private, strategies
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.batches.feeds import Feed
from keras_bert_zoo.metrics import ranking
from keras_bert_zoo.specs.training import Execution, Recipe
from keras_bert_zoo.training import loop
from keras_bert_zoo.training.fitting import fitted
from keras_bert_zoo.training.objective import Objective
from keras_bert_zoo.training.optimizer import AdamW
from keras_bert_zoo.training.step import TrainingStep


@dataclass(frozen=True, kw_only=True)
class Plan:
    steps: int
    seed: int  # for dropout and for what the objective corrupts
    recipe: Recipe | None = None  # for a fresh optimizer, in place of the model's own
    execution: Execution = Execution()
    validate: Callable[[], Mapping[str, Any]] | None = None
    validation_freq: int | Sequence[int] = 1
    callbacks: Sequence[keras.callbacks.Callback] = ()
    verbose: Any = "auto"
    initial_epoch: int = 0


def train(
    model: keras.Model, feed: Feed, objective: Objective, plan: Plan
) -> keras.callbacks.History:
    lengths, epochs = loop.epoch_lengths(plan.steps, feed.steps_per_epoch), plan.validation_freq
    if isinstance(epochs, int):
        epochs = range(epochs, len(lengths) + 1, epochs)

    def scores_after(epoch: int, callbacks: keras.callbacks.CallbackList) -> dict[str, float]:
        if plan.validate is None or epoch + 1 not in epochs:
            return {}
        callbacks.on_test_begin()
        result = plan.validate()
        scores = scalars(result) | {name: result[name] for name in model.get_metrics_result()}
        callbacks.on_test_end(scores)
        return scores

    metric_names = model.evaluator.metric_names if hasattr(model, "task_name") else ()
    loop.tell_directions(plan.callbacks, (*metric_names, *ranking.NAMES))
    if plan.recipe is not None:
        renew_optimizer(model, plan.recipe, sum(lengths[plan.initial_epoch :]))
    feed = corrupted(feed, objective, plan.seed)
    with (
        fitted(model, feed, objective, plan.execution) as fitting,
        private.without_loss_tracker(model),
    ):
        step = TrainingStep(model, objective, plan.seed, plan.execution, fitting)
        epochs_of = loop.Loop(step, feed, lengths, scores_after, plan.callbacks, plan.verbose)
        return epochs_of.run(plan.initial_epoch)


def corrupted(feed: Feed, objective: Objective, seed: int) -> Feed:
    """The elements as the training step sees them."""

    @tf.autograph.experimental.do_not_convert
    def corrupt(number: tf.Tensor, element: Element) -> Element:
        return objective.corrupt(element, tf.stack([seed, number]))

    return feed._replace(from_step=lambda *at: feed.from_step(*at).map(corrupt))


def renew_optimizer(model: keras.Model, recipe: Recipe, steps: int | None) -> None:
    model.optimizer = None  # the last one's state goes before the next one's is made
    with model.distribute_strategy.scope():
        optimizer = AdamW.from_recipe(recipe, steps)
        if model.dtype_policy.name == "mixed_float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    model.optimizer = optimizer


def shared_seed(model: keras.Model, seed: int | None) -> int:
    """The given seed or a random one, and the same on every worker."""
    seed = random.randrange(2**31) if seed is None else seed
    return int(strategies.from_chief(model.distribute_strategy, tf.constant(seed, tf.int64)))


def scalars(scores: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if isinstance(value, float)}
