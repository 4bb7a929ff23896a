"""`bert-zoo evaluate`: scores a model, an ensemble, an export, or a file of predictions."""

import heapq
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files import atomic
from keras_bert_zoo.files.inputs import input_files
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.prediction.writers import row_files
from keras_bert_zoo.pretraining import record_sets
from keras_bert_zoo.pretraining.record_sets import RecordSet
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.sets import DataSource, reader_for
from keras_bert_zoo.runs import verdict
from keras_bert_zoo.runs.evaluation import Evaluation, eval_sets, score_sets
from keras_bert_zoo.runs.folder import MANIFEST, METRICS
from keras_bert_zoo.specs.commands import EvaluateOptions
from keras_bert_zoo.specs.options import ModelOptions
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.pretrainer import Pretrainer
from keras_bert_zoo.tasks.registry import task_class


def _score_model(options: EvaluateOptions, source: DataSource) -> Evaluation:
    predictor = Predictor.load(options.model, source.task_name(options.model.task))
    if (count := len(options.model.sources)) > 1:
        log.info(
            "Scoring the ensemble of these %d models. To score one against another, use "
            "`bert-zoo compare`.",
            count,
        )
    sets = eval_sets(predictor, source, options.model.task)
    evaluation = score_sets(predictor, sets, options.eval_batch_size)
    for sentence in verdict.about_positive_label(evaluation.metrics):
        log.info("%s", sentence)
    if options.mistakes_file:
        mistakes = _mistakes(predictor, next(iter(sets.values())), evaluation.predictions)
        with row_files.row_writer(options.mistakes_file) as write:
            by_confidence = operator.itemgetter("confidence")
            for mistake in heapq.nlargest(options.max_mistakes, mistakes, by_confidence):
                write(mistake)
    return evaluation


def _score_records(model: ModelOptions, records: RecordSet, batch_size: int) -> Evaluation:
    require(model.precision in (None, "float32"), "records are scored in float32 only.")
    checkpoint = loading.read_checkpoint(model.source, model.revision)
    require(
        checkpoint.task == Pretrainer.task_name,
        f"{model.source}: has no pre-training head, so it cannot be scored on records.",
    )
    overrides = dict(model.overrides)
    if not records.shape.has_pairs and not checkpoint.config.causal:
        overrides["objective"] = "mlm"
    pretrainer = Pretrainer.from_checkpoint(checkpoint, **overrides)
    scores = pretrainer.evaluate(records, batch_size=batch_size, return_dict=True)
    return Evaluation.of(scores)


def _mistakes(
    predictor: Predictor, examples: Sequence[Example], predictions: Sequence[Prediction]
) -> Iterator[dict[str, Any]]:
    require(predictions, f"{predictor.task_name} has no labels, so it has no mistakes to list.")
    evaluator = predictor.evaluator
    for example, prediction in zip(examples, predictions, strict=True):
        if mistake := evaluator.mistake(example.x, example.y, prediction):
            yield {"where": example.where, **example.x, **mistake._asdict()}


def _score_file(model: ModelOptions, source: DataSource, predictions_file: str) -> Evaluation:
    name, data = source.task_name(model.task), source.data
    require(name and not model.sources, "--predictions_file goes with --task, and no --model.")
    require(not model.precision, "--precision goes with --model, and not with --predictions_file.")
    task = task_class(str(name))
    score_file = task.evaluator_class.score_file
    require(
        score_file is not Evaluator.score_file,
        f"{name} has no predictions file to score. Give --model.",
    )
    data.check_for(task.task_name)
    examples = arrays.flatten(source.eval_sets(reader_for(task.task_name), data.columns()).values())
    file, *others = input_files(predictions_file, data.encoding)
    require(not others, "--predictions_file takes one file, and this names several.")
    gold = input_files(data.eval_file, data.encoding)[0] if data.eval_file else None
    scores = score_file(examples, file, gold, data.columns())
    return Evaluation.of({"examples": len(examples)} | scores)


def evaluate(options: EvaluateOptions) -> dict[str, Any]:
    model, data, output_dir = options.model, options.data, options.output_dir
    require(
        data.eval_file or data.dataset,
        "there is nothing to score on: give --eval_file or --dataset.",
    )
    overwrite_policy, source = OverwritePolicy.of(options), DataSource(data)
    if output_dir:
        require(
            not (output_dir / MANIFEST).exists(),
            f"{output_dir}: is a run folder, whose {METRICS} would be lost. Choose another.",
        )
        atomic.make_folder(output_dir)
        overwrite_policy.check_reports(output_dir, [METRICS])
    overwrite_policy.spare_inputs(options.mistakes_file)
    are_records = data.eval_file and record_sets.are_records(data.eval_file)
    has_predictions = not (options.predictions_file or are_records)
    require(
        has_predictions or not options.mistakes_file,
        "--mistakes_file needs a model and labels. It takes no records and no --predictions_file.",
    )
    if are_records:
        evaluation = _score_records(model, RecordSet(str(data.eval_file)), options.eval_batch_size)
    elif options.predictions_file:
        evaluation = _score_file(model, source, options.predictions_file)
    else:
        evaluation = _score_model(options, source)
    if output_dir:
        with overwrite_policy.reports(output_dir) as scratch:
            evaluation.write(scratch)
    return evaluation.metrics
