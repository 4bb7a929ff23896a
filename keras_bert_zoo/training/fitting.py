"""Fits a training's batches to its device: to the memory, and to the few shapes that XLA wants."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import keras

from keras_bert_zoo.backend import private, strategies
from keras_bert_zoo.batches import shapes
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.batches.feeds import BatchShape, Feed
from keras_bert_zoo.specs.training import Execution
from keras_bert_zoo.training import slices
from keras_bert_zoo.training.objective import Objective


class Fitting(NamedTuple):
    """By default, each batch is taken whole and as it comes."""

    footprint: slices.Footprint | None = None  # by which a batch that is too large is sliced
    is_static: bool = False  # whether batches are padded to one shape
    capacity: int | None = None  # their flat tokens. By default one for each position
    can_overflow: bool = False  # whether a batch may have more, and is then taken in parts
    widths: tuple[int, ...] = ()  # that we compile the step for. A TPU compiles it by itself

    def narrowed(self, element: Element) -> Element:
        """Call it outside XLA, which then compiles once for each width that it meets."""
        if len(self.widths) < 2:
            return element
        return element._replace(batch=shapes.narrowed(element.batch, self.widths))


@contextlib.contextmanager
def fitted(
    model: keras.Model, feed: Feed, objective: Objective, execution: Execution
) -> Iterator[Fitting]:
    """Meanwhile, the encoder saves memory in the ways that the longest row needs."""
    if not (feed.largest and hasattr(model, "task_name")):
        yield Fitting(is_static=execution.static_shapes)
        return
    encoder, (rows, windows, width) = model.encoder, feed.largest
    footprint = slices.Footprint.of(encoder.config, strategies.gpu_bytes())
    row_share, recomputed = windows * footprint.share(width), encoder.recomputes
    encoder.recomputes = recomputed or row_share > 1  # since a row cannot be sliced
    encoder.attends_by_head = footprint.per_pair_of_tokens * width**2 > 1
    shape = BatchShape(-(-rows // model.distribute_strategy.num_replicas_in_sync), windows, width)
    if execution.static_shapes:
        fitting = _static(feed, shape, objective)
    elif _suits_xla(model, feed, objective, execution) and _fits(
        static := _static(feed, shape, objective), shape, footprint
    ):
        fitting = static._replace(widths=_widths(feed, shape))
    else:
        is_sliced = rows * row_share > slices.WHOLE_SLICES and not objective.compares_rows
        fitting = Fitting(footprint if is_sliced else None)
    try:
        yield fitting
    finally:
        encoder.recomputes, encoder.attends_by_head = recomputed, False


def _static(feed: Feed, shape: BatchShape, objective: Objective) -> Fitting:
    if feed.sizes is None:
        return Fitting(is_static=True)
    most, likely = feed.sizes.most_tokens(shape.rows), feed.sizes.likely_tokens(shape.rows)
    # Rows that are compared cannot be parted, and parts cost a pass over the gradients.
    is_parted = likely < 0.9 * most and not objective.compares_rows
    return Fitting(is_static=True, capacity=likely if is_parted else most, can_overflow=is_parted)


def _suits_xla(model: keras.Model, feed: Feed, objective: Objective, execution: Execution) -> bool:
    """Users' own losses and metrics may have ops that XLA lacks."""
    is_wanted = strategies.gpu_bytes() and execution.jit_compile is not False
    is_ours = model.loss is None and private.compiled_metrics(model) is None
    exchanges = objective.compares_rows and model.distribute_strategy.num_replicas_in_sync > 1
    return bool(is_wanted and feed.is_table and is_ours and not (exchanges or model.run_eagerly))


def _fits(static: Fitting, shape: BatchShape, footprint: slices.Footprint) -> bool:
    positions = shape.rows * shape.windows * shape.width
    share = footprint.per_token * (static.capacity or positions)
    return share + footprint.per_pair_of_tokens * positions * shape.width <= slices.WHOLE_SLICES


def _widths(feed: Feed, shape: BatchShape) -> tuple[int, ...]:
    widest = shapes.padded_width(shape.width)
    return (*feed.sizes.few_widths(shape.rows, widest),) if feed.sizes else (widest,)
