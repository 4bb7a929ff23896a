"""Fits a training's batches to its device: to the memory, and to the few shapes that XLA wants."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import keras

from keras_bert_zoo.backend import private, strategies
from keras_bert_zoo.batches import shapes
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.batches.feeds import BatchShape, Feed
from keras_bert_zoo.specs.training import Execution
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.training import slices
from keras_bert_zoo.training.objective import Objective


class Fitting(NamedTuple):
    """By default, each batch is taken whole and as it comes."""

    footprint: slices.Footprint | None = None  # by which a batch that is too large is sliced
    is_static: bool = False  # whether batches are padded to one shape
    capacity: int | None = None  # their flat tokens. By default one for each position
    can_overflow: bool = False  # whether a batch may have more, and is then taken in parts
    widths: tuple[int, ...] = ()  # of which a batch takes the first that holds it
    needs_jit: bool = False  # whether we have to compile the step. A TPU does so by itself

    def narrowed(self, element: Element) -> Element:
        """Call it outside XLA, which then compiles once for each width that it meets."""
        if len(self.widths) < 2 or not self.needs_jit:
            return element
        return element._replace(batch=shapes.narrowed(element.batch, self.widths))

    def at_its_width(self, function: Callable[[Batch], Any], batch: Batch) -> Any:
        """Nothing is outside XLA on a TPU, so its one program has a branch for each width."""
        if len(self.widths) < 2 or self.needs_jit:
            return function(batch)
        return shapes.in_branches(function, batch, self.widths)


@contextlib.contextmanager
def fitted(
    model: keras.Model, feed: Feed, objective: Objective, execution: Execution
) -> Iterator[Fitting]:
    """Meanwhile, the encoder saves memory in the ways that the longest row needs."""
    if not (feed.largest and hasattr(model, "task_name")):
        yield Fitting(is_static=execution.static_shapes)
        return
    encoder, replicas = model.encoder, model.distribute_strategy.num_replicas_in_sync
    footprint = slices.Footprint.of(encoder.config, strategies.gpu_bytes())
    fitting, largest = None, feed.largest
    if execution.static_shapes or _suits_xla(model, objective, execution):
        feed = feed.measured() if feed.measured else feed
        assert feed.largest
        shape = feed.largest._replace(rows=-(-feed.largest.rows // replicas))
        static = _static(feed, shape, objective, replicas)
        if execution.static_shapes or (feed.is_regular and _fits(static, shape, footprint)):
            fitting, largest = static._replace(needs_jit=not execution.static_shapes), feed.largest
    row_share = largest.windows * footprint.share(largest.width)
    is_sliced = largest.rows * row_share > slices.WHOLE_SLICES and not objective.compares_rows
    recomputed = encoder.recomputes
    encoder.recomputes = recomputed or row_share > 1  # since a row cannot be sliced
    encoder.attends_by_head = footprint.per_pair_of_tokens * largest.width**2 > 1
    try:
        yield fitting or Fitting(footprint if is_sliced else None)
    finally:
        encoder.recomputes, encoder.attends_by_head = recomputed, False


def _static(feed: Feed, shape: BatchShape, objective: Objective, replicas: int) -> Fitting:
    if feed.sizes is None:
        return Fitting(is_static=True)
    most, likely = feed.sizes.most_tokens(shape.rows), feed.sizes.likely_tokens(shape.rows)
    # Rows that are compared cannot be parted, and parts cost a pass over the gradients.
    is_parted = likely < 0.9 * most and not objective.compares_rows
    widths = feed.sizes.few_widths(shape.rows, shapes.padded_width(shape.width))
    enough = None if feed.sizes.unseen else most  # a sample may have missed a larger batch
    return Fitting(
        is_static=True,
        capacity=likely if is_parted else enough,
        can_overflow=is_parted,
        # Replicas that exchange their rows have to take the same branch.
        widths=() if objective.compares_rows and replicas > 1 else tuple(widths),
    )


def _suits_xla(model: keras.Model, objective: Objective, execution: Execution) -> bool:
    """Users' own losses and metrics may have ops that XLA lacks."""
    is_wanted = strategies.gpu_bytes() and execution.jit_compile is not False
    is_ours = model.loss is None and private.compiled_metrics(model) is None
    exchanges = objective.compares_rows and model.distribute_strategy.num_replicas_in_sync > 1
    return bool(is_wanted and is_ours and not (exchanges or model.run_eagerly))


def _fits(static: Fitting, shape: BatchShape, footprint: slices.Footprint) -> bool:
    positions = shape.rows * shape.windows * shape.width
    share = footprint.per_token * (static.capacity or positions)
    return share + footprint.per_pair_of_tokens * positions * shape.width <= slices.WHOLE_SLICES
