"""Chooses the runtime for a source: a model, an ensemble, an export or a server's URL."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from keras_bert_zoo.backend import startup
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.files import api_keys, urls
from keras_bert_zoo.formats import export_folder
from keras_bert_zoo.prediction.runtimes.base import Runtime, SignatureRuntime
from keras_bert_zoo.prediction.runtimes.remote import RemoteRuntime
from keras_bert_zoo.prediction.runtimes.saved_model import SavedModelRuntime
from keras_bert_zoo.specs import entailment
from keras_bert_zoo.specs.tasks import ZERO_SHOT


def keras_runtime() -> ModuleType:
    """Imports that module on first use, since an export needs no Keras."""
    startup.require_backend()
    from keras_bert_zoo.prediction.runtimes import keras_model

    return keras_model


def open_export(
    location: str, api_key: str | None = None, lanes: Sequence[str] = ()
) -> SignatureRuntime:
    """Opens an export on this machine, in a bucket or in a server."""
    if urls.is_http(location):
        return RemoteRuntime(location, api_key)
    return SavedModelRuntime(export_folder.on_this_machine(location), lanes)


def open_runtime(
    source: Any,
    task: str | None,
    revision: str | None,
    precision: str | None,
    api_key_file: str | os.PathLike[str] | None,
    overrides: Mapping[str, Any],
) -> Runtime:
    """Opens any source. The arguments are those of `Predictor`."""
    sources = list(source) if isinstance(source, list | tuple) else [source]
    names = [os.fspath(s) for s in sources if isinstance(s, str | os.PathLike)]
    require(
        not api_key_file or any(map(urls.is_http, names)),
        "api_key_file is for a model that is a server's URL.",
    )
    if names and len(names) == len(sources) and not any(map(export_folder.is_exported, names)):
        return keras_runtime().KerasRuntime.load(names, task, revision, precision, **overrides)
    require(
        len(sources) == 1,
        "an ensemble is made of models' names or folders. An export cannot be part of one.",
    )
    runtime: Runtime
    if names:
        runtime = open_export(names[0], api_keys.read(Path(api_key_file)) if api_key_file else None)
        is_zero_shot = task == ZERO_SHOT and entailment.SIGNATURE in runtime.signatures
    else:
        runtime, is_zero_shot = keras_runtime().KerasRuntime(sources[0], precision), False

    changes = list(overrides)
    if revision:
        changes.append("revision")
    if precision not in (None, runtime.precision):
        changes.append("precision")
    require(not changes, f"{runtime.name}: its {listing(changes)} cannot be changed here.")
    require(task in (None, runtime.task_name) or is_zero_shot, f"{runtime.name}: is not {task}.")
    return runtime
