"""Traces what a signature does before its slices run, and after: tokenizing and decoding."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from keras_bert_zoo.exporting.signatures import Signature
from keras_bert_zoo.formats.litert_files import GraphOutput
from keras_bert_zoo.inference.litert.host import AFTER, BEFORE, CARRIED
from keras_bert_zoo.layers import targets
from keras_bert_zoo.layers.micro_batches import SLICE_RUNNER
from keras_bert_zoo.text.batch import Batch


def serialized(
    signatures: Mapping[str, Signature], outputs: Sequence[GraphOutput], resources: Sequence[Any]
) -> bytes:
    """Returns a `MetaGraphDef` with no variables."""
    module, functions = tf.Module(), dict[str, Any]()
    module.resources = resources
    for name, signature in signatures.items():
        functions |= _halves(name, signature, outputs)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, signatures=functions)
        saved = Path(folder, "saved_model.pb").read_bytes()
    (meta_graph,) = saved_model_pb2.SavedModel.FromString(saved).meta_graphs
    meta_graph.ClearField("object_graph_def")
    return meta_graph.SerializeToString(deterministic=True)


def _halves(name: str, signature: Signature, outputs: Sequence[GraphOutput]) -> dict[str, Any]:
    """Cuts the signature's graph at its `in_slices`. One that has none stays whole."""
    batch: dict[str, tf.Tensor] = {}
    results: dict[str, tf.Tensor] = {}

    def cut(function: Any, whole: Batch) -> list[tf.Tensor]:
        batch.update(whole.as_dict())
        for output in outputs:
            results[output.name] = tf.compat.v1.placeholder(output.dtype, output.batch_shape)
        return list(results.values())

    def traced(*tensors: tf.Tensor) -> Any:
        with targets.setting(SLICE_RUNNER, cut):
            return signature.function(dict(zip(signature.specs, tensors, strict=True)))

    whole = tf.compat.v1.wrap_function(traced, list(signature.specs.values()))
    inputs = dict(zip(signature.specs, whole.inputs, strict=False))
    if not batch:
        return {name: _part(whole, inputs, whole.structured_outputs)}
    carried = _carried(batch.values())
    return {
        BEFORE + name: _part(whole, inputs, batch | carried),
        AFTER + name: _part(whole, inputs | results | carried, whole.structured_outputs),
    }


def _carried(batch: Any) -> dict[str, tf.Tensor]:
    """Returns the results of the tokenizer's calls, which the second half then need not repeat."""
    pending, seen = [tensor.op for tensor in batch], set[tf.Operation]()
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            pending += [tensor.op for tensor in op.inputs]
    calls = sorted(
        (op for op in seen if op.type.endswith("PartitionedCall")), key=lambda op: op.name
    )
    tensors = (tensor for op in calls for tensor in op.outputs)
    return {f"{CARRIED}{number}": tensor for number, tensor in enumerate(tensors)}


def _part(whole: Any, feeds: Mapping[str, tf.Tensor], fetches: Mapping[str, tf.Tensor]) -> Any:
    pruned = whole.prune(list(feeds.values()), dict(fetches))
    specs = {name: tf.TensorSpec.from_tensor(tensor, name) for name, tensor in feeds.items()}
    named = tf.function(lambda **inputs: pruned(*(inputs[n] for n in feeds)), autograph=False)
    return named.get_concrete_function(**specs)
