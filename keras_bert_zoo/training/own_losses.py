"""The objective of a user's own model: the losses that it was compiled with, one for each head."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.training.objective import LossSums, Objective


def _like(values: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """Adds axes at the end, so that it is broadcast along the other's further ones."""
    return values[(..., *[None] * (other.shape.rank - values.shape.rank))]


class _HeadLoss(NamedTuple):
    loss: Any  # a `keras.losses.Loss`, or a function
    weight: float

    @property
    def _name(self) -> str:
        """In lower case and with no underscores, as both kinds have it."""
        return getattr(self.loss, "__name__", type(self.loss).__name__).lower().replace("_", "")

    def counted(self, targets: tf.Tensor, real_rows: tf.Tensor) -> tf.Tensor:
        """Returns 1 for each item that has a label: a row, or a token of one."""
        values = tf.cast(targets, tf.float32)
        is_known = values >= 0 if "crossentropy" in self._name else ~tf.math.is_nan(values)
        config = self.loss.get_config() if isinstance(self.loss, keras.losses.Loss) else {}
        if config.get("ignore_class") is not None:
            is_known &= values != config["ignore_class"]
        has_axis_of_outputs = "sparse" not in self._name or targets.shape[-1] == 1
        if has_axis_of_outputs and targets.shape.rank > 1:
            is_known = tf.reduce_all(is_known, axis=-1)
        return tf.cast(is_known, tf.float32) * _like(real_rows, is_known)

    def measure(
        self, targets: tf.Tensor, weights: tf.Tensor, output: tf.Tensor, real_rows: tf.Tensor
    ) -> tuple[tf.Tensor, tuple[tf.Tensor, ...]]:
        """Returns the sum of the items' losses, and what a metric is given."""
        counted, output = self.counted(targets, real_rows), tf.cast(output, tf.float32)
        targets = tf.where(_like(counted, targets) > 0, targets, tf.zeros_like(targets))
        if targets.shape.rank == 1 and output.shape[1:] in ([], [1]):  # or they would be broadcast
            targets = targets[:, None]
        output = output[:, None] if output.shape.rank == 1 else output
        compute = self.loss.call if isinstance(self.loss, keras.losses.Loss) else self.loss
        losses = compute(tf.cast(targets, tf.float32), output)
        losses = tf.reduce_mean(losses, range(counted.shape.rank, losses.shape.rank))
        weights = _like(weights, counted) * counted
        return tf.reduce_sum(_like(losses, counted) * weights), (targets, output, weights, counted)


class OwnLosses:
    """Each head's loss is a mean over the items of the global batch that have a label for it."""

    def __init__(self, model: keras.Model, y: Any) -> None:
        """`y` has the structure of the dataset's labels."""
        self._model, outputs = model, getattr(model, "output", y)
        count = len(keras.tree.flatten(outputs))
        usual = getattr(model, "output_names", None) or [f"output_{n}" for n in range(count)]
        self._names = sorted(outputs) if isinstance(outputs, Mapping) else list(usual)
        losses = self._by_head(model.loss, "loss")
        weights = self._by_head(model.get_compile_config()["loss_weights"], "loss_weights")
        self._heads = {
            name: _HeadLoss(keras.losses.get(losses[name]), weights.get(name, 1.0))
            for name in self._names
            if name in losses
        }
        is_by_head = keras.tree.is_nested(y) or len(self._names) == 1
        lacking = self._heads.keys() - (self._by_head(y, "y") if is_by_head else {})
        require(
            not lacking, f"y must be a dict or a list with labels for {listing(sorted(lacking))}."
        )

    def _by_head(self, given: Any, argument: str) -> dict[str, Any]:
        """Takes a dict, a list in the outputs' order, or one value for all heads."""
        names = self._names
        if isinstance(given, Mapping):
            fits = given.keys() <= {*names}
        elif isinstance(given, Sequence) and not isinstance(given, str):
            fits, given = len(given) == len(names), dict(zip(names, given, strict=False))
        else:
            fits, given = True, dict.fromkeys(names, given)
        require(fits, f"{argument} must go with the model's outputs, which are {listing(names)}.")
        return {name: value for name, value in given.items() if value is not None}

    def packed(self, batch: Any, y: Any, sample_weight: Any = None) -> tuple[Any, Any]:
        """Returns the batch, and as its targets each head's labels with their weights."""
        labels, weights = self._by_head(y, "y"), self._by_head(sample_weight, "sample_weight")
        ones = tf.ones(tf.shape(Batch.of(batch).lengths)[:1])
        return batch, {
            name: (labels[name], tf.cast(weights.get(name, ones), tf.float32))
            for name in self._heads
        }

    def _counts(self, element: Element) -> tf.Tensor:
        """The rows, and then each head's items."""
        real = element.batch.real_rows()
        items = (head.counted(element.targets[n][0], real) for n, head in self._heads.items())
        return tf.stack([tf.reduce_sum(each) for each in (real, *items)])

    def _measure(self, element: Element, seed: Any, global_counts: Any) -> LossSums:
        real = element.batch.real_rows()
        returned = self._model(Batch(*element.batch[:3]).as_dict(), training=True)
        outputs, rows = self._by_head(returned, "what the model returns"), tf.reduce_sum(real)
        all_rows, *items = tf.unstack(
            self._counts(element) if global_counts is None else global_counts
        )
        sums = {"loss": tf.add_n([0.0, *self._model.losses]) * rows, "items": rows, "rows": rows}
        # A head without a loss has no item that counts.
        for_metrics = {n: (out, out, real * 0, real * 0) for n, out in outputs.items()}
        for (name, head), count in zip(self._heads.items(), items, strict=True):
            labels, weights = element.targets[name]
            total, for_metrics[name] = head.measure(labels, weights, outputs[name], real)
            share = total * all_rows / tf.maximum(count, 1)  # since the step divides by the rows
            sums["loss"] += head.weight * share
            sums |= {f"{name}_loss": share} if len(self._names) > 1 else {}
        by_kind = zip(*(for_metrics[name] for name in self._names), strict=True)
        return LossSums(sums, tuple(_as_outputs(returned, self._names, kind) for kind in by_kind))

    @property
    def objective(self) -> Objective:
        return Objective(self._measure, self._counts)


def _as_outputs(outputs: Any, names: Sequence[str], values: Sequence[tf.Tensor]) -> Any:
    """Returns a value for each head, in the structure that the compiled metrics follow."""
    if isinstance(outputs, Mapping):
        return dict(zip(names, values, strict=True))
    return keras.tree.pack_sequence_as(outputs, values)
