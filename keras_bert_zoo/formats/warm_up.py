"""TF-Serving's warm-up file: the requests that a server runs as it loads a version."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_bert_zoo.backend.failures import writing
from keras_bert_zoo.formats.export_folder import EXTRAS

_WARM_UP = f"{EXTRAS}/tf_serving_warmup_requests"


def write_warm_up(
    version: Path, name: str, requests: Iterable[tuple[str, Mapping[str, tf.Tensor]]]
) -> None:
    """Writes the requests, each of which is a signature's name and its inputs."""
    path = version / _WARM_UP
    with writing(path), tf.io.TFRecordWriter(str(path)) as writer:
        for signature, inputs in requests:
            record = prediction_log_pb2.PredictionLog()
            request = record.predict_log.request
            request.model_spec.name, request.model_spec.signature_name = name, signature
            for key, tensor in inputs.items():
                request.inputs[key].CopyFrom(tf.make_tensor_proto(tensor))
            writer.write(record.SerializeToString())


def read_warm_up(version: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for record in tf.compat.v1.io.tf_record_iterator(str(version / _WARM_UP)):
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        inputs = {key: tf.make_ndarray(request.inputs[key]) for key in request.inputs}
        yield request.model_spec.signature_name, inputs
