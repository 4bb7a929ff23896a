"""`load`, which picks the task that a checkpoint was made for."""

import importlib
import os
import zipfile
from pathlib import Path
from typing import Any

import keras

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files import urls
from keras_bert_zoo.formats import sources
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.specs.tasks import spec_of
from keras_bert_zoo.tasks.task import Task

_WITHOUT_HEAD = "embedding"


def task_class(name: str) -> type[Task]:
    module, _, class_name = spec_of(name).path.partition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), class_name)


def is_keras_file(source: sources.Source) -> bool:
    return os.fspath(source).endswith(".keras") and not Path(source).is_dir()


def is_stored(source: str) -> bool:
    """Whether it is a folder or a file, and not a name to download."""
    return urls.is_url(source) or Path(source).expanduser().exists()


def _load_keras_file(source: sources.Source) -> Any:
    require(Path(source).is_file(), f"{source}: no such file. Check the path.")
    require(
        zipfile.is_zipfile(source),
        f"{source}: is cut off, or is no .keras file, since it is not a whole zip. Copy it again.",
    )
    try:
        return keras.saving.load_model(source)
    except InputError:
        raise
    except Exception as error:  # Keras passes on whatever zipfile, json and h5py raise
        reason = str(error).splitlines()[0][:200]
        raise InputError(f"{source}: Keras cannot open this file: {reason}") from error


def read_checkpoint(source: sources.Source, revision: str | None = None) -> Checkpoint:
    """Of a name, a folder or a `.keras` file."""
    if not is_keras_file(source):
        return sources.read_checkpoint(source, revision)
    model = _load_keras_file(source)
    require(isinstance(model, Task), f"{source}: holds a model that is not one of the tasks.")
    return model.to_checkpoint()


def load(
    source: sources.Source, task: str | None = None, revision: str | None = None, **overrides: Any
) -> Task[Any]:
    """Opens a model with the head that it was made with.

    Args:
        source: A short name from `bert-zoo models`, a Hugging Face id, a folder or a `.keras` file.
        task: Another task than the checkpoint's own, such as "embedding".
        revision: The branch, tag or commit of a model that is downloaded.
        **overrides: Those of `from_pretrained`.

    Returns:
        The task's model. A checkpoint with no head gives a `TextEmbedder`, and a `.keras` file of
        your own model gives that model.

    >>> type(zoo.load("bert-tiny")).__name__
    'MaskedLM'
    """
    if is_keras_file(source) and task is None and not overrides:
        return _load_keras_file(source)
    checkpoint = read_checkpoint(source, revision)
    name = task or checkpoint.own_task() or _WITHOUT_HEAD
    return task_class(name).from_checkpoint(checkpoint, **overrides)


def load_trained(
    source: sources.Source, task: str | None, revision: str | None, **overrides: Any
) -> Task:
    """As `load`, for predicting: a head that would be random is refused."""
    return trained(source, read_checkpoint(source, revision), task, **overrides)


def trained(source: object, checkpoint: Checkpoint, task: str | None, **overrides: Any) -> Task:
    chosen = task_class(task or checkpoint.own_task() or _WITHOUT_HEAD)
    require(
        chosen.task_name in (_WITHOUT_HEAD, checkpoint.task),
        f"{source}: has no head for {task}. Train one with `bert-zoo finetune --task={task}`.",
    )
    return chosen.from_checkpoint(checkpoint, **overrides)
