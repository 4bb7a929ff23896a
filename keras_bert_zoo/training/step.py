"""The one training step: sum the loss, count the items, all-reduce, divide, clip, apply.

Keras's own step averages each replica's mean and clips before the all-reduce, so its update depends
on the number of replicas. This one does not.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_bert_zoo.errors import require

_CLIPPINGS = ("global_clipnorm", "clipnorm", "clipvalue")
_SEEDS_PER_STEP = 2**13  # more than any model has dropouts


class Measured(NamedTuple):
    """What an objective finds in one batch."""

    sums: dict[str, tf.Tensor]  # float32 scalars, among them "loss" and "items"
    metric_inputs: tuple[tf.Tensor, ...]  # per item: target, prediction, weight, whether it counts


def build_metrics(model: keras.Model, measured: Measured) -> None:
    """Their variables cannot be made on a replica, so this comes first. Only shapes are read."""
    if model._compile_metrics is not None and not model._compile_metrics.built:
        with model.distribute_strategy.scope():
            model._compile_metrics.build(*measured.metric_inputs[:2])


def update_metrics(model: keras.Model, measured: Measured) -> None:
    """Feeds the metrics that were given to `compile` with the items that have a target."""
    if model._compile_metrics is not None:
        *inputs, real = measured.metric_inputs
        model._compile_metrics.update_state(*(tf.boolean_mask(t, real > 0) for t in inputs))


# batch, targets, a weight per row, the dropout seed
Objective = Callable[[dict[str, tf.Tensor], tf.Tensor, tf.Tensor, tf.Tensor], Measured]


class TrainingStep:
    """Call it with an iterator of distributed batches; it returns the global batch's sums."""

    def __init__(self, model: keras.Model, objective: Objective, seed: int) -> None:
        self.model, self.objective, self.seed = model, objective, seed
        self.optimizer = model.optimizer
        self.strategy = model.distribute_strategy
        self.variables = list(model.trainable_variables)
        self.replicas = self.strategy.num_replicas_in_sync
        require(self.variables, "the model has no trainable weight.")
        # A LossScaleOptimizer keeps these settings in the optimizer that it wraps.
        self.inner = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        require(
            self.replicas == 1 or not self.inner.gradient_accumulation_steps,
            "a Keras optimizer's gradient_accumulation_steps works on one replica only.",
        )
        # An optimizer that accumulates has to clip by itself, once it has the whole gradient.
        names = () if self.inner.gradient_accumulation_steps else _CLIPPINGS
        self.clipping = {name: getattr(self.inner, name) for name in names}
        if not self.optimizer.built:
            with self.strategy.scope():
                self.optimizer.build(self.variables)
        # XLA goes around the forward and backward pass only: it cannot hold the all-reduce.
        self._gradients = self._differentiate
        if model.jit_compile:
            self._gradients = tf.function(self._differentiate, jit_compile=True)
        self._run = self._step if model.run_eagerly else tf.function(self._step, autograph=False)

    def distribute(self, batches: tf.data.Dataset) -> Any:
        """The iterator to call the step with."""
        if self.model._compile_metrics is not None and not self.model._compile_metrics.built:
            traced = tf.function(self.objective, autograph=False)
            seed = tf.TensorSpec([2], tf.int64)
            example = traced.get_concrete_function(*batches.element_spec, seed)
            build_metrics(self.model, example.structured_outputs)
        return iter(self.strategy.experimental_distribute_dataset(batches))

    def __call__(self, batches: Any) -> dict[str, float]:
        return {name: float(value) for name, value in self._run(batches).items()}

    def _step(self, batches: Any) -> dict[str, tf.Tensor]:
        # Around all replicas: they take turns inside `apply`, and share the optimizer.
        with _switched_off(self.inner, self.clipping):
            sums = self.strategy.run(self._on_replica, args=next(batches))
        return self.strategy.experimental_local_results(sums)[0]

    def _differentiate(self, *inputs: Any) -> tuple[list[tf.Tensor | None], Measured]:
        with tf.GradientTape() as tape:
            measured = self.objective(*inputs)
            loss = self.optimizer.scale_loss(measured.sums["loss"])
        gradients = tape.gradient(loss, self.variables)
        return [None if g is None else tf.convert_to_tensor(g) for g in gradients], measured

    @tf.autograph.experimental.do_not_convert
    def _on_replica(
        self, batch: Mapping[str, tf.Tensor], targets: tf.Tensor, weights: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        context = tf.distribute.get_replica_context()
        step = tf.cast(self.optimizer.iterations, tf.int64)
        replica = tf.cast(context.replica_id_in_sync_group, tf.int64)
        seed = tf.stack([self.seed + replica * 2**32, (step + 1) * _SEEDS_PER_STEP])
        if self.model.jit_compile:
            batch = _bucketed(batch)
        found, measured = self._gradients(batch, targets, weights, seed)
        update_metrics(self.model, measured)

        variables = [v for v, g in zip(self.variables, found, strict=True) if g is not None]
        gradients, sums = [g for g in found if g is not None], measured.sums
        if self.replicas > 1:
            gradients, sums = context.all_reduce("SUM", (gradients, sums))
        return sums | {"gradient_norm": self._apply(gradients, variables, sums["items"])}

    def _apply(
        self, summed: list[tf.Tensor], variables: list[keras.Variable], items: tf.Tensor
    ) -> tf.Tensor:
        """Takes the step, and returns the true gradient's norm before clipping."""
        loss_scale = self.optimizer.scale_loss(tf.ones([]))
        to_true = 1 / (tf.maximum(items, 1) * loss_scale)
        norm = tf.linalg.global_norm(summed) * to_true
        # Keras optimizers undo the loss scale and sum across replicas again.
        to_handed = loss_scale / self.replicas
        if limit := self.clipping.get("clipnorm"):
            handed = [tf.clip_by_norm(g * to_true, limit) * to_handed for g in summed]
        elif limit := self.clipping.get("clipvalue"):
            handed = [tf.clip_by_value(g * to_true, -limit, limit) * to_handed for g in summed]
        else:
            limit = self.clipping.get("global_clipnorm")
            factor = to_true * to_handed * (limit / tf.maximum(norm, limit) if limit else 1.0)
            handed = [g * factor for g in summed]
        self.optimizer.apply(handed, variables)
        return norm


@contextlib.contextmanager
def _switched_off(optimizer: Any, limits: Mapping[str, float | None]) -> Iterator[None]:
    for name in limits:
        setattr(optimizer, name, None)
    try:
        yield
    finally:
        for name, limit in limits.items():
            setattr(optimizer, name, limit)


def _round_up(size: tf.Tensor, least: int, per_doubling: int) -> tf.Tensor:
    sizes = sorted(
        {round(least * 2 ** (n / per_doubling) / 8) * 8 for n in range(20 * per_doubling)}
    )
    return tf.gather(sizes, tf.searchsorted(sizes, [size])[0])


def _bucketed(batch: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Rounds the width and the token count up, so that XLA compiles for only a few shapes."""
    width = tf.shape(batch["input_ids"])[-1]
    padding = [[0, 0]] * (batch["input_ids"].shape.rank - 1) + [
        [0, _round_up(width, 32, 1) - width]
    ]
    widened = {name: tf.pad(batch[name], padding) for name in ("input_ids", "segment_ids")}
    return {**batch, **widened, "capacity": _round_up(tf.reduce_sum(batch["lengths"]), 64, 3)}
