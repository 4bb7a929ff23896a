"""Writes a model as the next version of a SavedModel that takes raw strings."""

import errno
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras

from keras_bert_zoo.backend.placement import on_host
from keras_bert_zoo.backend.values import with_plain_numbers
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.exporting import compatibility, tf_serving, trimming
from keras_bert_zoo.exporting.litert import standalone
from keras_bert_zoo.exporting.writer import written_export
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats.export_folder import version_numbers
from keras_bert_zoo.formats.litert_files import STANDALONE_MODEL
from keras_bert_zoo.specs.declaring import field_names
from keras_bert_zoo.specs.serving import EXPORT_FORMATS, ServingOptions
from keras_bert_zoo.specs.settings import WindowedSettings

MAX_CHOICES = 128


@with_plain_numbers
def export(
    model: keras.Model,
    export_dir: str | os.PathLike[str],
    *,
    precision: str = ServingOptions.precision,
    format: str = "saved_model",
    force: bool = False,
    trim_vocabulary: trimming.Texts | None = None,
    **settings: Any,
) -> Path:
    """Writes a model as the next version for TF-Serving, and checks it in a fresh process.

    Args:
        model: A task's model, or a functional model on `Tokenizer` and `Encoder`.
        export_dir: The folder of numbered versions.
        precision: "float32", "bfloat16" or "int8".
        format: "litert" writes a .tflite file that takes token ids, in the place of a SavedModel.
        force: Whether to publish a version that would break the clients of the newest one.
        trim_vocabulary: Texts in your languages, or a file of them. The tokens of other scripts
            are left out.
        **settings: The other flags of `bert-zoo export`: limits such as `max_rows`, and a task's
            settings for this export alone, such as `max_seq_length` or `top_k`.

    Returns:
        The new version's folder.

    >>> model = zoo.TextClassifier.from_pretrained("bert-tiny", labels=["ham", "spam"])
    >>> zoo.export(model, "saved_models/spam", top_k=2).as_posix()
    'saved_models/spam/1'
    """
    options = _take_options(settings, precision=precision)
    folder = Path(export_dir).expanduser()
    require(format in EXPORT_FORMATS, f"format must be one of {listing(EXPORT_FORMATS)}.")
    check_format(folder, format)
    model = trimmed_copy(serving_copy(model, settings), trim_vocabulary)
    if format == "litert":
        return write_litert(model, folder, options)
    return write_version(
        model, folder, options, None if force else compatibility.served_version(folder)
    )


@with_plain_numbers
def export_at(model: keras.Model, path: Path, **settings: Any) -> None:
    """One SavedModel at `path` itself, in the place of an earlier one."""
    is_free = not path.exists() or (path.is_dir() and not any(path.iterdir()))
    require(
        is_free or (path / "saved_model.pb").exists(),
        f"{path}: exists, and is not an export. Choose another path.",
    )
    options = _take_options(settings)
    name = tf_serving.model_name(path.parent if path.name.isdigit() else path)
    with written_export(
        serving_copy(model, settings), path.resolve().parent, name, options
    ) as scratch:
        if is_free:
            scratch.replace(path.resolve())
            return
        for entry in list(scratch.iterdir()):
            Folder.at(path).remove(entry.name)
            entry.rename(path / entry.name)


def _take_options(settings: dict[str, Any], **explicit: Any) -> ServingOptions:
    limits = {name: settings.pop(name) for name in field_names(ServingOptions) if name in settings}
    return ServingOptions(**explicit, **limits)


@on_host
def serving_copy(model: keras.Model, changes: Mapping[str, Any]) -> keras.Model:
    """A task is built anew from its checkpoint. A user's own model has none, and is borrowed."""
    require(
        isinstance(model, keras.Model),
        f"export takes one Keras model, not a {type(model).__name__}.",
    )
    if not hasattr(model, "float32_copy"):
        require(not changes, f"{', '.join(changes)} applies to tasks only.")
        return model
    model.warn_if_untrained()
    model = model.float32_copy()
    settings = model.settings
    has_choices = isinstance(settings, WindowedSettings) and not settings.slides
    usual = {"max_windows": settings.max_windows or MAX_CHOICES} if has_choices else {}
    model.configure(**usual | dict(changes))
    return model


@on_host
def trimmed_copy(model: keras.Model, corpus: trimming.Texts | None) -> keras.Model:
    if corpus is None:
        return model
    require(hasattr(model, "float32_copy"), "trim_vocabulary applies to tasks only.")
    return model.float32_copy(trimming.trimmed(model.to_checkpoint(), corpus))


def write_version(
    model: keras.Model,
    folder: Path,
    options: ServingOptions,
    predecessor: Path | None,
    inspect: Callable[[Path], None] | None = None,
) -> Path:
    """Publishes the next version, unless that would break the clients of `predecessor`.

    `inspect` is called with the finished version before any server can see it.
    """
    with written_export(model, folder, tf_serving.served_as(folder).name, options) as scratch:
        if predecessor:
            compatibility.check_successor(predecessor, scratch)
        if inspect:
            inspect(scratch)
        tf_serving.write_configs(folder)
        return publish(scratch, folder)


def write_litert(model: keras.Model, folder: Path, options: ServingOptions) -> Path:
    with standalone.written_model(model, folder, options) as scratch:
        return publish(scratch, folder)


def check_format(folder: Path, format: str) -> None:
    """A server would try to load a .tflite file's folder as the newest version."""
    of_the_other = "saved_model.pb" if format == "litert" else STANDALONE_MODEL
    require(
        not any(folder.glob(f"[0-9]*/{of_the_other}")),
        f"{folder}: has versions in another format than {format}. Choose another --export_dir.",
    )


def publish(scratch: Path, folder: Path) -> Path:
    """Renames a finished export to the next number. Servers load any numbered folder at once."""
    while True:
        version = folder / str(max(version_numbers(folder), default=0) + 1)
        try:
            return scratch.rename(version)
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):  # another export was quicker
                raise
