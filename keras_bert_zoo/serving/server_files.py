"""The files that TF-Serving and its clients want beside a model, and the lines that start it."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.failures import writing
from keras_bert_zoo.files import atomic, plain

IMAGE = "tensorflow/serving:2.20.0"
EXTRAS = "assets.extra"
DESCRIPTION = f"{EXTRAS}/keras_bert_zoo.json"
ENVIRONMENT = {
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "TF_ONEDNN_ASSUME_FROZEN_WEIGHTS": "1",  # packs each kernel once, so it is never for training
    "TF_NUM_INTEROP_THREADS": "2",  # each keeps up to 0.6 GB of oneDNN's compiled code
}

# No allowed_batch_sizes: the server would fill up to them with rows that cost as much as real ones.
_BATCHING = """\
max_batch_size { value: 256 }
batch_timeout_micros { value: 1000 }
max_enqueued_batches { value: 100 }
num_batch_threads { value: 2 }
pad_variable_length_inputs: true
"""


def model_name(export_dir: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", export_dir.resolve().name)


def write_extras(
    version: Path,
    name: str,
    request: Mapping[str, tf.Tensor],
    reply: Mapping[str, list[Any]],
    description: Mapping[str, Any],
) -> None:
    """What belongs to one version. `request` and `reply` are a call of `serving_default`."""
    extras = version / EXTRAS
    atomic.write_json(version / DESCRIPTION, description)
    atomic.write_json(
        extras / "request.json", {"instances": arrays.transpose(arrays.to_python(request))}
    )
    atomic.write_json(extras / "reply.json", {"predictions": arrays.transpose(reply)})
    if labels := description.get("settings", {}).get("labels"):
        atomic.write_json(extras / "labels.json", [str(label) for label in labels])

    log = prediction_log_pb2.PredictionLog()
    log.predict_log.request.model_spec.name = name
    log.predict_log.request.model_spec.signature_name = "serving_default"
    for key, tensor in request.items():
        log.predict_log.request.inputs[key].CopyFrom(tf.make_tensor_proto(tensor))
    path = extras / "tf_serving_warmup_requests"
    with writing(path), tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(log.SerializeToString())


def write_configs(export_dir: Path) -> None:
    """What belongs to all versions. A file that is there may have been edited, and stays."""
    name = model_name(export_dir)
    models = (
        f'model_config_list {{\n  config {{\n    name: "{name}"\n    base_path: "/models/{name}"\n'
        '    model_platform: "tensorflow"\n  }\n}\n'
    )
    for file_name, text in (("models.config", models), ("batching.config", _BATCHING)):
        if not (export_dir / file_name).exists():
            atomic.write_text(export_dir / file_name, text)


def instructions(version: Path) -> str:
    folder, name = version.parent.resolve(), model_name(version.parent)
    inside = f"/models/{name}"
    docker = [
        *("docker", "run", "--rm", "-p", "8500:8500", "-p", "8501:8501"),
        *(word for name, value in ENVIRONMENT.items() for word in ("-e", f"{name}={value}")),
        *("-v", f"{folder}:{inside}:ro", IMAGE),
        f"--model_config_file={inside}/models.config",
        "--enable_batching",
        f"--batching_parameters_file={inside}/batching.config",
    ]
    first = plain.read_json_object(version / EXTRAS / "request.json")["instances"][:1]
    body = json.dumps({"instances": first}, ensure_ascii=False)
    curl = ["curl", f"http://localhost:8501/v1/models/{name}:predict", "-d", body]
    return f"Serve it:\n  {shlex.join(docker)}\nQuery it:\n  {shlex.join(curl)}"
