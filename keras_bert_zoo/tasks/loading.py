"""`load`, which picks the task that a checkpoint was made for."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from keras_bert_zoo.backend.values import to_python
from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.files import urls
from keras_bert_zoo.formats import sources, zero_shot
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.specs import labels
from keras_bert_zoo.specs.tasks import ZERO_SHOT
from keras_bert_zoo.tasks.registry import task_class
from keras_bert_zoo.tasks.task import Task

_WITHOUT_HEAD = "embedding"


def is_keras_file(source: sources.Source) -> bool:
    return os.fspath(source).endswith(".keras") and not Path(source).is_dir()


def is_stored(source: str) -> bool:
    """Whether it is a folder or a file, and not a name to download."""
    return urls.is_url(source) or Path(source).expanduser().exists()


def _load_keras_file(source: sources.Source) -> Any:
    require(Path(source).is_file(), f"{source}: no such file. Check the path.")
    require(
        zipfile.is_zipfile(source),
        f"{source}: is truncated, or is not a .keras file, since it is not a whole zip. Copy it "
        "again.",
    )
    try:
        return keras.saving.load_model(source)
    except InputError:
        raise
    except Exception as error:  # Keras passes on whatever zipfile, json and h5py raise
        reason = str(error).splitlines()[0][:200]
        raise InputError(f"{source}: Keras cannot open this file: {reason}") from error


def read_checkpoint(source: sources.Source, revision: str | None = None) -> Checkpoint:
    """Reads a named model, a folder or a `.keras` file."""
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
        your own model gives that model. An NLI model with `labels` of your own gives a
        `ZeroShotClassifier`.

    >>> type(zoo.load("bert-tiny")).__name__
    'MaskedLM'
    """
    if is_keras_file(source) and task is None and not overrides:
        return _load_keras_file(source)
    checkpoint = read_checkpoint(source, revision)
    return task_class(_chosen(checkpoint, task, overrides)).from_checkpoint(checkpoint, **overrides)


def _chosen(checkpoint: Checkpoint, task: str | None, overrides: Mapping[str, Any]) -> str:
    if zero_shot.is_meant(checkpoint, task, overrides):
        return ZERO_SHOT
    return task or checkpoint.own_task() or _WITHOUT_HEAD


def load_trained(
    source: sources.Source, task: str | None, revision: str | None, **overrides: Any
) -> Task:
    """Does what `load` does, but refuses a model with any weight that would be random."""
    return trained(source, read_checkpoint(source, revision), task, **overrides)


def trained(source: object, checkpoint: Checkpoint, task: str | None, **overrides: Any) -> Task:
    is_own = checkpoint.entailment and task == checkpoint.task
    name = ZERO_SHOT if is_own else _chosen(checkpoint, task, overrides)
    chosen = task_class(name)
    if name != ZERO_SHOT:
        require(
            chosen.task_name in (_WITHOUT_HEAD, zero_shot.as_nli(checkpoint).task),
            f"{source}: has no head for {task}. Train one with `bert-zoo finetune --task={task}`.",
        )
        untrained = labels.lacking(
            to_python(overrides.get("labels", ())), checkpoint.settings.get("labels", ())
        )
        require(
            not untrained,
            f"{source}: was not trained for the labels {listing(untrained)}. Labels of your own "
            f"need an NLI model, and --task={ZERO_SHOT}.",
        )
    model = chosen.from_checkpoint(checkpoint, **overrides)
    require(
        not model.drawn_weights,
        f"{source}: has no trained weights for {listing(sorted(model.drawn_weights), 4)}, so its "
        "answers would be random. Leave out the settings that change the model's shape.",
    )
    return model
