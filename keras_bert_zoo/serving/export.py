"""Writes a model as the next version of a SavedModel that takes raw strings."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays, private
from keras_bert_zoo.backend.failures import writing
from keras_bert_zoo.errors import require
from keras_bert_zoo.files import atomic
from keras_bert_zoo.layers import parts
from keras_bert_zoo.serving import check, client, server_files, signatures
from keras_bert_zoo.serving.signatures import Signature, Tensors
from keras_bert_zoo.specs.commands import MAX_CHARACTERS
from keras_bert_zoo.specs.versions import FORMAT_VERSION, stored
from keras_bert_zoo.tasks import storing
from keras_bert_zoo.tasks.task import Task

MAX_WINDOWS = 128


def export(
    model: keras.Model,
    export_dir: str | os.PathLike[str],
    *,
    max_characters: int = MAX_CHARACTERS,
    **settings: Any,
) -> Path:
    """Writes `export_dir/<next version>`, checks it as TF-Serving would, and returns its path.

    `model` is a task, or a functional model on `Tokenizer` and `Encoder`. `settings` change the
    task's for this export alone: `max_seq_length`, `max_windows`, `top_k`.
    """
    folder = Path(export_dir).expanduser()
    require(max_characters > 0, "max_characters must be positive.")
    require(
        isinstance(model, keras.Model),
        f"export takes one Keras model, not a {type(model).__name__}.",
    )
    with _serving_copy(model, settings) as model, atomic.scratch_folder(folder) as scratch:
        of_model = signatures.of_task if isinstance(model, Task) else signatures.of_functional
        is_cut = isinstance(model, Task) and not model.settings.slides
        cuts_start = is_cut and model.tokenizer.vocabulary.cuts_start
        offered = {
            name: Signature(signatures.bounded(function, max_characters, cuts_start), specs)
            for name, (function, specs) in of_model(model).items()
        }
        with writing(folder):
            _save(model, offered, scratch)
        calls, expected = _rehearse(model, offered)
        replies = check.check_in_fresh_process(scratch, arrays.to_python(calls), expected)
        description = {"format_version": FORMAT_VERSION, "max_characters": max_characters}
        server_files.write_extras(
            scratch,
            server_files.model_name(folder),
            calls["serving_default"],
            replies["serving_default"],
            description | _describe(model),
        )
        server_files.write_configs(folder)
        return _publish(scratch, folder)


@contextlib.contextmanager
def _serving_copy(model: keras.Model, changes: Mapping[str, Any]) -> Iterator[keras.Model]:
    """A task is built anew from its checkpoint. A user's own model has none, and is borrowed."""
    require(isinstance(model, Task) or not changes, f"{', '.join(changes)} applies to tasks only.")
    if isinstance(model, Task):
        checkpoint = model.to_checkpoint()
        with parts.under_policy(model.dtype_policy):
            model = storing.from_checkpoint(type(model), checkpoint, bool(model.encoder.pooler))
        is_unbounded = getattr(model.settings, "max_windows", 0) is None
        model.configure(**({"max_windows": MAX_WINDOWS} if is_unbounded else {}) | dict(changes))
    dense = [layer for layer in private.layers_in(model) if isinstance(layer, parts.Linear)]
    for layer in dense:
        layer.is_served = True
    try:
        yield model
    finally:
        for layer in dense:
            layer.is_served = False


def _describe(model: keras.Model) -> dict[str, Any]:
    if not isinstance(model, Task):
        return {"task": None}
    return {"task": model.task_name, "settings": stored(model.settings)}


def _save(model: keras.Model, offered: Mapping[str, Signature], folder: Path) -> None:
    # Keras 3's own variables fail in a Session, so the module holds the tf.Variables behind them.
    module = tf.Module()
    module.held = [variable.value for variable in model.variables]
    traces: dict[tuple[Any, ...], Any] = {}  # `serving_default` is often another signature's twin
    functions = {}
    for name, (function, specs) in offered.items():
        key = (name == "tokenize", *specs)
        if key not in traces:
            traced = tf.function(lambda f=function, **inputs: f(inputs), autograph=False)
            traces[key] = traced.get_concrete_function(**specs)
        functions[name] = traces[key]
        check.check_signature(name, specs)
        check.check_signature(name, functions[name].structured_outputs)
    module.resources = signatures.resources_of(model)  # of which tracing can make some
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures=functions, options=options)


def _rehearse(
    model: keras.Model, offered: Mapping[str, Signature]
) -> tuple[dict[str, Tensors], dict[str, dict[str, Any]]]:
    """A sample call of each signature, and what the Keras model answers to it."""
    samples = model.takes.sample if isinstance(model, Task) else {}
    calls: dict[str, Tensors] = {}
    expected: dict[str, dict[str, Any]] = {}
    for name, (function, specs) in offered.items():
        known = expected["tokenize"] if name == "token_ids" else samples
        calls[name] = {
            key: tf.constant(known[key], spec.dtype) if key in known else _any_value(spec)
            for key, spec in specs.items()
        }
        expected[name] = arrays.to_python(function(calls[name]))
    return calls, expected


def _any_value(spec: tf.TensorSpec) -> tf.Tensor:
    shape = [2, *(size or 1 for size in spec.shape[1:])]
    is_text = spec.dtype == tf.string
    return tf.fill(shape, "That was a good day.") if is_text else tf.zeros(shape, spec.dtype)


def _publish(scratch: Path, folder: Path) -> Path:
    """The server picks up any folder with an integer name at once, so it appears by a rename."""
    while True:
        version = folder / str(max(client.version_numbers(folder), default=0) + 1)
        try:
            return scratch.rename(version)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):  # another export was quicker
                raise
