"""Writes a model as the next version of a SavedModel that takes raw strings."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from keras_bert_zoo.backend import arrays, private
from keras_bert_zoo.backend.failures import writing
from keras_bert_zoo.backend.placement import on_host
from keras_bert_zoo.backend.values import with_plain_numbers
from keras_bert_zoo.errors import require
from keras_bert_zoo.files import atomic
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.inference import long_texts
from keras_bert_zoo.layers import parts
from keras_bert_zoo.layers.encoder import Encoder
from keras_bert_zoo.serving import (
    check,
    client,
    compatibility,
    limits,
    processors,
    samples,
    server_files,
    signatures,
)
from keras_bert_zoo.serving.precisions import Served
from keras_bert_zoo.serving.signatures import Signature
from keras_bert_zoo.specs.declaring import field_names
from keras_bert_zoo.specs.options import ServingOptions
from keras_bert_zoo.specs.settings import WindowedSettings
from keras_bert_zoo.specs.versions import FORMAT_VERSION, stored
from keras_bert_zoo.tasks import storing
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text.tokenizer import Tokenizer

MAX_CHOICES = 128
_PARTS = ("saved_model.pb", "fingerprint.pb", "variables", "assets")  # how an export's names begin


@with_plain_numbers
def export(
    model: keras.Model,
    export_dir: str | os.PathLike[str],
    *,
    precision: str = ServingOptions.precision,
    force: bool = False,
    **settings: Any,
) -> Path:
    """Writes `export_dir/<next version>`, checks it as TF-Serving would, and returns its path.

    `model` is a task, or a functional model on `Tokenizer` and `Encoder`. `precision` is
    "float32", "bfloat16" or "int8". `settings` are the command's other flags: limits such as
    `max_rows`, and a task's settings for this export alone, such as `max_seq_length` or `top_k`.
    A version that would break the clients of the newest one is refused, unless `force` is set.

    >>> model = zoo.TextClassifier.from_pretrained("bert-tiny", labels=["ham", "spam"])
    >>> zoo.export(model, "saved_models/spam", top_k=2).as_posix()
    'saved_models/spam/1'
    """
    options = _take_options(settings, precision=precision)
    folder = Path(export_dir).expanduser()
    return write_version(serving_copy(model, settings), folder, options, force=force)


@with_plain_numbers
def export_at(model: keras.Model, path: Path, **settings: Any) -> None:
    """One SavedModel at `path` itself, in the place of an earlier one."""
    is_free = not path.exists() or (path.is_dir() and not any(path.iterdir()))
    require(
        is_free or (path / "saved_model.pb").exists(), f"{path}: is taken, and not by an export."
    )
    options = _take_options(settings)
    name = server_files.model_name(path.parent if path.name.isdigit() else path)
    with _written(serving_copy(model, settings), path.resolve().parent, name, options) as scratch:
        if is_free:
            scratch.replace(path.resolve())
            return
        for entry in list(scratch.iterdir()):
            Folder.at(path).remove(entry.name)
            entry.rename(path / entry.name)


def _take_options(settings: dict[str, Any], **given: Any) -> ServingOptions:
    limits = {name: settings.pop(name) for name in field_names(ServingOptions) if name in settings}
    return ServingOptions(**given, **limits)


@on_host
def serving_copy(model: keras.Model, changes: Mapping[str, Any]) -> keras.Model:
    """A task is built anew from its checkpoint. A user's own model has none, and is borrowed."""
    require(
        isinstance(model, keras.Model),
        f"export takes one Keras model, not a {type(model).__name__}.",
    )
    if not isinstance(model, Task):
        require(not changes, f"{', '.join(changes)} applies to tasks only.")
        return model
    checkpoint = model.to_checkpoint()
    with parts.under_policy("float32"):
        model = storing.from_checkpoint(type(model), checkpoint, bool(model.encoder.pooler))
    settings = model.settings
    has_choices = isinstance(settings, WindowedSettings) and not settings.slides
    usual = {"max_windows": settings.max_windows or MAX_CHOICES} if has_choices else {}
    model.configure(**usual | dict(changes))
    return model


def write_version(
    model: keras.Model,
    folder: Path,
    options: ServingOptions,
    inspect: Callable[[Path], None] | None = None,
    force: bool = False,
) -> Path:
    """`inspect` is shown the finished version before the server can see it."""
    with _written(model, folder, server_files.served_as(folder).name, options) as scratch:
        newest = client.find_version(folder)
        if newest and newest != folder and not force:
            compatibility.check_successor(newest, scratch)
        if inspect:
            inspect(scratch)
        server_files.write_configs(folder)
        return _publish(scratch, folder)


@contextlib.contextmanager
def _written(
    model: keras.Model, folder: Path, name: str, options: ServingOptions
) -> Iterator[Path]:
    """Yields a checked export, under a passing name in `folder`."""
    of_model = signatures.of_task if isinstance(model, Task) else signatures.of_functional
    offered = of_model(model, options)
    warmed = options.warm_up or tuple(offered)
    require(
        set(warmed) <= set(offered),
        f"warm_up takes a list of this export's signatures: {', '.join(offered)}.",
    )
    encoders = [layer for layer in private.layers_in(model) if isinstance(layer, Encoder)]
    width = max((encoder.config.hidden_size for encoder in encoders), default=0)
    processors.check(options.precision, width)
    served = Served(model, options.precision, options.slice_tokens)
    bounds = signatures.limits_for(model, options)
    atomic.remove_abandoned(folder, lambda name: name.startswith(_PARTS))
    with atomic.scratch_folder(folder) as scratch:
        with writing(folder):
            _save(model, served, offered, scratch)
        check.check_weights(scratch, served.matrices)
        calls, expected = samples.rehearse(model, offered)
        replies = check.check_in_fresh_process(
            scratch, arrays.to_python(calls), expected, options.precision
        )
        default = "serving_default"
        server_files.write_extras(
            scratch, calls[default], replies[default], _describe(model, options)
        )
        requests = (own for own in samples.warm_up(offered, calls, bounds) if own[0] in warmed)
        server_files.write_warm_up(scratch, name, requests)
        yield scratch


def _describe(model: keras.Model, options: ServingOptions) -> dict[str, Any]:
    common = {"format_version": FORMAT_VERSION, **vars(options)}
    common["needs"] = processors.NEEDS[options.precision]
    common["slowest_seconds"] = _slowest_seconds(model, options)
    if not isinstance(model, Task):
        return common | {"task": None}
    return common | {"task": model.task_name, "settings": stored(model.settings)}


def _slowest_seconds(model: keras.Model, options: ServingOptions) -> int:
    layers, settings = private.layers_in(model), getattr(model, "settings", None)
    windows = signatures.limits_for(model, options).windows
    if not (isinstance(settings, WindowedSettings) or long_texts.has_windows(settings)):
        windows = min(windows, options.max_rows)
    width = max(own.max_seq_length for own in layers if isinstance(own, Tokenizer))
    configs = (own.config for own in layers if isinstance(own, Encoder))
    return limits.slowest_seconds(configs, windows, width)


def _save(
    model: keras.Model, served: Served, offered: Mapping[str, Signature], folder: Path
) -> None:
    def trace(signature: Signature) -> Any:
        def answer(**inputs: tf.Tensor) -> Any:
            with served.tracing():
                return signature.function(inputs)

        return tf.function(answer, autograph=False).get_concrete_function(**signature.specs)

    twins, functions = signatures.twins(offered), dict[str, Any]()
    for name, signature in offered.items():
        functions[name] = functions[twins[name]] if name in twins else trace(signature)
        check.check_signature(name, signature.specs)
        check.check_signature(name, functions[name].structured_outputs)
    # Keras 3's own variables fail in a Session, so the module holds the tf.Variables behind them.
    module = tf.Module()
    module.matrices = [variable for matrix in served.matrices for variable in matrix.stored]
    read = {id(handle) for own in functions.values() for handle in own.captured_inputs}
    read -= {id(variable.handle) for variable in module.matrices}
    module.held = [v for own in functions.values() for v in own.variables if id(v.handle) in read]
    module.resources = signatures.resources_of(model)  # of which tracing can make some
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures=functions, options=options)
    if twins:
        _join(twins, folder / "saved_model.pb")


def _join(twins: Mapping[str, str], path: Path) -> None:
    """A server packs the weights anew for each set of tensors that is asked for."""
    saved = saved_model_pb2.SavedModel.FromString(path.read_bytes())
    named = saved.meta_graphs[0].signature_def
    for twin, first in twins.items():
        named[twin].CopyFrom(named[first])
    path.write_bytes(saved.SerializeToString(deterministic=True))


def _publish(scratch: Path, folder: Path) -> Path:
    """The server picks up any folder with an integer name at once, so it appears by a rename."""
    while True:
        version = folder / str(max(client.version_numbers(folder), default=0) + 1)
        try:
            return scratch.rename(version)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):  # another export was quicker
                raise
