"""Chooses the runtime for a source: a model, an ensemble, an export or a server's URL."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from keras_bert_zoo.backend import cpu_features, startup
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.files import api_keys, urls
from keras_bert_zoo.formats import export_folder, litert_files
from keras_bert_zoo.prediction.runtimes.base import Runtime, SignatureRuntime
from keras_bert_zoo.prediction.runtimes.local_export import version_in
from keras_bert_zoo.prediction.runtimes.remote import RemoteRuntime
from keras_bert_zoo.specs import entailment
from keras_bert_zoo.specs.serving import RUNTIMES
from keras_bert_zoo.specs.tasks import ZERO_SHOT, as_stored


def keras_runtime() -> ModuleType:
    """Imports that module on first use, since an export needs no Keras."""
    startup.import_keras()
    from keras_bert_zoo.prediction.runtimes import keras_model

    return keras_model


def open_export(
    location: str, api_key: str | None = None, lanes: Sequence[str] = (), engine: str = "auto"
) -> SignatureRuntime:
    """Opens an export on this machine, in a bucket or in a server."""
    if urls.is_http(location):
        require(engine == "auto", f"{location}: a server chooses its own runtime.")
        return RemoteRuntime(location, api_key)
    version = version_in(export_folder.on_this_machine(location))
    open_saved_model = functools.partial(_open_saved_model, version, lanes)
    if not _uses_litert(version, engine):
        return open_saved_model()
    from keras_bert_zoo.prediction.runtimes.litert import LiteRtRuntime  # slow to import

    return LiteRtRuntime(version, len(lanes) or 1, open_saved_model)


def engine_for_batches(source: Any, precision: str | None, engine: str) -> str:
    """Without VNNI, LiteRT's int8 is faster on one row, but a fifth slower on a batch.

    The choice holds for a whole job, so that a row's answer does not depend on its batch.
    """
    if engine != "auto" or not cpu_features.lacks_vnni():
        return engine
    sources = source if isinstance(source, list | tuple) else [source]
    is_int8 = precision == "int8" or any(export_folder.is_int8(str(one)) for one in sources)
    return "tensorflow" if is_int8 else engine


def _uses_litert(version: Path, engine: str) -> bool:
    has_files = (version / litert_files.MANIFEST).exists()
    require(
        has_files or engine != "litert",
        f"{version}: has no files for LiteRT. An export has them from version 0.4 on, if it is a "
        "task in float32 or int8, without a BiLSTM head.",
    )
    if engine != "auto" or not has_files:
        return engine == "litert"
    return export_folder.is_int8(str(version)) or not startup.has_gpu()  # int8 never runs on one


def _open_saved_model(version: Path, lanes: Sequence[str]) -> SignatureRuntime:
    startup.import_tensorflow_alone()
    from keras_bert_zoo.prediction.runtimes.saved_model import SavedModelRuntime

    return SavedModelRuntime(version, lanes)


def open_runtime(
    source: Any,
    task: str | None,
    revision: str | None,
    precision: str | None,
    engine: str,
    api_key_file: str | os.PathLike[str] | None,
    overrides: Mapping[str, Any],
) -> Runtime:
    """Opens any source. The arguments are those of `Predictor`."""
    require(engine in RUNTIMES, f"runtime must be one of {listing(RUNTIMES)}, not {engine!r}.")
    sources = list(source) if isinstance(source, list | tuple) else [source]
    names = [os.fspath(s) for s in sources if isinstance(s, str | os.PathLike)]
    require(
        not api_key_file or any(map(urls.is_http, names)),
        "api_key_file is for a model that is a server's URL.",
    )
    if names and len(names) == len(sources) and not any(map(export_folder.is_exported, names)):
        return keras_runtime().KerasRuntime.load(
            names, task, revision, precision, engine, **overrides
        )
    require(
        len(sources) == 1,
        "an ensemble is made of models' names or folders. An export cannot be part of one.",
    )
    runtime: Runtime
    if names:
        api_key = api_keys.read(Path(api_key_file)) if api_key_file else None
        runtime = open_export(names[0], api_key, engine=engine)
        is_zero_shot = task == ZERO_SHOT and entailment.SIGNATURE in runtime.signatures
    else:
        runtime, is_zero_shot = keras_runtime().KerasRuntime(sources[0], precision, engine), False

    changes = list(overrides)
    if revision:
        changes.append("revision")
    if precision not in (None, runtime.precision):
        changes.append("precision")
    require(not changes, f"{runtime.name}: its {listing(changes)} cannot be changed here.")
    is_that_task = as_stored(task) in (None, runtime.task_name) or is_zero_shot
    require(is_that_task, f"{runtime.name}: is not {task}.")
    return runtime
