"""The functions that an export offers, for a task or for a user's own functional model."""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from keras_bert_zoo.backend import private
from keras_bert_zoo.errors import require
from keras_bert_zoo.exporting.request_limits import Limits, Tensors
from keras_bert_zoo.inference import entailment
from keras_bert_zoo.inference.example_spec import string_specs
from keras_bert_zoo.inference.pipeline import Inference
from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.inference.task_model import TaskModel, is_task
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.specs.entailment import SIGNATURE
from keras_bert_zoo.specs.serving import AUXILIARY_SIGNATURES, DESCRIPTION_SIGNATURE, ServingOptions
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.batch import ENCODER_INPUTS, Batch, is_given
from keras_bert_zoo.text.tokenizer import Tokenizer
from keras_bert_zoo.text.windows import Runs, Windows


class Signature(NamedTuple):
    function: Callable[[Tensors], Outputs]
    specs: dict[str, tf.TensorSpec]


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


def _made_safe(batch: Tensors, tokenizer: Tokenizer, encoder: Encoder) -> tuple[Batch, tf.Tensor]:
    """One row's wrong id or length must not fail the others."""
    config, vocabulary = encoder.config, tokenizer.vocabulary
    width = tf.minimum(tf.shape(batch["input_ids"])[-1], config.max_length)
    growth = [[0, 0]] * (batch["input_ids"].shape.rank - 1)
    ids, segments = (
        tf.pad(
            ids_or_segments, [*growth, [0, tf.maximum(width, 1) - tf.shape(ids_or_segments)[-1]]]
        )
        for ids_or_segments in (batch["input_ids"][..., :width], batch["segment_ids"][..., :width])
    )
    known = (ids >= 0) & (ids < config.vocab_size)
    ids = tf.where(known, ids, vocabulary.ids[vocabulary.unk_token])
    safe = Batch(ids, tf.maximum(segments, 0), tf.clip_by_value(batch["lengths"], 0, width))
    too_long = batch["lengths"] > width
    return safe, tf.reduce_any(too_long, axis=range(1, too_long.shape.rank))


def limits_for(model: keras.Model, options: ServingOptions) -> Limits:
    if not is_task(model):
        return Limits(options)
    windows = model.settings.max_windows or model.windows_per_example or None
    return Limits(options, windows, model.head.outputs_per_token)


def of_task(model: TaskModel, options: ServingOptions) -> dict[str, Signature]:
    """`model` is the export's own copy."""
    inference, per_token = Inference([model]), model.head.outputs_per_token
    limits, slides = limits_for(model, options), model.settings.slides
    model.bound_replies(limits.for_entities)
    cuts_start = model.tokenizer.vocabulary.cuts_start and not slides
    part = "ends" if model.settings.long_text == "head_tail" else "start"
    part = "end" if cuts_start and part == "start" else part

    def windows_of(inputs: Tensors) -> tuple[Tensors, Windows]:
        features = model.features(inputs)
        features = limits.foreseen(
            features, model.example_spec.least_windows(features, model.settings)
        )
        windows = model.windows(features)
        return features, limits.read_to_the_end(windows) if slides else windows

    def predict(inputs: Tensors) -> Outputs:
        if not slides and (labels := model.settings.labels):
            inputs = limits.for_reply(inputs, tf.size(inputs["text"], tf.int64) * len(labels))
        features, windows = windows_of(inputs)
        windows = limits.admitted(windows, windows.batch, per_token * slides)
        return model.public(inference.respond_to(features, windows, options.slice_tokens)[0])

    def tokenize(inputs: Tensors) -> Outputs:
        windows = windows_of(inputs)[1]
        return _token_outputs(limits.admitted(windows, windows.batch))

    def from_ids(inputs: Tensors) -> Outputs:
        batch, truncated = _made_safe(inputs, model.tokenizer, model.encoder)
        batch = limits.admitted(limits.for_logits(batch), batch)
        logits = model.sliced_logits(batch, options.slice_tokens)
        return {model.raw_output: logits, "truncated": truncated}

    def entails(inputs: Tensors) -> Outputs:
        runs = (Runs.whole(model.tokenizer.splitter(inputs[n])) for n in ("text", "hypothesis"))
        windows = entailment.windows(model, *runs)
        logits = entailment.logits(model, windows.batch, options.slice_tokens)
        return {"entailment": logits[0], "contradiction": logits[1], "truncated": windows.truncated}

    served = model.example_spec.signatures(model.settings)
    signatures = {name: Signature(predict, specs) for name, specs in served.items()}
    default = signatures["serving_default"].specs
    rank = 1 + max(spec.shape.rank for spec in default.values())
    rank += bool(model.windows_per_example)
    if model.entailment:
        signatures[SIGNATURE] = Signature(entails, string_specs("text", "hypothesis"))
    signatures["tokenize"] = Signature(tokenize, default)
    signatures["token_ids"] = Signature(from_ids, _token_specs(rank))
    return _bounded(signatures, limits, part, model.example_spec.read_whole)


def describing(description: Mapping[str, Any], limits: Limits) -> dict[str, Signature]:
    """Returns the signature that states an export's description, which TF-Serving cannot."""

    def describe(inputs: Tensors) -> Outputs:
        is_first = tf.range(tf.size(inputs["text"])) == 0  # so that many rows cost nothing
        described = tf.where(is_first, json.dumps(description), "")
        return {"description": described, "truncated": tf.zeros_like(is_first)}

    return _bounded({DESCRIPTION_SIGNATURE: Signature(describe, string_specs("text"))}, limits)


def _bounded(
    signatures: Mapping[str, Signature],
    limits: Limits,
    part: str = "start",
    read_whole: Collection[str] = (),
) -> dict[str, Signature]:
    return {
        name: Signature(limits.bounded(function, part, read_whole), specs)
        for name, (function, specs) in signatures.items()
    }


def _named(outputs: Any, names: list[str]) -> Tensors:
    if isinstance(outputs, Mapping):
        return dict(outputs)
    values = keras.tree.flatten(outputs)
    return {"output": values[0]} if len(values) == 1 else dict(zip(names, values, strict=True))


def of_functional(model: keras.Model, options: ServingOptions) -> dict[str, Signature]:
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
            node.operation.windows(
                input_texts if isinstance(input_texts, Mapping) else {"text": input_texts}
            )
            for node, input_texts in zip(calls, texts, strict=True)
        ]

    def predict(inputs: Tensors) -> Outputs:
        outputs = _named(model(packed(inputs), training=False), model.output_names)
        return outputs | {"truncated": tf.reduce_any([w.truncated for w in windows(inputs)], 0)}

    signatures = {"serving_default": Signature(predict, specs)}
    encoders = [layer for layer in private.layers_in(model) if isinstance(layer, Encoder)]
    if len(calls) == 1 and encoders and all(spec.dtype == tf.string for spec in specs.values()):
        rest = keras.Model(calls[0].outputs, model.output)  # from the flattened batch on

        def from_ids(inputs: Tensors) -> Outputs:
            batch, truncated = _made_safe(inputs, calls[0].operation, encoders[0])
            outputs = rest(keras.tree.flatten(batch.as_dict()), training=False)
            return _named(outputs, model.output_names) | {"truncated": truncated}

        signatures["tokenize"] = Signature(lambda inputs: _token_outputs(windows(inputs)[0]), specs)
        signatures["token_ids"] = Signature(from_ids, _token_specs(2))
    return _bounded(signatures, Limits(options))


def aliases(offered: Mapping[str, Signature]) -> dict[str, str]:
    """The signatures that are `serving_default` under another name, each with that name."""
    default, others = offered["serving_default"].specs, ("serving_default", *AUXILIARY_SIGNATURES)
    same = (name for name, signature in offered.items() if signature.specs == default)
    return {name: "serving_default" for name in same if name not in others}


def resources_of(model: keras.Model) -> list[Any]:
    """Tables and the like, which a SavedModel has to own."""
    resources = []
    for layer in (model, *private.layers_in(model)):
        resources += layer.resources() if isinstance(layer, Tokenizer) else []
        kind = tf.saved_model.experimental.TrackableResource
        resources += [value for value in vars(layer).values() if isinstance(value, kind)]
    return resources
