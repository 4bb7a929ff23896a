"""What `train` minimizes: sums over a batch, which the step divides only at the end."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_bert_zoo.backend import private
from keras_bert_zoo.batches.elements import Element

PER_ROW = "/row"  # ends the name of a sum that is over rows, not over items
_COUNTS = ("items", "rows")
_BINARY, _BY_COLUMN = (
    tuple(getattr(keras.metrics, name) for name in names.split())
    for names in (
        "AUC Precision Recall TruePositives TrueNegatives FalsePositives FalseNegatives "
        "PrecisionAtRecall RecallAtPrecision SensitivityAtSpecificity SpecificityAtSensitivity "
        "BinaryAccuracy BinaryCrossentropy BinaryIoU",
        "FBetaScore CategoricalAccuracy CategoricalCrossentropy TopKCategoricalAccuracy",
    )
)


class LossSums(NamedTuple):
    sums: dict[str, tf.Tensor]  # float32 scalars, among them "loss", "items" and "rows"
    # Per item: target, prediction, weight, whether it counts. Each has the outputs' structure.
    metric_inputs: tuple[Any, ...]


class Objective(NamedTuple):
    # Of an element, the dropout seed or None, and the global batch's census or None.
    measure: Callable[[Element, Any, Any], LossSums]
    # Counts in an element, for a loss whose terms are means over different things.
    global_counts: Callable[[Element], tf.Tensor] | None = None
    # Changes an element each time that it is met. `seed[1]` is its first row's number.
    corrupt: Callable[[Element, tf.Tensor], Element] = lambda element, seed: element
    # Adds the scores that follow from an evaluation's means.
    finish: Callable[[dict[str, Any]], dict[str, Any]] = dict
    # Whether a row's loss depends on the others of the global batch, which replicas then exchange.
    compares_rows: bool = False


def means(sums: Mapping[str, float]) -> dict[str, float]:
    return {
        name.removesuffix(PER_ROW): total / max(sums[_COUNTS[name.endswith(PER_ROW)]], 1)
        for name, total in sums.items()
        if name not in _COUNTS
    }


def build_metrics(model: keras.Model, measure: Callable[[], LossSums]) -> None:
    """Their variables cannot be made on a replica, so this comes first."""
    metrics = private.compiled_metrics(model)
    if metrics is not None and not metrics.built:
        targets, predictions = measure().metric_inputs[:2]
        with model.distribute_strategy.scope():
            metrics.build(targets, predictions)
            for own_metrics, output in private.by_output(metrics, predictions):
                for metric, _ in own_metrics:
                    if isinstance(metric, keras.metrics.FBetaScore):
                        private.build_late_metric(metric, output.shape[-1])


def build_metrics_for(model: keras.Model, objective: Objective, element_spec: Any) -> None:
    """Builds the metrics from the shapes that the objective measures. Nothing is computed."""
    trace = tf.function(objective.measure, autograph=False).get_concrete_function
    build_metrics(model, lambda: trace(element_spec, None, None).structured_outputs)


def update_metrics(model: keras.Model, loss_sums: LossSums) -> None:
    """Feeds the metrics that were given to `compile` with the items that have a target."""
    if (compiled := private.compiled_metrics(model)) is None:
        return
    for metrics, *inputs, real in private.by_output(compiled, *loss_sums.metric_inputs):
        targets, predictions, weights = (tf.boolean_mask(t, real > 0) for t in inputs)
        for metric, is_weighted in metrics:
            metric_inputs = _as_expected_by(metric, targets, predictions)
            metric.update_state(*metric_inputs, sample_weight=weights if is_weighted else None)


def _as_expected_by(metric: Any, targets: tf.Tensor, predictions: tf.Tensor) -> tuple[Any, Any]:
    """Targets are indices, and many of Keras's metrics want a column for each label, or one."""
    are_indices = targets.dtype.is_integer and targets.shape.rank == 1
    if not are_indices or predictions.shape.rank != 2 or predictions.shape[1] == 1:
        return targets, predictions
    is_binary = isinstance(metric, _BINARY) or metric.name.startswith("binary_")
    names_columns = getattr(metric, "class_id", None) is not None or any(
        getattr(metric, name, None) for name in ("top_k", "multi_label")
    )
    if is_binary and predictions.shape[1] == 2 and not names_columns:
        return tf.cast(targets[:, None], tf.float32), predictions[:, 1:]
    if is_binary or isinstance(metric, _BY_COLUMN) or metric.name.startswith("categorical_"):
        return tf.one_hot(targets, keras.ops.shape(predictions)[1]), predictions
    return targets, predictions
