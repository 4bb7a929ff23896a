"""`bert-zoo export`: a model's next version for TF-Serving."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_bert_zoo.errors import located, require
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.runs import evaluate, exported
from keras_bert_zoo.serving import client, server_files
from keras_bert_zoo.serving.export import serving_copy, write_version
from keras_bert_zoo.specs.commands import ExportOptions
from keras_bert_zoo.specs.options import DataOptions, ModelOptions
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.task import Task


def _load(asked: ModelOptions, task: str | None) -> keras.Model:
    if loading.is_keras_file(asked.source) and not (task or asked.overrides):
        return loading.load(asked.source)  # which may be a user's own model
    return loading.load_trained(asked.source, task, asked.revision, **asked.overrides)


def _print_comparison(
    model: Task, sets: Mapping[str, Sequence[Example]], batch_size: int, version: Path
) -> None:
    export = client.LocalExport(version)
    for name, found in sets.items():
        with located(name):
            sides = (model.inference.answer, export.answer)
            rows = [exported.ask(model, side, found, batch_size) for side in sides]
            table: dict[str, Sequence[Any]] = {}
            if exported.has_scores(model):
                scores = [exported.score(model, found, own) for own in rows]
                table = {metric: [own[metric] for own in scores] for metric in model.metric_names}
        table |= {what: [None, value] for what, value in model.agreement(*rows).items()}
        print(f"{name}, {len(found):,} examples")
        print(f"  {'':<20}{'float32':>10}{export.precision + ' export':>18}")
        for what, values in table.items():
            own, served = ("" if value is None else f"{value:.4f}" for value in values)
            print(f"  {what:<20}{own:>10}{served:>18}", flush=True)


def export(options: ExportOptions) -> str:
    data, source = options.data, DataSource(options.data)
    is_compared = data.eval_file or data.dataset
    require(is_compared or data == DataOptions(), "columns and encodings go with --eval_file.")
    model = serving_copy(_load(options.model, source.task_name(options.model.task)), {})
    compare = None
    if is_compared:
        require(isinstance(model, Task), "only a task can be scored, and not a model of your own.")
        sets = source.eval_sets(
            type(model).reader, evaluate.trained_columns(data, vars(model.settings))
        )
        compare = functools.partial(_print_comparison, model, sets, options.eval_batch_size)
    name = Path(options.model.source).resolve().name.removesuffix(".keras")
    folder = options.export_dir or Path("saved_models") / name
    version = write_version(model, folder, options.serving, compare)
    return f"Exported to {version}\n{server_files.instructions(version)}"
