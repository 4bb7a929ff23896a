"""Gives a prediction for each example, from a model, an ensemble or an export."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo import progress
from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.errors import require
from keras_bert_zoo.exporting import versions
from keras_bert_zoo.files import atomic, spill
from keras_bert_zoo.inference.ensemble import Ensemble
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.predictions import BatchPredictor, Prediction
from keras_bert_zoo.inference.scoring import ScoringInference
from keras_bert_zoo.readers.examples import Example, ids_of, take, unzip
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.serving.saved_model_runtime import LocalExport
from keras_bert_zoo.specs.declaring import field_names
from keras_bert_zoo.specs.options import ColumnMapping, DataOptions, ModelOptions
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.writers import row_files

_BATCHES_SORTED_TOGETHER = 16


class Predictor(NamedTuple):
    task: type[Task]
    settings: dict[str, Any]
    predict_batch: BatchPredictor
    inference: ScoringInference | None = None  # which an export lacks, and with it the loss

    @classmethod
    def of(cls, inference: ScoringInference) -> "Predictor":
        task = loading.task_class(inference.lead.task_name)
        settings = {
            name: getattr(inference.lead.settings, name)
            for name in field_names(task.settings_class)
        }
        return cls(task, settings, inference.predict_batch, inference)

    @classmethod
    def of_export(cls, export: LocalExport) -> "Predictor":
        return cls(export.task, export.settings, export.predict_batch)

    @classmethod
    def load(cls, model: ModelOptions, task_name: str | None) -> "Predictor":
        """Of what --model names: an export, a model, or several models as an ensemble."""
        if not any(versions.find_version(Path(source)) for source in model.sources):
            members = [
                loading.load_trained(source, task_name, model.revision, **model.overrides)
                for source in model.sources or [model.source]
            ]
            return cls.of(Ensemble(members).inference)
        require(len(model.sources) == 1, "an export cannot be part of an ensemble.")
        require(not model.overrides, f"an export's {', '.join(model.overrides)} cannot be changed.")
        export = LocalExport(Path(model.source))
        require(task_name in (None, export.task.task_name), f"{model.source}: is not {task_name}.")
        return cls.of_export(export)

    @property
    def evaluator(self) -> Evaluator:
        return self.task.evaluator_for(self.settings)

    def columns(self, data: DataOptions) -> ColumnMapping:
        """The columns that the flags choose, or else those that the model was trained on."""
        data.check_for(self.task.task_name)
        return data.columns(
            remembered=self.settings["columns"],
            needs_pair=self.settings.get("pairs", False),
            known_labels=tuple(self.settings.get("labels", ())),
        )

    def predictions(self, examples: Iterable[Example], batch_size: int) -> Iterator[Prediction]:
        """In the examples' order. Rows of like length share a batch, since attention is padded."""
        remaining = iter(examples)
        with progress.bar("Predicting") as bar:
            while group := take(remaining, batch_size * _BATCHES_SORTED_TOGETHER):
                sizes = [sum(map(len, example.x.values())) for example in group]
                order = sorted(range(len(group)), key=sizes.__getitem__)
                by_place: dict[int, Prediction] = {}
                for start in range(0, len(order), batch_size):
                    places = order[start : start + batch_size]
                    x, _ = unzip([group[place] for place in places])
                    by_place.update(zip(places, self.predict_batch(x), strict=True))
                    bar.update(len(places))
                yield from (by_place[place] for place in range(len(group)))

    def predictions_to_score(
        self, examples: Sequence[Example], batch_size: int
    ) -> Sequence[Prediction]:
        """In the form that the evaluator scores, though they come as a signature gives them."""
        evaluator, chunks = self.evaluator, ExampleColumns(unzip(examples)[0]).chunks(batch_size)
        by_chunk = (evaluator.predict_with(self.predict_batch, chunk.x) for chunk in chunks)
        predictions = itertools.chain.from_iterable(by_chunk)
        return spill.kept(progress.counted(predictions, "Evaluating", total=len(examples)))

    def write_reports(
        self, folder: Path, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> None:
        for name, content in self.evaluator.reports(ids_of(examples), predictions).items():
            atomic.write_json(folder / name, content)

    def write_submission(self, source: DataSource, folder: Path, batch_size: int) -> None:
        """The files that a benchmark's leaderboard wants."""
        assert source.benchmark
        for split, examples in source.submitted():
            predictions = list(self.predictions(examples, batch_size))
            with row_files.row_writer(folder / f"{split}.jsonl") as write:
                for prediction in predictions:
                    write(self.task.public(prediction))
            for name, text in source.benchmark.submission(split, predictions).items():
                atomic.write_text(folder / name, text)
            self.write_reports(folder, examples, predictions)
