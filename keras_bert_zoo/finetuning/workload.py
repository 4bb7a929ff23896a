"""How much work some rows are for a model, and roughly how long this machine takes over it."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.finetuning.trainable import TrainableModel

_SAMPLE_ROWS = 4096
_PROBE_TOKENS = 512
# At this width, attention, norms and the optimizer take as long as the dense layers do.
_OVERHEAD_WIDTH = 300
_START_SECONDS = 10  # tracing


class Workload(NamedTuple):
    """The size of one epoch. It is estimated from a sample if the rows are many."""

    rows: int = 0
    windows: float = 0.0  # what a batch counts
    tokens: float = 0.0
    cut_rows: float = 0.0  # that are not read to their end

    @classmethod
    def of(cls, model: TrainableModel, sets: Sequence[arrays.ExampleColumns]) -> "Workload":
        totals = np.zeros(3)
        for rows in (rows for rows in sets if rows.size):
            stride = math.ceil(rows.size / _SAMPLE_ROWS)
            sample = arrays.ExampleColumns(
                {name: column[::stride] for name, column in rows.x.items()}
            )
            for chunk in sample.chunks():
                windows = model.windows(model.features(chunk.x, model.training_spec(chunk.x)))
                lengths, are_cut = windows.batch.lengths.numpy(), windows.truncated.numpy()
                counts = np.array([len(lengths), lengths.sum(), are_cut.sum()])
                totals += counts * rows.size / sample.size
        return cls(sum(rows.size for rows in sets), *totals.tolist())

    def steps_per_epoch(self, order: feeds.Order) -> int:
        return max(math.ceil(round(self.windows) / (order.batch_size * order.batches_per_step)), 1)


def seconds(model: TrainableModel, trained_tokens: float, scored_tokens: float = 0.0) -> float:
    """Estimates the training time from one dense layer on the default device.

    Expect it within a factor of two.
    """
    config = model.encoder.config
    states = tf.ones([_PROBE_TOKENS, config.hidden_size], model.compute_dtype)
    kernel = tf.ones([config.hidden_size, config.intermediate_size], model.compute_dtype)

    def probe() -> float:
        began = time.perf_counter()
        tf.matmul(states, kernel)[0, 0].numpy()
        return time.perf_counter() - began

    per_token = min(probe() for _ in range(5)) / _PROBE_TOKENS
    layers_like_it = config.num_layers * (2 + 4 * config.hidden_size / config.intermediate_size)
    forward = per_token * layers_like_it * (1 + _OVERHEAD_WIDTH / config.hidden_size)
    passes = 3 if model.encoder.trainable else 1  # the backward one costs two
    work = forward * (passes * trained_tokens + scored_tokens)
    return _START_SECONDS + work / model.distribute_strategy.num_replicas_in_sync


def in_words(duration: float) -> str:
    if duration < 55:
        return f"{round(duration, -1):.0f} seconds"
    if duration < 90:
        return "a minute"
    return f"{duration / 60:.0f} minutes" if duration < 5400 else f"{duration / 3600:.1f} hours"
