"""What the training step asks of a model: sums over a batch, which it divides only at the end."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

PER_ROW = "/row"  # ends the name of a sum that is over rows, not over items
_COUNTS = ("items", "rows")


class Measured(NamedTuple):
    sums: dict[str, tf.Tensor]  # float32 scalars, among them "loss", "items" and "rows"
    metric_inputs: tuple[tf.Tensor, ...]  # per item: target, prediction, weight, whether it counts


class Objective(NamedTuple):
    # Of a batch, its targets, a weight per row, and the dropout seed or None.
    measure: Callable[[dict[str, tf.Tensor], tf.Tensor, tf.Tensor, Any], Measured]
    # Counts in a batch and its targets. `measure` finds the global batch's under "census".
    census: Callable[[dict[str, tf.Tensor], tf.Tensor], tf.Tensor] | None = None


def means(sums: Mapping[str, float]) -> dict[str, float]:
    return {
        name.removesuffix(PER_ROW): total / max(sums[_COUNTS[name.endswith(PER_ROW)]], 1)
        for name, total in sums.items()
        if name not in _COUNTS
    }


def lacks_built_metrics(model: keras.Model) -> bool:
    return model._compile_metrics is not None and not model._compile_metrics.built


def build_metrics(model: keras.Model, objective: Objective, element_spec: Any) -> None:
    """Their variables cannot be made on a replica, so this comes first. Nothing is computed."""
    if lacks_built_metrics(model):
        traced = tf.function(objective.measure, autograph=False)
        build_metrics_for(
            model, traced.get_concrete_function(*element_spec, None).structured_outputs
        )


def build_metrics_for(model: keras.Model, measured: Measured) -> None:
    if lacks_built_metrics(model):
        with model.distribute_strategy.scope():
            model._compile_metrics.build(*measured.metric_inputs[:2])


def update_metrics(model: keras.Model, measured: Measured) -> None:
    """Feeds the metrics that were given to `compile` with the items that have a target."""
    if model._compile_metrics is not None:
        *inputs, real = measured.metric_inputs
        model._compile_metrics.update_state(*(tf.boolean_mask(t, real > 0) for t in inputs))
