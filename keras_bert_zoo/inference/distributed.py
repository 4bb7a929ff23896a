"""Runs an evaluation batch on all replicas. Each row is on exactly one, and the rest is filler."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.batches import shapes
from keras_bert_zoo.batches.elements import Element

ROWS_PER_REPLICA = 32
_LEAST_WIDTH = 128


class DistributedRunner:
    """`function` takes an element. With a `width`, it sees static shapes that are no wider."""

    def __init__(
        self, strategy: tf.distribute.Strategy, function: Callable[..., Any], width: int | None
    ) -> None:
        self.strategy, self.function, self.width = strategy, function, width
        self.replicas = strategy.num_replicas_in_sync
        self._run = tf.function(self._on_all, autograph=False) if width else Traced(self._on_all)

    def __call__(self, element: Element) -> list[Any]:
        """The function's results, joined along their first axis, for each run of rows."""
        most, results = ROWS_PER_REPLICA * self.replicas, []
        for start in range(0, max(len(element.weights), 1), most):
            part = tf.nest.map_structure(lambda t, start=start: t[start : start + most], element)
            each = max(-(-len(part.weights) // self.replicas), 1)
            rows = most if self.width else each * self.replicas
            part = part.trimmed()
            part = part.filled(rows, self._width_for(part))
            results.append(
                self._run(part, self._capacity_for(part)) if self.width else self._run(part)
            )
        return results

    def _width_for(self, part: Element) -> int | None:
        """A power of two, since each width is compiled for."""
        needed = 2 ** (part.batch.input_ids.shape[-1] - 1).bit_length()
        return self.width and min(self.width, max(needed, _LEAST_WIDTH))

    def _capacity_for(self, part: Element) -> int:
        """A quarter of a replica's positions if that holds its tokens, and otherwise all."""
        positions = part.batch.input_ids.shape.num_elements() // self.replicas
        most = part.batch.lengths.numpy().reshape(self.replicas, -1).sum(axis=1).max()
        return positions // 4 if most <= positions // 4 else positions

    @tf.autograph.experimental.do_not_convert
    def on_replica(self, element: Element, capacity: int | None = None) -> Any:
        """Runs one replica's part, which a TPU compiles."""
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        part = element.part(replica, self.replicas)[0]
        fixed = shapes.with_fixed_capacity(part.batch, capacity) if self.width else part.batch
        return self.function(part._replace(batch=fixed))

    def _on_all(self, element: Element, capacity: int | None = None) -> Any:
        # A TPU would make a tensor of a number among the arguments.
        step = tf.autograph.experimental.do_not_convert(lambda own: self.on_replica(own, capacity))
        results = self.strategy.run(step, args=(element,))
        if self.replicas == 1:
            return results
        # Given a whole dict, `gather` returns the first replica's without a word.
        return tf.nest.map_structure(lambda values: self.strategy.gather(values, axis=0), results)
