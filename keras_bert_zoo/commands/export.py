"""`bert-zoo export`: a model's next version for TF-Serving."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import located, require
from keras_bert_zoo.exporting import tf_serving
from keras_bert_zoo.exporting.export import serving_copy, write_version
from keras_bert_zoo.files import spill
from keras_bert_zoo.readers.examples import Example, unzip
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.runs.evaluation import can_be_scored, score_predictions
from keras_bert_zoo.serving import saved_model_runtime
from keras_bert_zoo.serving.predictor import Predictor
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
        pair = tf_serving.curl(version, [{"text": _QUERY, "text_pair": _PASSAGE}], "text_pair")
        return [
            "The checkpoint does not say what it was trained on. A reranker, or another model of "
            "pairs, is asked like this, which --pairs makes the default:",
            f"  {pair}",
        ]
    if isinstance(settings, EmbedderSettings) and settings.has_role_prompts:
        asked = (("query", _QUERY), ("passage", _PASSAGE))
        lines = (f"  {tf_serving.curl(version, [{kind: text}], kind)}" for kind, text in asked)
        return ["For search, with the model's prompts:", *lines]
    return []


def _print_comparison(
    model: Predictor, sets: Mapping[str, Sequence[Example]], batch_size: int, version: Path
) -> None:
    export, evaluator = saved_model_runtime.LocalExport(version), model.evaluator
    for name, examples in sets.items():
        with located(name):
            both = (model, Predictor.of_export(export))
            sides = [side.predictions_to_score(examples, batch_size) for side in both]
            table: dict[str, Sequence[Any]] = {}
            if can_be_scored(model, examples):
                scores = [score_predictions(evaluator, examples, side) for side in sides]
                metrics = evaluator.metrics_for(arrays.ExampleColumns(*unzip(examples)))
                # An export has no logits, which a tagger's accuracy on raw texts needs.
                shown = (metric for metric in metrics if metric in scores[1])
                table = {metric: [side[metric] for side in scores] for metric in shown}
        agreement = evaluator.agreement(*(spill.mapped(model.task.public, side) for side in sides))
        table |= {what: [None, value] for what, value in agreement.items()}
        print(f"{name}, {len(examples):,} examples")
        print(f"  {'':<20}{'float32':>10}{export.precision + ' export':>18}")
        for what, values in table.items():
            original, served = ("" if value is None else f"{value:.4f}" for value in values)
            print(f"  {what:<20}{original:>10}{served:>18}", flush=True)


def export(options: ExportOptions) -> str:
    data, source = options.data, DataSource(options.data)
    is_compared = data.eval_file or data.dataset
    require(
        is_compared or data == DataOptions(),
        "export reads no data unless you give --eval_file, so leave out the column "
        "and encoding flags.",
    )
    model, knows_inputs = _load(options.model, source.task_name(options.model.task))
    model = serving_copy(model, {})
    compare = None
    if is_compared:
        require(isinstance(model, Task), "only a task can be scored, and not a model of your own.")
        predictor = Predictor.of(model.inference)
        columns = dataclasses.replace(predictor.columns(data), needs_labels=False)
        sets = source.eval_sets(predictor.task.reader, columns)
        compare = functools.partial(_print_comparison, predictor, sets, options.eval_batch_size)
    name = Path(options.model.source).resolve().name.removesuffix(".keras")
    folder = options.export_dir or Path("saved_models") / name
    version = write_version(model, folder, options.serving, compare, options.force)
    others = _other_requests(getattr(model, "settings", None), version, knows_inputs)
    return "\n".join([f"Exported to {version}", tf_serving.instructions(version), *others])
