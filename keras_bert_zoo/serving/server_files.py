"""The files that TF-Serving and its clients want beside a model, and the lines that start it."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.failures import writing
from keras_bert_zoo.errors import log
from keras_bert_zoo.files import atomic, plain

IMAGE = "tensorflow/serving:2.20.0"
EXTRAS = "assets.extra"
DESCRIPTION = f"{EXTRAS}/keras_bert_zoo.json"
_WARM_UP = f"{EXTRAS}/tf_serving_warmup_requests"
ENVIRONMENT = {
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "TF_ONEDNN_ASSUME_FROZEN_WEIGHTS": "1",  # packs each kernel once, so it is never for training
    "TF_NUM_INTEROP_THREADS": "2",  # each keeps up to 0.6 GB of oneDNN's compiled code
}

# No allowed_batch_sizes: the server would fill up to them with rows that cost as much as real ones.
_BATCHING = """\
# Only for trusted clients, of signatures that take nothing but strings: with batching, one bad
# request fails its neighbours. Do not add padding or splitting, with which one aborts the server.
max_batch_size { value: 256 }
batch_timeout_micros { value: 1000 }
max_enqueued_batches { value: 100 }
num_batch_threads { value: 2 }
"""
_UNSAFE = re.compile(
    r"^[^#\n]*\b(pad_variable_length_inputs|enable_large_batch_splitting)\b[^#\n]*\b(true|True|t|1)\b",
    re.MULTILINE,
)


def model_name(export_dir: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", export_dir.resolve().name)


def write_extras(
    version: Path,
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


def write_warm_up(
    version: Path, name: str, requests: Iterable[tuple[str, Mapping[str, tf.Tensor]]]
) -> None:
    """`requests` are a signature's name and its inputs. The server runs them as it loads."""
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
    path = export_dir / "batching.config"
    if unsafe := _UNSAFE.search(path.read_text(errors="replace")):
        log.warning(
            "%s: with %s, one malformed request can abort the server. The file is left as it is. "
            "Serve without --enable_batching, or delete it and export again.",
            *(path, unsafe[1]),
        )


def instructions(version: Path) -> str:
    folder, name = version.parent.resolve(), model_name(version.parent)
    inside = f"/models/{name}"
    docker = [
        *("docker", "run", "--rm", "-p", "8500:8500", "-p", "8501:8501"),
        *(word for name, value in ENVIRONMENT.items() for word in ("-e", f"{name}={value}")),
        *("-v", f"{folder}:{inside}:ro", IMAGE),
        f"--model_config_file={inside}/models.config",
    ]
    description = plain.read_json_object(version / DESCRIPTION)
    needs = f"In {description['precision']}, it runs on {description['needs']}."
    first = plain.read_json_object(version / EXTRAS / "request.json")["instances"][:1]
    return f"{needs}\nServe it:\n  {shlex.join(docker)}\nQuery it:\n  {curl(version, first)}"


def curl(version: Path, instances: list[Any], signature: str | None = None) -> str:
    body = ({"signature_name": signature} if signature else {}) | {"instances": instances}
    url = f"http://localhost:8501/v1/models/{model_name(version.parent)}:predict"
    return shlex.join(["curl", url, "-d", json.dumps(body, ensure_ascii=False)])
