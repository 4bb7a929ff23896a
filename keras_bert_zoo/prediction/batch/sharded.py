"""Runs a job that writes parts: in this process, or on Apache Beam."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_bert_zoo import progress
from keras_bert_zoo.errors import require
from keras_bert_zoo.files import urls
from keras_bert_zoo.files.inputs import is_copy
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.formats import export_folder
from keras_bert_zoo.parallel.beam import BeamRunner
from keras_bert_zoo.prediction import identity, redaction
from keras_bert_zoo.prediction.batch import inputs
from keras_bert_zoo.prediction.batch.parts import PartsFolder, version_of_stopped_job
from keras_bert_zoo.prediction.batch.scorer import Scorer, Tally
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.prediction.runtimes.local_export import LocalExport
from keras_bert_zoo.prediction.runtimes.remote import RemoteRuntime
from keras_bert_zoo.specs.commands import PredictOptions
from keras_bert_zoo.specs.options import ModelOptions
from keras_bert_zoo.specs.versions import fingerprint


def _folder_of(options: PredictOptions) -> Folder:
    location = str(options.output_dir)
    return Folder.at(location if urls.is_url(location) else Path(location).expanduser().absolute())


def pinned(model: ModelOptions, options: PredictOptions) -> ModelOptions:
    """Returns sources that mean the same to every process, even if a new version appears.

    A stopped job stays with the version that it began with, as long as that is there.
    """
    begun = None if options.overwrite_output_dir else version_of_stopped_job(_folder_of(options))

    def pin(source: str) -> str:
        if urls.is_http(source):
            server = Predictor(source, api_key_file=model.api_key_file).runtime
            assert isinstance(server, RemoteRuntime)
            return server.pinned(begun)
        if export_folder.is_exported(source):
            earlier = f"{source.rstrip('/')}/{begun}"
            return export_folder.newest_version(
                earlier if begun and export_folder.is_exported(earlier) else source
            )
        path = Path(source).expanduser()
        return str(path.absolute()) if path.exists() else source

    return dataclasses.replace(model, sources=list(map(pin, model.sources)))


def _identity(predictor: Predictor, model: ModelOptions) -> str:
    """Fingerprints the model by its content, so that it may move, but not change."""
    runtime, contents = predictor.runtime, list[Any](model.sources)
    if runtime.fingerprint:
        contents = [runtime.fingerprint]
    elif isinstance(runtime, LocalExport):
        contents = identity.of_files(str(runtime.version))
    elif not isinstance(runtime, RemoteRuntime):
        contents = [identity.of_files(source, model.revision) for source in model.sources]
    # Parts that were redacted with no threshold have more left in, and are another job's.
    redacts = model.redact and redaction.THRESHOLD
    choices = (runtime.task_name, runtime.precision, model.overrides, redacts, model.explain)
    return fingerprint([*contents, *choices])


def write(
    predictor: Predictor,
    files: Sequence[InputFile],
    options: PredictOptions,
    runner: BeamRunner | None,
) -> dict[str, Any]:
    """Returns the counts of rows, errors, cut texts and parts."""
    folder = _folder_of(options)
    parts = PartsFolder(folder, options, _identity(predictor, options.model))
    for file in files:
        file.path = file.path.absolute()  # for workers in another folder
    with folder.locked():
        if runner:
            from keras_bert_zoo.prediction.batch import on_beam  # whose dependency is optional

            require(
                not any(map(is_copy, files)),
                "Beam's workers cannot read a pipe or --dataset. Give files as --input_file.",
            )
            on_beam.run(runner, parts, files, predictor)
        else:
            _write_here(parts, files, Scorer(predictor, options))
        return parts.finish()


def _write_here(parts: PartsFolder, files: Sequence[InputFile], scorer: Scorer) -> None:
    reading = progress.counted(files, "Reading", "files")
    missing = parts.missing_parts(
        [(scorer.inputs.survey(f, True), inputs.digest(f)) for f in reading]
    )
    total = Tally()
    for finished in parts.all_finished().values():
        total.add(finished.tally)
    records = missing[0].layout.records if missing else total.rows
    with progress.bar("Predicting", records - total.rows, unit="rows") as bar:
        for part in missing:
            total.check(records, parts.options.output.max_error_share)
            total.add(parts.write(part, scorer, bar.update))
