"""The functions that an export offers, for a task or for a user's own functional model."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_bert_zoo.backend import private
from keras_bert_zoo.errors import require
from keras_bert_zoo.inference.answers import Outputs
from keras_bert_zoo.inference.respond import Inference
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.batch import ENCODER_INPUTS, Batch, is_given
from keras_bert_zoo.text.tokenizer import Tokenizer
from keras_bert_zoo.text.windows import Windows

Tensors = dict[str, tf.Tensor]


class Signature(NamedTuple):
    function: Callable[[Tensors], Outputs]
    specs: dict[str, tf.TensorSpec]


def bounded(
    function: Callable[[Tensors], Outputs], limit: int, cuts_start: bool = False
) -> Callable[[Tensors], Outputs]:
    """Cuts each string to `limit` characters before anything else sees it."""

    def part(texts: tf.Tensor, size: int, unit: str) -> tf.Tensor:
        if not cuts_start:
            return tf.strings.substr(texts, 0, size, unit=unit)
        begins = tf.maximum(tf.strings.length(texts, unit=unit) - size, 0)
        flat, begins = tf.reshape(texts, [-1]), tf.reshape(begins, [-1])
        ends = tf.strings.substr(flat, begins, tf.fill(tf.shape(flat), size), unit=unit)
        return tf.reshape(ends, tf.shape(texts))

    def cut_first(inputs: Tensors) -> Outputs:
        kept, flags = dict(inputs), []
        for name, texts in inputs.items():
            if texts.dtype == tf.string:
                valid = ragged.valid_utf8(part(texts, 4 * limit + 4, "BYTE"))
                kept[name] = part(valid, limit, "UTF8_CHAR")
                flags.append(tf.reduce_any(kept[name] != valid, axis=range(1, texts.shape.rank)))
        outputs = function(kept)
        return outputs | {"truncated": tf.reduce_any([outputs["truncated"], *flags], axis=0)}

    return cut_first


def _token_specs(rank: int) -> dict[str, tf.TensorSpec]:
    return {
        name: tf.TensorSpec([None] * (rank - (name == "lengths")), tf.int32, name)
        for name in ENCODER_INPUTS
    }


def _token_outputs(windows: Windows) -> Outputs:
    """A signature has one row per example, so of a long text there is only the first window."""
    outputs = Batch(*windows.batch[:3]).as_dict() | {"starts": windows.starts, "ends": windows.ends}
    if not is_given(windows.slides):
        return outputs | {"truncated": windows.truncated}
    splits = windows.slides.splits
    first = {name: tf.gather(value, splits[:-1]) for name, value in outputs.items()}
    return first | {"truncated": windows.truncated | (ragged.counts_of(splits) > 1)}


def _made_safe(batch: Tensors, tokenizer: Tokenizer, encoder: Encoder) -> tuple[Tensors, tf.Tensor]:
    """One client's wrong id or length must not fail the rows that are batched with it."""
    config, vocabulary = encoder.config, tokenizer.vocabulary
    width = tf.minimum(tf.shape(batch["input_ids"])[-1], config.max_length)
    growth = [[0, 0]] * (batch["input_ids"].shape.rank - 1)
    ids, segments = (
        tf.pad(batch[name], [*growth, [0, config.max_length]])[..., : tf.maximum(width, 1)]
        for name in ("input_ids", "segment_ids")
    )
    known = (ids >= 0) & (ids < config.vocab_size)
    safe = {
        "input_ids": tf.where(known, ids, vocabulary.ids[vocabulary.unk_token]),
        "segment_ids": tf.maximum(segments, 0),
        "lengths": tf.clip_by_value(batch["lengths"], 0, width),
    }
    too_long = batch["lengths"] > width
    return safe, tf.reduce_any(too_long, axis=range(1, too_long.shape.rank))


def of_task(model: Task) -> dict[str, Signature]:
    inference = Inference([model])

    def answer(inputs: Tensors) -> Outputs:
        return model.public(inference.respond(model.features(inputs))[0])

    def tokenize(inputs: Tensors) -> Outputs:
        return _token_outputs(model.windows(model.features(inputs)))

    def from_ids(inputs: Tensors) -> Outputs:
        batch, truncated = _made_safe(inputs, model.tokenizer, model.encoder)
        return {model.raw_output: model.logits(batch), "truncated": truncated}

    served = model.takes.signatures(model.settings)
    signatures = {name: Signature(answer, specs) for name, specs in served.items()}
    default = signatures["serving_default"].specs
    rank = 1 + max(spec.shape.rank for spec in default.values())
    return signatures | {
        "tokenize": Signature(tokenize, default),
        "token_ids": Signature(from_ids, _token_specs(rank)),
    }


def _named(outputs: Any, names: list[str]) -> Tensors:
    if isinstance(outputs, Mapping):
        return dict(outputs)
    values = keras.tree.flatten(outputs)
    return {"output": values[0]} if len(values) == 1 else dict(zip(names, values, strict=True))


def of_functional(model: keras.Model) -> dict[str, Signature]:
    """Inputs and outputs are named by their keys or their layers. A lone output is `output`."""
    calls = [node for node in private.calls_in(model) if isinstance(node.operation, Tokenizer)]
    require(calls, "export takes a task, or a functional model that calls zoo.Tokenizer itself.")
    structure = model.input
    names = sorted(structure) if isinstance(structure, Mapping) else [t.name for t in model.inputs]
    specs = {
        name: tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype, name)
        for name, tensor in zip(names, keras.tree.flatten(structure), strict=True)
    }
    texts_reaching = [keras.Function(structure, node.arguments.args[0]) for node in calls]

    def packed(inputs: Tensors) -> Any:
        return keras.tree.pack_sequence_as(structure, [inputs[name] for name in names])

    def windows(inputs: Tensors) -> list[Windows]:
        texts = (function(packed(inputs)) for function in texts_reaching)
        return [
            node.operation.windows(given if isinstance(given, Mapping) else {"text": given})
            for node, given in zip(calls, texts, strict=True)
        ]

    def answer(inputs: Tensors) -> Outputs:
        outputs = _named(model(packed(inputs), training=False), model.output_names)
        return outputs | {"truncated": tf.reduce_any([w.truncated for w in windows(inputs)], 0)}

    signatures = {"serving_default": Signature(answer, specs)}
    encoders = [layer for layer in private.layers_in(model) if isinstance(layer, Encoder)]
    if len(calls) == 1 and encoders and all(spec.dtype == tf.string for spec in specs.values()):
        rest = keras.Model(calls[0].outputs, model.output)  # from the flattened batch on

        def from_ids(inputs: Tensors) -> Outputs:
            batch, truncated = _made_safe(inputs, calls[0].operation, encoders[0])
            outputs = rest(keras.tree.flatten(batch), training=False)
            return _named(outputs, model.output_names) | {"truncated": truncated}

        signatures["tokenize"] = Signature(lambda inputs: _token_outputs(windows(inputs)[0]), specs)
        signatures["token_ids"] = Signature(from_ids, _token_specs(2))
    return signatures


def resources_of(model: keras.Model) -> list[Any]:
    """Tables and the like, which a SavedModel has to own."""
    found = []
    for layer in (model, *private.layers_in(model)):
        found += layer.resources() if isinstance(layer, Tokenizer) else []
        kind = tf.saved_model.experimental.TrackableResource
        found += [value for value in vars(layer).values() if isinstance(value, kind)]
    return found
