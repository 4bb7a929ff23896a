"""The pipeline of a job on Apache Beam. Its workers survey the files, and then write the parts."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.ml.inference.base import RunInference

from keras_bert_zoo import progress
from keras_bert_zoo.backend import startup
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.parallel.beam import BeamRunner
from keras_bert_zoo.prediction.batch import inputs
from keras_bert_zoo.prediction.batch.inputs import Inputs, Survey
from keras_bert_zoo.prediction.batch.parts import Finished, Part, PartsFolder
from keras_bert_zoo.prediction.batch.scorer import Scorer, columns_for
from keras_bert_zoo.prediction.model_handler import ModelHandler
from keras_bert_zoo.prediction.predictor import Predictor

_SECONDS_BETWEEN_LOOKS = 5
# A runner that works in the launcher's own process finds the model there.
_LAUNCHERS_MODELS: dict[str, Predictor] = {}


class _PartHandler(ModelHandler):
    """An element is a whole part. So no row is shuffled, and a retry only replaces a file."""

    def __init__(self, parts: PartsFolder) -> None:
        super().__init__(parts.options.model.sources, batch_size=1)
        self._parts = parts

    def load_model(self) -> Any:
        startup.share_gpus()
        options, loaded = self._parts.options, _LAUNCHERS_MODELS.get(self._parts.model_identity)
        return Scorer(loaded or Predictor.load(options.model, options.model.task), options)

    def _answer(self, batch: Sequence[Part], model: Any) -> list[Any]:
        return [self._parts.write(part, model, lambda _: None).rows for part in batch]


def _survey(numbered: tuple[int, InputFile], reading: Inputs) -> tuple[int, Survey, str]:
    number, file = numbered
    return number, reading.survey(file, with_schema=True), inputs.digest(file)


def _plan(surveyed: list[tuple[int, Survey, str]], parts: PartsFolder) -> list[Part]:
    return parts.missing_parts([entry[1:] for entry in sorted(surveyed, key=lambda e: e[0])])


def run(
    runner: BeamRunner, parts: PartsFolder, files: Sequence[InputFile], predictor: Predictor
) -> None:
    reading = Inputs(predictor.reader, columns_for(predictor, parts.options))

    def build(pipeline: beam.Pipeline) -> object:
        return (
            pipeline
            | "Files" >> beam.Create(enumerate(files))
            | "Survey" >> beam.Map(_survey, reading).with_output_types(Any)
            | "Gather" >> beam.combiners.ToList()
            | "Plan" >> beam.FlatMap(_plan, parts).with_output_types(Any)
            | "Share out" >> beam.Reshuffle()
            | "Predict" >> RunInference(_PartHandler(parts))
        )

    _LAUNCHERS_MODELS[parts.model_identity] = predictor
    try:
        with _progress_shown(parts):
            runner.run(build)
    finally:
        _LAUNCHERS_MODELS.clear()


@contextlib.contextmanager
def _progress_shown(parts: PartsFolder) -> Iterator[None]:
    """Shows progress by the parts that appear in the folder."""
    has_ended, earlier = threading.Event(), parts.all_finished()

    def watch() -> None:
        seen: dict[str, Finished] = {}
        with progress.bar("Predicting", unit="rows") as bar:
            while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
                with contextlib.suppress(InputError):  # a bucket may fail to answer once
                    for name in {*parts.names()} - seen.keys() - earlier.keys():
                        if part := parts.finished(name):
                            done = sum(p.tally.rows for p in earlier.values() if p.job == part.job)
                            seen[name], bar.total = part, part.job["records"] - done
                            bar.update(part.tally.rows)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        has_ended.set()
        watcher.join()
