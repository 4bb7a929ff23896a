"""The signatures that take serialized `tf.train.Example`s, each a call of `serving_default`."""

import math
from collections.abc import Mapping

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.exporting.request_limits import Limits, Tensors
from keras_bert_zoo.exporting.signatures import Signature
from keras_bert_zoo.formats import tf_examples
from keras_bert_zoo.inference.example_spec import Specs, string_specs
from keras_bert_zoo.inference.input_columns import LIST_COUNTS, feature_names
from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.inference.task_model import is_task
from keras_bert_zoo.specs.serving import CLASSIFICATION, EXAMPLES, REGRESSION, method_signature

METHOD_NAMES = {
    CLASSIFICATION: tf.saved_model.CLASSIFY_METHOD_NAME,
    REGRESSION: tf.saved_model.REGRESS_METHOD_NAME,
}
_INPUTS = "inputs"  # as both of those methods call their one input


def _stored_as(dtype: tf.DType) -> tf.DType:
    return dtype if dtype == tf.string else tf.float32 if dtype.is_floating else tf.int64


def _is_list(spec: tf.TensorSpec) -> bool:
    """Whether each row has any number of values."""
    return spec.shape.as_list()[1:] == [None]


def _parsed(
    serialized: tf.Tensor, specs: Specs, columns: Mapping[str, str], limits: Limits
) -> Tensors:
    wanted = {
        feature: tf.io.RaggedFeature(_stored_as(spec.dtype), row_splits_dtype=tf.int64)
        for name, spec in specs.items()
        for feature in feature_names(name, columns)
    }
    features = tf.io.parse_example(serialized, wanted)
    counted = {count: name for name, count in LIST_COUNTS.items() if {name, count} <= {*specs}}
    inputs, sizes = {}, {}
    for name in sorted(specs.keys() - counted.keys()):
        first, *others = (features[feature] for feature in feature_names(name, columns))
        values = _first_given(first, *others) if others else first
        sizes[name] = values.row_lengths()
        if _is_list(specs[name]):
            dense = limits.for_padding(values).to_tensor()
        else:
            shape = specs[name].shape[1:]
            flat = limits.with_values(values, math.prod(shape), name)
            dense = tf.reshape(flat, [-1, *shape])
        inputs[name] = dense if dense.dtype == tf.string else tf.cast(dense, specs[name].dtype)
    for count, name in counted.items():  # which is needed only where the list is padded
        stated = _first_given(features[count], tf.RaggedTensor.from_tensor(sizes[name][:, None]))
        inputs[count] = tf.cast(limits.with_values(stated, 1, count), specs[count].dtype)
    return inputs


def _first_given(first: tf.RaggedTensor, second: tf.RaggedTensor) -> tf.RaggedTensor:
    """Takes each row from `second` where `first` has no value."""
    rows = tf.range(first.nrows())
    both = tf.concat([first, second], axis=0)
    return tf.gather(both, tf.where(first.row_lengths() > 0, rows, rows + first.nrows()))


def of(model: keras.Model, default: Signature, limits: Limits) -> dict[str, Signature]:
    """Returns none where an input has a shape that a feature's flat list cannot fill."""
    specs = default.specs
    if not all(_is_list(spec) or spec.shape[1:].is_fully_defined() for spec in specs.values()):
        return {}
    columns = model.settings.columns if is_task(model) else {}

    def predict(inputs: Tensors) -> Outputs:
        (serialized,) = limits.for_rows(inputs).values()
        return default.function(_parsed(serialized, specs, columns, limits))

    def classify(inputs: Tensors) -> Outputs:
        scores = predict(inputs)["probabilities"]
        labels = tf.constant(list(map(str, model.labels)))
        return {"classes": tf.tile(labels[None], [tf.shape(scores)[0], 1]), "scores": scores}

    def regress(inputs: Tensors) -> Outputs:
        return {"outputs": predict(inputs)["score"]}

    offered = {EXAMPLES: Signature(predict, string_specs(EXAMPLES))}
    if name := method_signature(model.task_name if is_task(model) else None):
        function = classify if name == CLASSIFICATION else regress
        offered[name] = Signature(function, string_specs(_INPUTS))
    return offered


def call_like(default_call: Tensors, signature: Signature) -> Tensors:
    """Returns a call of one of these signatures, with the rows of a call of `serving_default`."""
    flat = {n: v.numpy().reshape(len(v), -1).tolist() for n, v in default_call.items()}
    serialized = list(map(tf_examples.serialize, arrays.transpose(flat)))
    return dict.fromkeys(signature.specs, tf.constant(serialized))
