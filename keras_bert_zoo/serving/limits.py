"""Bounds the cost of a request inside the graph, since the server bounds nothing."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_bert_zoo.inference.answers import Outputs
from keras_bert_zoo.specs.options import ServingOptions
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.batch import Batch

Tensors = dict[str, tf.Tensor]
REFUSAL = "This request is too large:"
_CHARACTERS, _WINDOWS = 4_000_000, 8192
_LOGITS = 2**27  # half a gigabyte


def _at_most(count: tf.Tensor, limit: int, what: str, flag: str = "") -> tf.Operation:
    remedy = f", or export with a higher --{flag}" if flag else ""
    message = f"{REFUSAL} it may have {limit:,} {what}. Send it in parts{remedy}. It has"
    return tf.raw_ops.Assert(condition=count <= limit, data=[tf.constant(message), count])


def _after(checks: list[tf.Operation], values: Any) -> Any:
    with tf.control_dependencies(checks):
        return tf.nest.map_structure(tf.identity, values)


def _with_rank(values: tf.Tensor) -> tf.Tensor:
    """JSON cannot say that a list with no rows is a list of lists."""
    rank = values.shape.rank
    if rank == 1:
        return values
    return tf.ensure_shape(
        tf.reshape(values, tf.pad(tf.shape(values), [[0, rank]])[:rank]), values.shape
    )


def _part(texts: tf.Tensor, size: int, unit: str, part: str) -> tf.Tensor:
    """Of each text, the "start", the "end", or both "ends"."""
    if part == "start":
        return tf.strings.substr(texts, 0, size, unit=unit)
    if part == "ends":
        ends = _part(texts, size // 2, unit, "start") + _part(texts, size - size // 2, unit, "end")
        return tf.where(tf.strings.length(texts, unit=unit) > size, ends, texts)
    begins = tf.maximum(tf.strings.length(texts, unit=unit) - size, 0)
    flat, begins = tf.reshape(texts, [-1]), tf.reshape(begins, [-1])
    ends = tf.strings.substr(flat, begins, tf.fill(tf.shape(flat), size), unit=unit)
    return tf.reshape(ends, tf.shape(texts))


class Limits:
    def __init__(self, options: ServingOptions, windows_of_a_row: int | None = None) -> None:
        self._options = options
        self.characters = options.max_request_characters or max(
            _CHARACTERS, 2 * options.max_characters
        )
        self.windows = options.max_request_windows or max(
            _WINDOWS, options.max_rows, windows_of_a_row or 0
        )

    def bounded(
        self, function: Callable[[Tensors], Outputs], part: str
    ) -> Callable[[Tensors], Outputs]:
        """Counts the rows and cuts each string, before anything else sees them."""
        most_rows, size = self._options.max_rows, self._options.max_characters

        def checked(inputs: Tensors) -> Outputs:
            rows = tf.reduce_max([tf.shape(values)[0] for values in inputs.values()])
            checks = [_at_most(rows, most_rows, "rows", "max_rows")]
            kept, flags, read = {name: _with_rank(own) for name, own in inputs.items()}, [], []
            for name, texts in kept.items():
                if texts.dtype == tf.string:
                    valid = ragged.valid_utf8(_part(texts, 4 * size + 16, "BYTE", part))
                    kept[name] = _part(valid, size, "UTF8_CHAR", part)
                    flags.append(tf.reduce_any(kept[name] != valid, range(1, texts.shape.rank)))
                    read.append(tf.reduce_sum(ragged.length(kept[name])))
            if read:
                how = (self.characters, "characters", "max_request_characters")
                checks.append(_at_most(tf.add_n(read), *how))
            outputs = function(_after(checks, kept))
            return outputs | {"truncated": tf.reduce_any([outputs["truncated"], *flags], axis=0)}

        return checked

    def _windows_at_most(self, count: tf.Tensor) -> tf.Operation:
        return _at_most(count, self.windows, "windows or choices", "max_request_windows")

    def foreseen(self, values: Any, windows: tf.Tensor) -> Any:
        """The values, unless they are already known to make too many windows."""
        return _after([self._windows_at_most(windows)], values)

    def admitted(self, values: Any, batch: Batch, outputs_per_token: int = 0) -> Any:
        """The values, which nothing can use unless the batch is within the limits."""
        checks = [self._windows_at_most(tf.math.count_nonzero(batch.lengths, dtype=tf.int32))]
        if outputs_per_token:
            what = "tokens with their padding, since each has an output"
            checks.append(_at_most(tf.size(batch.input_ids), _LOGITS // outputs_per_token, what))
        return _after(checks, values)
