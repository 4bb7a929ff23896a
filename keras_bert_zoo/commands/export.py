"""`bert-zoo export`: a model's next version for TF-Serving."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import InputError, located, require
from keras_bert_zoo.exporting import compatibility, tf_serving
from keras_bert_zoo.exporting.export import (
    check_format,
    serving_copy,
    trimmed_copy,
    write_litert,
    write_version,
)
from keras_bert_zoo.formats.litert_files import STANDALONE_MODEL
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.readers.examples import Example, unzip
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.runs.comparison import Comparison
from keras_bert_zoo.runs.evaluation import (
    Result,
    can_be_scored,
    eval_sets,
    score_predictions,
    score_set,
)
from keras_bert_zoo.specs.commands import ExportOptions
from keras_bert_zoo.specs.data import DataOptions
from keras_bert_zoo.specs.options import ModelOptions
from keras_bert_zoo.specs.settings import EmbedderSettings, SentenceSettings
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.task import Task

_QUERY, _PASSAGE = "Where is Oslo?", "Oslo is the capital of Norway."


def _load(options: ModelOptions, task: str | None) -> tuple[keras.Model, bool]:
    """The model, and whether it is known if that takes pairs."""
    if loading.is_keras_file(options.source) and not (task or options.overrides):
        return loading.load(options.source), True  # which may be a user's own model
    checkpoint = loading.read_checkpoint(options.source, options.revision)
    model = loading.trained(options.source, checkpoint, task, **options.overrides)
    return model, "pairs" in {*checkpoint.settings, *options.overrides}


def _other_requests(settings: Any, version: Path, is_known: bool) -> list[str]:
    if isinstance(settings, SentenceSettings) and not is_known:
        pair = tf_serving.curl(version, {"text": _QUERY, "text_pair": _PASSAGE}, "text_pair")
        return [
            "The checkpoint does not say what it was trained on. A reranker, or another model of "
            "pairs, takes this request. --pairs makes that its default signature:",
            f"  {pair}",
        ]
    if isinstance(settings, EmbedderSettings) and settings.has_role_prompts:
        roles = (("query", _QUERY), ("passage", _PASSAGE))
        lines = (f"  {tf_serving.curl(version, {kind: text}, kind)}" for kind, text in roles)
        return ["For search, with the model's prompts:", *lines]
    return []


class _Inspection(NamedTuple):
    """Scores a new version on the user's rows, before any server can see it."""

    model: Predictor
    sets: Mapping[str, Sequence[Example]]
    batch_size: int
    precision: str
    newest: Path | None  # the version that it would take the place of, unless under --force

    def run(self, version: Path) -> None:
        export, rival = Predictor(version), self._rival()
        for name, examples in self.sets.items():
            with located(name):
                print(f"{name}, {len(examples):,} examples")
                result = self._print_beside_model(export, examples)
                if rival and result:
                    earlier = score_set(rival, examples, self.batch_size)
                    self._check(Comparison([rival, export], examples, [earlier, result]))

    def _rival(self) -> Predictor | None:
        try:
            return Predictor(self.newest) if self.newest else None
        except InputError as error:
            raise InputError(
                f"nothing was exported, since the newest version cannot be scored here. {error} "
                "Give --force to publish without that comparison."
            ) from None

    def _print_beside_model(self, export: Predictor, examples: Sequence[Example]) -> Result | None:
        """Returns the export's result, if it can be scored."""
        evaluator, result = self.model.evaluator, None
        sides = [s.predictions_to_score(examples, self.batch_size) for s in (self.model, export)]
        table: dict[str, Sequence[Any]] = {}
        if can_be_scored(examples):
            scores = [score_predictions(evaluator, examples, side) for side in sides]
            metrics = evaluator.metrics_for(arrays.ExampleColumns(*unzip(examples)))
            # An export has no logits, which a tagger's accuracy on raw texts needs.
            shown = (metric for metric in metrics if metric in scores[1])
            table = {metric: [side[metric] for side in scores] for metric in shown}
            result = scores[1], sides[1]
        table |= {what: [None, value] for what, value in evaluator.agreement(*sides).items()}
        print(f"  {'':<20}{'float32':>10}{self.precision + ' export':>18}")
        for what, values in table.items():
            original, served = ("" if value is None else f"{value:.4f}" for value in values)
            print(f"  {what:<20}{original:>10}{served:>18}", flush=True)
        return result

    def _check(self, comparison: Comparison) -> None:
        finding = comparison.sentence(str(self.newest), "this export")
        require(
            not comparison.is_clearly_worse,
            f"nothing was exported. {finding} Give --force to publish it anyway.",
        )
        print(finding, flush=True)


def export(options: ExportOptions) -> str:
    data, source = options.data, DataSource(options.data)
    is_compared = data.eval_file or data.dataset
    require(
        is_compared or data == DataOptions(),
        "export reads no data unless you give --eval_file, so leave out the column "
        "and encoding flags.",
    )
    is_litert = options.format == "litert"
    require(
        not (is_litert and is_compared),
        "--format=litert takes no data. To score a precision, use `bert-zoo evaluate --precision`.",
    )
    model, knows_inputs = _load(options.model, source.task_name(options.model.task))
    model = serving_copy(model, {})
    served = trimmed_copy(model, options.trim_vocabulary)
    name = Path(options.model.source).resolve().name.removesuffix(".keras")
    folder = options.export_dir or Path("litert_models" if is_litert else "saved_models") / name
    check_format(folder, options.format)
    if is_litert:
        return f"Exported to {write_litert(served, folder, options.serving) / STANDALONE_MODEL}"
    newest, inspect = None if options.force else compatibility.served_version(folder), None
    if is_compared:
        require(isinstance(model, Task), "only a task can be scored, and not a model of your own.")
        predictor = Predictor(model)
        sets = eval_sets(predictor, source, options.model.task, needs_labels=False)
        precision = options.serving.precision
        inspect = _Inspection(predictor, sets, options.eval_batch_size, precision, newest).run
    version = write_version(served, folder, options.serving, newest, inspect)
    others = _other_requests(getattr(model, "settings", None), version, knows_inputs)
    return "\n".join([f"Exported to {version}", tf_serving.instructions(version), *others])
