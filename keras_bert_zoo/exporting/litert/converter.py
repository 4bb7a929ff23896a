"""Traces a function of a batch from the Keras layers, and converts it to LiteRT's builtin ops."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from keras_bert_zoo.backend import private, startup
from keras_bert_zoo.backend.placement import on_host
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.exporting.litert.weights import Weight, WeightInputs
from keras_bert_zoo.formats import litert_files
from keras_bert_zoo.formats.litert_files import GraphOutput
from keras_bert_zoo.inference.litert.interpreters import Interpreters
from keras_bert_zoo.text.batch import Batch

_ALIGNMENT = 64
_PER_CHANNEL_VERSION = 12  # of FULLY_CONNECTED, from which an int8 kernel has a scale for each unit


class NotConvertible(InputError):
    """Only a user's own subclass of a task can be."""


class Graph(NamedTuple):
    flatbuffer: bytes
    weights: list[tuple[int, np.ndarray]]  # each with its offset in the whole file
    outputs: list[GraphOutput]

    def write(self, path: Path) -> None:
        litert_files.write_model(path, self.flatbuffer, self.weights)

    def interpreters(self) -> Interpreters:
        return Interpreters(self.write, self.outputs)


@on_host
def convert(
    model: keras.Model,
    precision: str,
    function: Callable[[Batch], Mapping[str, tf.Tensor]],
    ranks: Mapping[str, int],
) -> Graph:
    """`ranks` has the graph's inputs, which are fields of a `Batch`.

    Of an input called `capacity` only the size is read, so every shape is known before the graph
    runs. Without it, padding is computed too.
    """

    def traced(*tensors: tf.Tensor) -> Mapping[str, tf.Tensor]:
        fields = dict(zip(ranks, tensors, strict=True))
        fields["capacity"] = tf.size(fields.get("capacity", fields["input_ids"]))
        with inputs.tracing():
            return function(Batch(**fields))

    with tf.init_scope():
        inputs = WeightInputs(model, precision)
        specs = [tf.TensorSpec([None] * rank, tf.int32, name) for name, rank in ranks.items()]
        whole = tf.compat.v1.wrap_function(traced, specs)
        named = sorted(whole.structured_outputs.items())
        tensors, outputs = zip(*(_numeric(name, tensor) for name, tensor in named), strict=True)
        with whole.graph.as_default():
            copies = list(map(_copied, tensors))
        feeds = [*whole.inputs[: len(specs)], *(weight.placeholder for weight in inputs.weights)]
        tflite = _converted(whole.prune(feeds, copies))
    buffers = _as_constants(tflite, inputs.weights)
    _sign(tflite, list(ranks), [output.name for output in outputs])
    flatbuffer = _packed(tflite, buffers)
    weights = [(buffer.offset, values) for buffer, values in buffers]
    return Graph(flatbuffer, weights, list(outputs))


def _converted(function: Any) -> Any:
    try:
        with startup.silenced_stderr():
            flatbuffer = tf.lite.TFLiteConverter.from_concrete_functions([function]).convert()
    except private.converter_error():
        raise NotConvertible("this model has an op that LiteRT lacks.") from None
    return flatbuffer_utils.read_model_from_bytearray(flatbuffer)


def _numeric(name: str, tensor: tf.Tensor) -> tuple[tf.Tensor, GraphOutput]:
    """The graph has no strings. Where `decode` gathers labels, it gives their indices."""
    strings = None
    if tensor.dtype == tf.string:
        assert tensor.op.type == "GatherV2"
        table, indices, _ = tensor.op.inputs
        strings = [text.decode() for text in tf.get_static_value(table)]
        tensor = indices
    shape = [-1 if size is None else size for size in tensor.shape[1:]]
    return tensor, GraphOutput(name, tensor.dtype.name, shape, strings)


def _copied(output: tf.Tensor) -> tf.Tensor:
    """Adds an op that the converter does not remove.

    LiteRT leaves the caller's buffer unwritten if the output is also an input, or comes from an op
    that allocates for itself, as `top_k` does.
    """
    return tf.minimum(output, np.inf if output.dtype.is_floating else output.dtype.max)


def _as_constants(model: Any, weights: Sequence[Weight]) -> list[tuple[Any, np.ndarray]]:
    """Turns the inputs that stood for weights into constants, and returns their buffers."""
    (graph,) = model.subgraphs
    count, buffers = len(graph.inputs) - len(weights), []
    readers = {index: operator for operator in graph.operators for index in operator.inputs}
    for index, (_, values, scales) in zip(graph.inputs[count:], weights, strict=True):
        if index not in readers:
            continue
        tensor = graph.tensors[index]
        tensor.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(offset=1, size=values.nbytes))
        buffers.append((model.buffers[-1], values))
        if scales is not None:
            tensor.type = schema.TensorType.INT8
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=np.zeros(len(scales), np.int64)
            )
            readers[index].builtinOptions.asymmetricQuantizeInputs = True
            model.operatorCodes[readers[index].opcodeIndex].version = _PER_CHANNEL_VERSION
    graph.inputs = graph.inputs[:count]
    return buffers


def _sign(model: Any, input_names: Sequence[str], output_names: Sequence[str]) -> None:
    def maps(names: Sequence[str], indices: Sequence[int]) -> list[Any]:
        pairs = zip(names, indices, strict=True)
        return [schema.TensorMapT(name=name, tensorIndex=index) for name, index in pairs]

    (graph,) = model.subgraphs
    inputs, outputs = maps(input_names, graph.inputs), maps(output_names, graph.outputs)
    model.signatureDefs = [schema.SignatureDefT(inputs, outputs, "serving_default")]
    model.metadata = []  # the converter's, which is about the graph before these changes


def _packed(model: Any, buffers: Sequence[tuple[Any, np.ndarray]]) -> bytes:
    """Places the weights behind the flatbuffer, whose size does not depend on their offsets."""
    end = len(flatbuffer_utils.convert_object_to_bytearray(model))
    for buffer, _ in buffers:
        buffer.offset = -(-end // _ALIGNMENT) * _ALIGNMENT
        end = buffer.offset + buffer.size
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))
