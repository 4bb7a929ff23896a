"""Reads the examples that a run's options name."""

import dataclasses
from collections.abc import Mapping

from keras_bert_zoo.data import benchmarks, examples
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files import paths
from keras_bert_zoo.runs.options import DataOptions
from keras_bert_zoo.settings import Columns
from keras_bert_zoo.tasks.task import Task


def task_name(asked: str | None, data: DataOptions) -> str | None:
    """The task that the user or the dataset asks for."""
    if not data.dataset:
        return asked
    task = benchmarks.find(data.dataset).task
    require(asked in (None, task), f"{data.dataset} is {task}, not {asked}.")
    return task


def columns(data: DataOptions, remembered: Mapping[str, str]) -> Columns:
    return dataclasses.replace(data.columns, remembered=remembered)


def chosen_columns(data: DataOptions) -> dict[str, str]:
    """For the model to remember."""
    named = data.dataset and not data.train_file
    return dict(
        (benchmarks.find(str(data.dataset)).columns("dev") if named else data.columns).chosen
    )


def training_set(task: type[Task], data: DataOptions) -> list[Example]:
    if data.train_file:
        found = list(examples.stream(task.reader, data.train_file, data.columns, True))
    elif data.dataset:
        found = benchmarks.find(data.dataset).read("train", data.data_dir)
    else:
        raise InputError("give --train_file or --dataset.")
    return examples.usable(found, str(data.train_file or data.dataset), training=True)


def eval_sets(task: type[Task], data: DataOptions, columns: Columns) -> dict[str, list[Example]]:
    """By name. The files of one glob are one set; names joined by commas are a set each."""
    sets = {}
    if data.eval_file:
        for pattern in paths.split_patterns(data.eval_file):
            sets[pattern] = list(examples.stream(task.reader, pattern, columns, True))
    elif data.dataset:
        benchmark = benchmarks.find(data.dataset)
        sets = {name: benchmark.read(name, data.data_dir) for name in benchmark.split_names("dev")}
    return {name: examples.usable(found, name, training=False) for name, found in sets.items()}
