"""The one training step: sum the loss, count the items, all-reduce, divide, clip, apply.

Keras's own step averages each replica's mean and clips before the all-reduce, so its update depends
on the number of replicas. This one does not.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_bert_zoo.backend import private, strategies
from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.batches import shapes
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.batches.feeds import Share, without_autotuning
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.specs.training import Execution
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.training import fused_adam, slices, sparse_adam
from keras_bert_zoo.training import objective as measuring
from keras_bert_zoo.training.fitting import Fitting
from keras_bert_zoo.training.objective import LossSums, Objective
from keras_bert_zoo.training.optimizer import AdamW

_CLIPPINGS = ("global_clipnorm", "clipnorm", "clipvalue")
_HUGE = 2**26  # weights
_SEEDS_PER_STEP = 2**13  # more than any model has dropouts
_MOST_SLICES = 2**16  # of one replica's batch
_SPREAD = 0x9E3779B1  # odd, so that no two multiples agree in their lower 32 bits

Gradients = list[tf.Tensor | None]
Sums = dict[str, tf.Tensor]


class StepResult(NamedTuple):
    sums: dict[str, float]  # of the objective, over the global batches
    gradient_norm: float  # the last step's, before clipping
    is_stopping: bool  # whether any worker has asked for that

    @classmethod
    def of(cls, tensors: Sums) -> "StepResult":
        sums = {name: float(value) for name, value in tensors.items()}
        return cls(sums, sums.pop("gradient_norm"), sums.pop("stop") > 0)


class TrainingStep:
    def __init__(
        self,
        model: keras.Model,
        objective: Objective,
        seed: int,
        execution: Execution,
        fitting: Fitting | None = None,
    ) -> None:
        self.fitting = fitting = fitting or Fitting(is_static=execution.static_shapes)
        self.model, self.objective, self.seed, self.execution = model, objective, seed, execution
        self.optimizer = model.optimizer
        self.strategy = model.distribute_strategy
        self.variables = list(model.trainable_variables)
        self.replicas = self.strategy.num_replicas_in_sync
        require(
            self.variables,
            "the model has no trainable weight. Set `trainable` on a layer, and compile again.",
        )
        # A LossScaleOptimizer keeps these settings in the optimizer that it wraps.
        self.inner = getattr(self.optimizer, "inner_optimizer", self.optimizer)
        self.skips_overflows = self.inner is not self.optimizer
        # Keras's first loss scale suits a mean. A sum would overflow it for several steps.
        self._headroom = 2.0**10 if self.skips_overflows else 1.0
        require(
            self.replicas == 1 or not self.inner.gradient_accumulation_steps,
            "a Keras optimizer's gradient_accumulation_steps works on one replica only. Give "
            "compile(gradient_accumulation_steps=...) instead.",
        )
        if objective.compares_rows:
            self._check_whole_batches()
        # An optimizer that accumulates has to clip by itself, once it has the whole gradient.
        names = () if self.inner.gradient_accumulation_steps else _CLIPPINGS
        self.clipping = {name: getattr(self.inner, name) for name in names}
        if not self.optimizer.built:
            with self.strategy.scope():
                self.optimizer.build(self.variables)
        is_summed = self.replicas > 1 or execution.gradient_accumulation_steps > 1
        self._is_compiled = model.jit_compile or fitting.is_static
        is_ours = type(self.optimizer) is AdamW and not self.optimizer.gradient_accumulation_steps
        is_plain = strategies.has_only_cpus() and not (is_summed or self._is_compiled)
        self._is_tuned_for_cpu = is_ours and is_plain  # by `sparse_adam` and `fused_adam`
        # On one CPU, the graph optimizer takes over a second and makes the step no faster. With a
        # huge token table, though, it lowers the peak memory.
        is_huge = any(math.prod(variable.shape) >= _HUGE for variable in self.variables)
        is_asked_for = any(tf.config.optimizer.get_experimental_options().values())
        self._skips_grappler = is_plain and not (is_asked_for or is_huge)
        self._gradients, self._program = self._differentiate, self.on_replica
        if fitting.needs_jit and strategies.is_default(self.strategy):
            self._program = tf.function(self.on_replica, jit_compile=True, autograph=False)
        elif fitting.needs_jit or model.jit_compile:  # XLA cannot hold the all-reduce
            self._gradients = tf.function(self._differentiate, jit_compile=True)
        self._run, self._iterator = tf.function(self._steps, autograph=False), None
        self._run_on_batch = self._step_on if model.run_eagerly else Traced(self._step_on)

    def _check_whole_batches(self) -> None:
        accumulates = self.execution.gradient_accumulation_steps > 1
        require(
            self.replicas == 1 or not (accumulates or self.model.jit_compile),
            "this loss compares the rows of all replicas, which they cannot exchange under "
            "gradient_accumulation_steps or jit_compile. For memory, set recompute_activations.",
        )
        if accumulates or self.inner.gradient_accumulation_steps:
            log.warning(
                "Accumulation adds no negatives: a row is compared within its own batch. For a "
                "larger batch in the same memory, set recompute_activations."
            )

    def distribute(self, make_dataset: Callable[[Share], tf.data.Dataset]) -> Any:
        """The iterator to call the step with."""

        def of_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
            count = self.replicas // context.num_input_pipelines
            replicas = range(
                context.input_pipeline_id * count, (context.input_pipeline_id + 1) * count
            )
            parts = self.execution.gradient_accumulation_steps
            dataset = make_dataset(Share(replicas, self.replicas, self.fitting.is_static, parts))
            measuring.build_metrics_for(self.model, self.objective, dataset.element_spec)
            return without_autotuning(dataset.prefetch(2 * count))

        return iter(self.strategy.distribute_datasets_from_function(of_worker))

    def __call__(self, iterator: Any, count: int = 1, wants_to_stop: bool = False) -> StepResult:
        arguments = (iterator, tf.constant(count), tf.constant(float(wants_to_stop)))
        if self.model.run_eagerly or tf.config.functions_run_eagerly():
            return StepResult.of(self._steps(*arguments))
        with private.without_grappler() if self._skips_grappler else contextlib.nullcontext():
            if iterator is not self._iterator:  # finding the trace is 5% of a small model's step
                self._iterator, self._trace = iterator, self._run.get_concrete_function(*arguments)
            return StepResult.of(self._trace(*arguments))

    def on_batch(self, element: Element) -> StepResult:
        """One step on a global batch that is at hand."""
        first_row = tf.cast(self.optimizer.iterations, tf.int64) * 2**24
        element = self.objective.corrupt(element, tf.stack([self.seed, first_row]))
        specs = tf.nest.map_structure(tf.type_spec_from_value, element)
        measuring.build_metrics_for(self.model, self.objective, specs)
        return StepResult.of(self._run_on_batch(element))

    def _step_on(self, element: Element) -> Sums:
        def on_own_rows() -> Sums:
            number = tf.distribute.get_replica_context().replica_id_in_sync_group
            return self.on_replica(element.part(number, self.replicas)[0], tf.zeros([]))

        with _plain(self.inner, self.clipping):
            return self.strategy.experimental_local_results(self.strategy.run(on_own_rows))[0]

    def _steps(self, iterator: Any, count: tf.Tensor, stop: tf.Tensor) -> Sums:
        @tf.autograph.experimental.do_not_convert
        def narrowed_step(element: Element) -> Sums:
            return self._program(self.fitting.narrowed(element), stop)

        def one(_: Any = None) -> Sums:
            with _plain(self.inner, self.clipping):  # around all replicas, which share it
                sums = self.strategy.run(narrowed_step, args=(next(iterator),))
            return self.strategy.experimental_local_results(sums)[0]

        if self.execution.steps_per_execution == 1:
            return one()
        each = _repeated(lambda number, state: (one(), state), count, ())[0]
        return {n: v[-1] if n == "gradient_norm" else tf.reduce_sum(v) for n, v in each.items()}

    def as_compiled(self, element: Element) -> Sums:
        """The step of one replica, for a caller that compiles it by itself."""
        with _plain(self.inner, self.clipping):
            return self.on_replica(element, tf.zeros([]))

    @tf.autograph.experimental.do_not_convert
    def on_replica(self, element: Element, stop: tf.Tensor) -> Sums:
        """One step, on one replica's rows. On a TPU, this is what gets compiled."""
        context = tf.distribute.get_replica_context()
        count = self.objective.global_counts
        global_counts = self._over_replicas(count(element)) if count else None
        parts = self.execution.gradient_accumulation_steps
        step = tf.cast(self.optimizer.iterations, tf.int64)
        fitting, footprint = self.fitting, self.fitting.footprint
        streams = _MOST_SLICES if footprint or fitting.can_overflow else parts  # of dropout

        def of_rows(rows: Element, number: Any) -> tuple[Gradients, Sums]:
            return fitting.at_its_width(lambda batch: of_batch(batch, rows, number), rows.batch)

        def of_batch(batch: Batch, rows: Element, number: Any) -> tuple[Gradients, Sums]:
            if fitting.is_static:
                batch = shapes.with_fixed_capacity(batch, fitting.capacity)
            elif self.model.jit_compile:
                batch = shapes.bucketed(batch)
            stream = tf.cast(context.replica_id_in_sync_group * streams + number, tf.int64)
            seed = tf.stack([self.seed + stream * 2**32, (step + 1) * _SEEDS_PER_STEP])
            if self._is_compiled:  # XLA reads only the lower half of each number
                seed += seed // 2**32 * _SPREAD
            gradients, loss_sums = self._gradients(rows._replace(batch=batch), seed, global_counts)
            measuring.update_metrics(self.model, loss_sums)
            return gradients, loss_sums.sums

        def of_part(number: Any) -> tuple[Gradients, Sums]:
            rows = element.part(number, parts)[0]
            if not (fitting.capacity and fitting.can_overflow):
                return of_rows(rows, number)
            turns, most = shapes.parts_within(rows.batch, fitting.capacity), rows.weights.shape[0]
            return self._accumulated(
                lambda turn: of_rows(rows.only(turns == turn), number * most + turn),
                turns[-1] + 1,
                most,
            )

        if footprint:
            local_gradients, sums = slices.summed(of_rows, element, footprint, parts)
            local_gradients = list(map(self._as_handed, local_gradients, self.variables))
        else:
            local_gradients, sums = of_part(0) if parts == 1 else self._accumulated(of_part, parts)
        variables = [
            v for v, g in zip(self.variables, local_gradients, strict=True) if g is not None
        ]
        gradients, sums = self._over_replicas(
            ([g for g in local_gradients if g is not None], sums | {"stop": tf.identity(stop)})
        )
        return sums | {"gradient_norm": self._apply(gradients, variables, sums["items"])}

    def _over_replicas(self, values: Any) -> Any:
        context = tf.distribute.get_replica_context()
        return context.all_reduce("SUM", values) if self.replicas > 1 else values

    def _differentiate(self, *inputs: Any) -> tuple[Gradients, LossSums]:
        with tf.GradientTape() as tape:
            loss_sums = self.objective.measure(*inputs)
            loss = self.optimizer.scale_loss(loss_sums.sums["loss"]) / self._headroom
        gradients = tape.gradient(loss, self.variables)
        return list(map(self._as_handed, gradients, self.variables)), loss_sums

    def _as_handed(self, gradient: Any, variable: keras.Variable) -> Any:
        is_large = math.prod(variable.shape) >= sparse_adam.KEPT_AS_ROWS
        if self._is_tuned_for_cpu and is_large and isinstance(gradient, tf.IndexedSlices):
            return sparse_adam.RowGradient.of(gradient)
        return None if gradient is None else tf.convert_to_tensor(gradient)

    def _accumulated(
        self, of_part: Callable[[Any], tuple[Gradients, Sums]], parts: Any, most: int | None = None
    ) -> tuple[Gradients, Sums]:
        """XLA needs `most` if `parts` is a tensor."""
        part_gradients: Gradients = []

        def add(number: tf.Tensor, totals: list[tf.Tensor]) -> tuple[Sums, list[tf.Tensor]]:
            part_gradients[:], sums = of_part(number)
            added = [t if g is None else t + g for t, g in zip(totals, part_gradients, strict=True)]
            for total, variable in zip(added, self.variables, strict=True):
                total.set_shape(variable.shape)  # ensure_shape would make it dynamic for XLA
            return sums, added

        zeros = [tf.zeros(variable.shape, variable.dtype) for variable in self.variables]
        each, totals = _repeated(add, parts, zeros, most)
        gradients = [
            None if g is None else total for total, g in zip(totals, part_gradients, strict=True)
        ]
        return gradients, {name: tf.reduce_sum(values) for name, values in each.items()}

    def _apply(
        self, gradients: list[Any], variables: list[keras.Variable], items: tf.Tensor
    ) -> tf.Tensor:
        """Takes the step, and returns the true gradient's norm before clipping.

        An overflow on one replica is in every replica's sum, so all of them skip the step.
        """
        summed = [g.values if isinstance(g, sparse_adam.RowGradient) else g for g in gradients]
        loss_scale = self.optimizer.scale_loss(tf.ones([]))  # which the optimizer undoes itself
        to_true = self._headroom / (tf.maximum(items, 1) * loss_scale)
        norm_of, scaled = tf.linalg.global_norm, operator.mul
        if self._is_tuned_for_cpu:
            norm_of, scaled = fused_adam.global_norm, fused_adam.scaled
        norm = norm_of(summed) * to_true
        if limit := self.clipping.get("clipnorm"):
            handed = [tf.clip_by_norm(g * to_true, limit) * loss_scale for g in summed]
        elif limit := self.clipping.get("clipvalue"):
            # Clipping would turn an overflow into a finite value, and `0 * norm` keeps it in sight.
            scale = loss_scale + 0 * norm
            handed = [tf.clip_by_value(g * to_true, -limit, limit) * scale for g in summed]
        else:
            limit = self.clipping.get("global_clipnorm")
            factor = to_true * loss_scale * (limit / tf.maximum(norm, limit) if limit else 1.0)
            handed = [scaled(g, factor) for g in summed]
        for index, gradient in enumerate(gradients):
            if isinstance(gradient, sparse_adam.RowGradient):
                handed[index] = gradient.with_values(handed[index])
        self.optimizer.apply(handed, variables)
        return norm


def _repeated(
    body: Callable[[tf.Tensor, Any], tuple[Sums, Any]],
    count: Any,
    state: Any,
    most: int | None = None,
) -> tuple[Sums, Any]:
    """A loop that traces `body` once. Gives each of its scalars by turn, and the last state."""
    names: list[str] = []

    def turn(number: tf.Tensor, rows: tf.TensorArray, state: Any) -> tuple[Any, ...]:
        scalars, state = body(number, state)
        names[:] = scalars
        return number + 1, rows.write(number, tf.stack(list(scalars.values()))), state

    start = (tf.constant(0), tf.TensorArray(tf.float32, most or count), state)
    _, rows, state = tf.while_loop(lambda n, *_: n < count, turn, start, parallel_iterations=1)
    return dict(zip(names, tf.unstack(rows.stack(), len(names), axis=1), strict=True)), state


@contextlib.contextmanager
def _plain(optimizer: Any, limits: Mapping[str, float | None]) -> Iterator[None]:
    """Keeps an optimizer from clipping and from summing across replicas, which are done by then."""
    for name in limits:
        setattr(optimizer, name, None)
    try:
        with private.without_all_reduce(optimizer):
            yield
    finally:
        for name, limit in limits.items():
            setattr(optimizer, name, limit)
