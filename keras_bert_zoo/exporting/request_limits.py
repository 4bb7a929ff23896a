"""Checks a request and bounds its cost inside the graph, since TF-Serving has no limits."""

import math
from collections.abc import Callable, Collection, Iterable
from typing import Any

import tensorflow as tf

from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.request_bounds import (
    IN_A_REPLY,
    IN_PADDED_LISTS,
    MALFORMED,
    REFUSAL,
    RequestBounds,
    too_much,
    unequal_rows,
    wrong_count,
)
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.windows import Windows

Tensors = dict[str, tf.Tensor]
_LOGITS = 2**27  # half a gigabyte
_ENTITY_OUTPUTS = 5
_FLOPS, _SECONDS_PER_TOKEN = 25e9, 1e-5  # of the matmuls, and of all else


def _at_most(count: tf.Tensor, limit: int, what: str, flag: str = "") -> tf.Operation:
    return _demand(count <= limit, f"{too_much(limit, what, flag)} It has", count)


def _demand(condition: tf.Tensor, message: str, *shown: tf.Tensor) -> tf.Operation:
    return tf.raw_ops.Assert(condition=condition, data=[tf.constant(message), *shown])


def _none_cut(are_cut: tf.Tensor, limit: str, flag: str) -> tf.Operation:
    message = (
        f"{REFUSAL} a text may have {limit}, since this model reads each to its end. Split it, or "
        f"export with a higher --{flag}. It has a longer one in the rows"
    )
    return _demand(~tf.reduce_any(are_cut), message, tf.where(are_cut)[:, 0])


def _after(checks: list[tf.Operation], values: Any) -> Any:
    with tf.control_dependencies(checks):
        return tf.nest.map_structure(tf.identity, values)


def _well_formed(inputs: Tensors) -> Tensors:
    """The server passes on a tensor of any shape, whatever the signature says."""
    checks = []
    for name, values in inputs.items():
        shape = tf.raw_ops.Shape(input=values)  # tf.rank would take the signature's word
        rank, wanted = tf.raw_ops.Size(input=shape), values.shape.rank
        is_empty_list = (rank == 1) & (tf.raw_ops.Size(input=values) == 0)
        form = "a list" + " of lists" * (wanted - 1)
        message = f"{MALFORMED} {name} must be {form}, with an entry for each row. Its shape is"
        checks.append(_demand((rank == wanted) | is_empty_list, message, shape))
    inputs = {name: _with_rank(tensor) for name, tensor in _after(checks, inputs).items()}

    shared = inputs["lengths"].shape.rank if "lengths" in inputs else 1  # rows, and their windows
    sizes = [tf.shape(values)[:shared] for values in inputs.values()]
    message = f"{unequal_rows(inputs)} They have"
    return _after([_demand(tf.reduce_all(tf.stack(sizes) == sizes[0]), message, *sizes)], inputs)


def _with_rank(values: tf.Tensor) -> tf.Tensor:
    """JSON cannot say that a list with no rows is a list of lists."""
    rank = values.shape.rank
    if rank == 1:
        return values
    return tf.ensure_shape(
        tf.reshape(values, tf.pad(tf.shape(values), [[0, rank]])[:rank]), values.shape
    )


def _part(texts: tf.Tensor, size: int, unit: str, part: str) -> tf.Tensor:
    """Returns the "start", the "end", or both "ends" of each text."""
    if part == "start":
        return tf.strings.substr(texts, 0, size, unit=unit)
    if part == "ends":
        ends = _part(texts, size // 2, unit, "start") + _part(texts, size - size // 2, unit, "end")
        return tf.where(tf.strings.length(texts, unit=unit) > size, ends, texts)
    begins = tf.maximum(tf.strings.length(texts, unit=unit) - size, 0)
    flat, begins = tf.reshape(texts, [-1]), tf.reshape(begins, [-1])
    ends = tf.strings.substr(flat, begins, tf.fill(tf.shape(flat), size), unit=unit)
    return tf.reshape(ends, tf.shape(texts))


class Limits(RequestBounds):
    """Enforces the bounds with assertions in the graph."""

    def bounded(
        self, function: Callable[[Tensors], Outputs], part: str, read_whole: Collection[str] = ()
    ) -> Callable[[Tensors], Outputs]:
        """Checks the inputs and cuts each string, before anything else sees them.

        Those in `read_whole` are refused where they would be cut.
        """
        size = self.options.max_characters

        def checked(inputs: Tensors) -> Outputs:
            kept, flags, read, checks = self.for_rows(inputs), [], [], []
            for name, texts in kept.items():
                if texts.dtype == tf.string:
                    valid = ragged.valid_utf8(_part(texts, 4 * size + 16, "BYTE", part))
                    kept[name] = _part(valid, size, "UTF8_CHAR", part)
                    flags.append(tf.reduce_any(kept[name] != valid, range(1, texts.shape.rank)))
                    read.append(tf.reduce_sum(ragged.length(kept[name])))
                    if name in read_whole:
                        checks.append(
                            _none_cut(flags[-1], f"{size:,} characters", "max_characters")
                        )
            if read:
                limit = (self.characters, "characters", "max_request_characters")
                checks.append(_at_most(tf.add_n(read), *limit))
            outputs = function(_after(checks, kept))
            outputs |= {"truncated": tf.reduce_any([outputs["truncated"], *flags], axis=0)}
            # An export refuses any other output, with a message of its own.
            sizes = [
                tf.size(output, tf.int64) for output in outputs.values() if tf.is_tensor(output)
            ]
            return self.for_reply(outputs, tf.add_n(sizes))

        return checked

    def for_rows(self, inputs: Tensors) -> Tensors:
        """The inputs, if each has its rank, and all have the same rows, and not too many."""
        inputs = _well_formed(inputs)
        rows = tf.shape(next(iter(inputs.values())))[0]
        return _after([_at_most(rows, self.options.max_rows, "rows", "max_rows")], inputs)

    def with_values(self, feature: tf.RaggedTensor, count: int, name: str) -> tf.Tensor:
        """A feature's flat values, if each `tf.train.Example` has `count` of them."""
        is_wrong = feature.row_lengths() != count
        message = f"{wrong_count(name, count)} This is about the rows"
        check = _demand(~tf.reduce_any(is_wrong), message, tf.where(is_wrong)[:, 0])
        return _after([check], feature.values)

    def for_padding(self, feature: tf.RaggedTensor) -> tf.RaggedTensor:
        """The feature, unless one long list among many short ones would fill the memory."""
        padded = tf.reduce_prod(feature.bounding_shape())
        check = _at_most(padded, self.characters, IN_PADDED_LISTS, "max_request_characters")
        return feature.with_values(_after([check], feature.values))

    def for_reply(self, values: Any, reply_values: tf.Tensor) -> Any:
        """The values, unless the reply is known to be too large."""
        return _after(
            [_at_most(reply_values, self.reply_values, IN_A_REPLY, "max_reply_values")], values
        )

    def for_entities(self, splits: tf.Tensor) -> tf.Tensor:
        """The splits of a tagger's entities, before those are padded."""
        counts = tf.cast(ragged.counts_of(splits), tf.int64)
        padded = tf.size(counts, tf.int64) * tf.maximum(tf.reduce_max(counts), 0)
        return self.for_reply(splits, _ENTITY_OUTPUTS * padded)

    def for_logits(self, batch: Batch) -> Batch:
        """The batch, if a reply can hold the logits of all its tokens."""
        return self.for_reply(batch, tf.size(batch.input_ids, tf.int64) * self.logits_per_token)

    def has_room_for_logits(self, tokens: int) -> bool:
        return tokens * self.logits_per_token < self.reply_values

    def read_to_the_end(self, windows: Windows) -> Windows:
        """The windows of a tagger or a span model, unless they leave the end of a text out."""
        if not self.windows_of_a_row:
            return windows
        limit = (f"{self.windows_of_a_row:,} windows", "max_windows")
        return _after([_none_cut(windows.slides.truncated, *limit)], windows)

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


def slowest_seconds(configs: Iterable[EncoderConfig], windows: int, width: int) -> int:
    """Estimates the largest request's time on one slow core, a quarter as fast as two new ones."""
    per_token = 0.0
    for config in configs:
        sizes = 4 * config.hidden_size + (2 + config.gated) * config.intermediate_size + 2 * width
        per_token += (
            _SECONDS_PER_TOKEN + 2 * config.num_layers * config.hidden_size * sizes / _FLOPS
        )
    return math.ceil(per_token * windows * width)
