"""The table of tasks, and `load`, which picks from it."""

import os
from pathlib import Path
from typing import Any

import keras

from keras_bert_zoo.checkpoints import sources
from keras_bert_zoo.checkpoints.checkpoint import Checkpoint
from keras_bert_zoo.errors import InputError, listing, require, suggestion
from keras_bert_zoo.tasks.classification import TextClassifier
from keras_bert_zoo.tasks.embedding import TextEmbedder
from keras_bert_zoo.tasks.fill_mask import MaskedLM
from keras_bert_zoo.tasks.multi_label import MultiLabelClassifier
from keras_bert_zoo.tasks.multiple_choice import MultipleChoice
from keras_bert_zoo.tasks.question_answering import QuestionAnswerer
from keras_bert_zoo.tasks.regression import TextRegressor
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.tasks.token_classification import TokenClassifier

TASKS: dict[str, type[Task]] = {
    task.task_name: task
    for task in (
        TextClassifier,
        MultiLabelClassifier,
        TextRegressor,
        TokenClassifier,
        QuestionAnswerer,
        MultipleChoice,
        MaskedLM,
        TextEmbedder,
    )
}


def task_class(name: str) -> type[Task]:
    require(
        name in TASKS, f'no task "{name}".{suggestion(name, TASKS)} The tasks: {listing(TASKS)}.'
    )
    return TASKS[name]


def is_keras_file(source: sources.Source) -> bool:
    return os.fspath(source).endswith(".keras") and not Path(source).is_dir()


def _load_keras_file(source: sources.Source) -> Any:
    require(Path(source).is_file(), f"{source}: no such file. Check the path.")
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
) -> Any:
    """Opens a short name, a Hugging Face id, a folder or a `.keras` file, with its own head.

    A checkpoint with no head gives a `TextEmbedder`. `overrides` are those of `from_pretrained`.

    >>> type(zoo.load("bert-tiny")).__name__
    'MaskedLM'
    """
    if is_keras_file(source) and task is None and not overrides:
        return _load_keras_file(source)
    checkpoint = read_checkpoint(source, revision)
    name = task or checkpoint.task or TextEmbedder.task_name
    return task_class(name).from_checkpoint(checkpoint, **overrides)


def load_trained(
    source: sources.Source, task: str | None, revision: str | None, **overrides: Any
) -> Task:
    """As `load`, for answering: a head that would be random is refused."""
    checkpoint = read_checkpoint(source, revision)
    chosen = task_class(task or checkpoint.task or TextEmbedder.task_name)
    require(
        chosen is TextEmbedder or chosen.task_name == checkpoint.task,
        f"{source}: has no head for {task}. Train one with `bert-zoo finetune --task={task}`.",
    )
    return chosen.from_checkpoint(checkpoint, **overrides)
