"""`bert-zoo export`: a model's next version for TF-Serving."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import located, require
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.runs import evaluate, exported
from keras_bert_zoo.serving import client, server_files
from keras_bert_zoo.serving.export import serving_copy, write_version
from keras_bert_zoo.specs.commands import ExportOptions
from keras_bert_zoo.specs.options import DataOptions, ModelOptions
from keras_bert_zoo.specs.settings import EmbedderSettings, SentenceSettings
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.task import Task

_QUERY, _PASSAGE = "Where is Oslo?", "Oslo is the capital of Norway."


def _load(asked: ModelOptions, task: str | None) -> tuple[keras.Model, bool]:
    """The model, and whether it is known if that takes pairs."""
    if loading.is_keras_file(asked.source) and not (task or asked.overrides):
        return loading.load(asked.source), True  # which may be a user's own model
    checkpoint = loading.read_checkpoint(asked.source, asked.revision)
    model = loading.trained(asked.source, checkpoint, task, **asked.overrides)
    return model, "pairs" in {*checkpoint.settings, *asked.overrides}


def _other_requests(settings: Any, version: Path, is_known: bool) -> list[str]:
    if isinstance(settings, SentenceSettings) and not is_known:
        pair = server_files.curl(version, [{"text": _QUERY, "text_pair": _PASSAGE}], "text_pair")
        return [
            "The checkpoint does not say what it was trained on. A reranker, or another model of "
            "pairs, is asked like this, which --pairs makes the default:",
            f"  {pair}",
        ]
    if isinstance(settings, EmbedderSettings) and settings.has_role_prompts:
        asked = (("query", _QUERY), ("passage", _PASSAGE))
        lines = (f"  {server_files.curl(version, [{kind: text}], kind)}" for kind, text in asked)
        return ["For search, with the model's prompts:", *lines]
    return []


def _print_comparison(
    model: Task, sets: Mapping[str, Sequence[Example]], batch_size: int, version: Path
) -> None:
    export = client.LocalExport(version)
    for name, found in sets.items():
        with located(name):
            sides = (model.inference.answer, export.answer)
            rows = [exported.ask(model, side, found, batch_size) for side in sides]
            table: dict[str, Sequence[Any]] = {}
            if exported.has_scores(model, found):
                scores = [exported.score(model, found, own) for own in rows]
                names = model.metrics_for(arrays.Rows(*examples.unzip(found)))
                table = {metric: [own[metric] for own in scores] for metric in names}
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
    model, knows_inputs = _load(options.model, source.task_name(options.model.task))
    model = serving_copy(model, {})
    compare = None
    if is_compared:
        require(isinstance(model, Task), "only a task can be scored, and not a model of your own.")
        columns = evaluate.trained_columns(data, model.task_name, vars(model.settings))
        sets = source.eval_sets(
            type(model).reader, dataclasses.replace(columns, needs_answers=False)
        )
        compare = functools.partial(_print_comparison, model, sets, options.eval_batch_size)
    name = Path(options.model.source).resolve().name.removesuffix(".keras")
    folder = options.export_dir or Path("saved_models") / name
    version = write_version(model, folder, options.serving, compare, options.force)
    others = _other_requests(getattr(model, "settings", None), version, knows_inputs)
    return "\n".join([f"Exported to {version}", server_files.instructions(version), *others])
