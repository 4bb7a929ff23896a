"""The files that TF-Serving and its clients want beside a model, and the lines that start it."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.startup import SERVER_ENVIRONMENT
from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.files import atomic, text_file
from keras_bert_zoo.formats.export_folder import (
    DESCRIPTION,
    EXTRAS,
    SAMPLE_REQUEST,
    curl_line,
    fit_for_urls,
    sample_instance,
)

IMAGE = "tensorflow/serving:2.20.0"
_MODELS, _MONITORING = "models.config", "monitoring.config"
_METRICS = 'prometheus_config {\n  enable: true\n  path: "/monitoring/prometheus/metrics"\n}\n'
_USUAL_TIMEOUT_SECONDS, _MOST_MILLISECONDS = 30, 2**31 - 1


class Entry(NamedTuple):
    """A model in models.config."""

    name: str
    base_path: str  # where the server looks for the versions


def model_name(export_dir: Path) -> str:
    return fit_for_urls(export_dir.resolve().name)


def served_as(export_dir: Path) -> Entry:
    """Returns the entry in models.config, which stays when the folder is copied or renamed."""
    name, path = model_name(export_dir), export_dir / _MODELS
    if not path.is_file():
        return Entry(name, f"/models/{name}")
    try:
        config = text_format.Parse(text_file.InputFile(path).whole(), ModelServerConfig())
    except text_format.ParseError as error:
        raise InputError(f"{path}:{error!s:.200} Fix the file, or delete it.") from None
    entries = {
        entry.name: Entry(entry.name, entry.base_path) for entry in config.model_config_list.config
    }
    require(entries, f"{path}: lists no model. Fix the file, or delete it.")
    return entries.get(name) or next(iter(entries.values()))


def write_extras(
    version: Path,
    request: Mapping[str, tf.Tensor],
    reply: Mapping[str, list[Any]],
    description: Mapping[str, Any],
) -> None:
    """Writes one version's extra files. `request` and `reply` are a call of `serving_default`."""
    extras = version / EXTRAS
    atomic.write_json(version / DESCRIPTION, description)
    atomic.write_json(
        version / SAMPLE_REQUEST, {"instances": arrays.transpose(arrays.to_python(request))}
    )
    atomic.write_json(extras / "reply.json", {"predictions": arrays.transpose(reply)})
    if labels := description.get("settings", {}).get("labels"):
        atomic.write_json(extras / "labels.json", [str(label) for label in labels])


def write_configs(export_dir: Path) -> None:
    """Writes the files that all versions share.

    A file that is there may have been edited, and stays.
    """
    name, base_path = served_as(export_dir)
    models = (
        f'model_config_list {{\n  config {{\n    name: "{name}"\n    base_path: "{base_path}"\n'
        '    model_platform: "tensorflow"\n  }\n}\n'
    )
    for file_name, text in ((_MODELS, models), (_MONITORING, _METRICS)):
        if not (export_dir / file_name).exists():
            atomic.write_text(export_dir / file_name, text)
    if (export_dir / "batching.config").exists():
        log.warning(
            "%s: with --enable_batching, a few empty requests hang TF-Serving. Serve without it, "
            "and delete this file.",
            export_dir / "batching.config",
        )


def instructions(version: Path) -> str:
    folder, inside = version.parent.resolve(), served_as(version.parent).base_path
    description = text_file.read_json_object(version / DESCRIPTION)
    seconds = _USUAL_TIMEOUT_SECONDS + description.get("slowest_seconds", 0)
    docker = [
        *("docker", "run", "--rm", "--init"),  # the image's own script forwards no signal
        # The server asks nobody who they are, and its gRPC port can reload its models.
        *(word for port in (8500, 8501) for word in ("-p", f"127.0.0.1:{port}:{port}")),
        *(word for name, value in SERVER_ENVIRONMENT.items() for word in ("-e", f"{name}={value}")),
        *("-v", f"{folder}:{inside}:ro", IMAGE),
        f"--model_config_file={inside}/{_MODELS}",
        f"--monitoring_config_file={inside}/{_MONITORING}",
        f"--rest_api_timeout_in_ms={min(1000 * seconds, _MOST_MILLISECONDS)}",
    ]
    needs = f"In {description['precision']}, TF-Serving runs it on {description['needs']}."
    lines = {
        "Serve it here": serve_line(version),
        "Or with TF-Serving": shlex.join(docker),
        "Query it": curl(version, sample_instance(version)),
    }
    return "\n".join([needs, *(f"{purpose}:\n  {line}" for purpose, line in lines.items())])


def serve_line(version: Path) -> str:
    return f"bert-zoo serve --model={shlex.quote(str(version.parent))}"


def curl(version: Path, instance: Any, signature: str | None = None) -> str:
    """Returns a query for the server that either of the printed lines starts."""
    url = f"http://localhost:8501/v1/models/{served_as(version.parent).name}:predict"
    return curl_line(url, instance, signature)
