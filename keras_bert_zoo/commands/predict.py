"""`bert-zoo predict`: a prediction for each input row, streamed."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files import urls
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.parallel.beam import BeamRunner
from keras_bert_zoo.prediction.batch import sharded, single_file
from keras_bert_zoo.prediction.batch.scorer import Group, Scorer
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.runs import submission
from keras_bert_zoo.specs.commands import PredictOptions
from keras_bert_zoo.specs.jobs import OutputOptions


def _reports_folder(options: PredictOptions) -> Path:
    require(
        options.output_dir and not urls.is_url(options.output_dir),
        "a benchmark's predictions go to a folder on this machine: give --input_file, or "
        "--dataset and --output_dir.",
    )
    return Path(str(options.output_dir)).expanduser()


def _write_submission(options: PredictOptions, source: DataSource) -> None:
    require(
        options.output == OutputOptions()
        and not (options.asks_for_parts or options.model.redact or options.model.explain),
        "a leaderboard's files have a fixed format, so leave out the output flags.",
    )
    folder, policy = _reports_folder(options), OverwritePolicy.of(options)
    policy.check_reports(folder, source.submission_names(options.model.task))
    with policy.reports(folder) as scratch:
        predictor = Predictor.load(options.model, source.task_name(options.model.task))
        submission.write_submission(predictor, source, scratch, options.eval_batch_size)


def _write_with_reports(
    scorer: Scorer, files: Sequence[InputFile], options: PredictOptions
) -> None:
    """SQuAD's files, beside the rows."""
    folder, groups = _reports_folder(options), list[Group]()
    single_file.write(scorer, files, options, groups)
    answered = [
        pair for group in groups for pair in zip(*group, strict=True) if "error" not in pair[1]
    ]
    with OverwritePolicy.of(options).reports(folder) as scratch:
        examples, predictions = [e for e, _ in answered], [p for _, p in answered]
        submission.write_reports(scorer.predictor, scratch, examples, predictions)


def predict(options: PredictOptions) -> dict[str, Any] | None:
    """Returns the counts of a job that writes parts."""
    source = DataSource(options.data)
    if source.benchmark and not options.data.input_file:
        _write_submission(options, source)
        return None

    runner = BeamRunner(options.beam, str(options.output_dir)) if options.beam.beam_runner else None
    OverwritePolicy.of(options).spare_inputs(
        Path(options.output_file or "/dev/stdout").expanduser()
    )
    if options.output_file:
        single_file.check_name(options.output_file)
    files = source.input_files()
    require(
        all(file.name != options.output_file for file in files),
        f"{options.output_file}: is an input of this command. Write somewhere else.",
    )
    for file in files:
        file.is_confidential = options.model.redact
    model = dataclasses.replace(options.model, task=source.task_name(options.model.task))
    options = dataclasses.replace(
        options, model=sharded.pinned(model, options) if options.output_dir else model
    )
    predictor = Predictor.load(options.model, model.task)
    if options.model.redact and not options.output.keep_columns:
        log.info("No column of the input is written. To keep a key, give --keep_columns=id.")

    has_reports = predictor.runtime.task_name == "question-answering" and not options.asks_for_parts
    if not options.output_dir:
        single_file.write(Scorer(predictor, options), files, options)
    elif has_reports:
        _write_with_reports(Scorer(predictor, options), files, options)
    else:
        require(not options.output_file, "give --output_file or --output_dir, and not both.")
        return sharded.write(predictor, files, options, runner)
    return None
