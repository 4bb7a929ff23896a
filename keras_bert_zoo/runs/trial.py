"""One training of `finetune`, from a loaded model to the files in its run folder.

A plain run is one trial, and a sweep has one for each model, rate and seed.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keras_bert_zoo.batches import feeds
from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.finetuning import few_shot
from keras_bert_zoo.finetuning.procedure import FineTuning, Outcome
from keras_bert_zoo.finetuning.starting_point import Validation
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.readers import examples
from keras_bert_zoo.runs import model_card
from keras_bert_zoo.runs.checkpoints import TrainingHistory
from keras_bert_zoo.runs.devices import Devices
from keras_bert_zoo.runs.evaluation import Evaluation, Result, score_examples, score_sets
from keras_bert_zoo.runs.finetune_inputs import FinetuneInputs, rows_of
from keras_bert_zoo.runs.folder import RunFolder
from keras_bert_zoo.runs.measurements import Measurements, Score
from keras_bert_zoo.runs.model_card import ModelCardData
from keras_bert_zoo.runs.reference_scores import ReferenceScores
from keras_bert_zoo.runs.resumable import train_in
from keras_bert_zoo.runs.sharing import Provenance
from keras_bert_zoo.runs.submission import write_submission
from keras_bert_zoo.runs.teacher_cache import TeacherCache
from keras_bert_zoo.specs.commands import FinetuneOptions
from keras_bert_zoo.specs.runs import TrainingOptions
from keras_bert_zoo.specs.settings import MultiLabelSettings
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.training.loop import signed_score
from keras_bert_zoo.training.objective import Objective
from keras_bert_zoo.training.train import Plan


def load_tuning(
    inputs: FinetuneInputs, training: TrainingOptions, devices: Devices, eval_batch_size: int
) -> FineTuning[Task]:
    """Loads the model, and sets up the procedure that will train it."""
    make = functools.partial(inputs.task.from_checkpoint, inputs.checkpoint, **inputs.settings)
    model = devices.model(make, training.recipe, training.seed)
    if training.freeze_encoder:
        require(
            "lora_rank" not in inputs.settings,
            "adapters train a part of the encoder, so give --freeze_encoder or "
            "--lora_rank, and not both.",
        )
        model.encoder.trainable = False
    require(
        inputs.evals or not training.calibrate,
        "--calibrate needs --eval_file, to fit the temperature on.",
    )
    batches_per_step = model.execution.gradient_accumulation_steps
    return FineTuning(
        model=model,
        train_examples=rows_of(inputs.train_examples) if inputs.train_examples else None,
        order=feeds.Order(training.train_batch_size, batches_per_step, seed=training.seed),
        class_weights=_class_weights(training.class_weight, model, inputs),
        teacher=inputs.teacher,
        unlabelled=rows_of(inputs.unlabelled) if inputs.unlabelled else None,
        validation=rows_of(inputs.first_eval) if inputs.evals else None,
        ends_as_trained=training.asks_for_best_epoch,
        eval_batch_size=eval_batch_size,
        # A teacher's labels would tell how often the two agree, and not how often they are right.
        calibrate=bool(training.calibrate) if inputs.is_scored_by_teacher else training.calibrate,
        defaults_of=inputs.defaults_of,
    )


def _class_weights(
    flag: str | None, model: Task, inputs: FinetuneInputs
) -> dict[Any, float] | None:
    if flag is None:
        return None
    if flag == "balanced":
        labels = examples.labels_of(inputs.train_examples)
        counts = model.label_index.counts(model.evaluator.each_label(labels))
        return model.link.balance(counts, len(labels))
    pairs = [pair.rpartition(":") for pair in flag.split(",")]
    try:
        return {label: float(weight) for label, _, weight in pairs}
    except ValueError:
        raise InputError(
            f'--class_weight is "{flag}". Give balanced, or a list such as spam:5,ham:1.'
        ) from None


def best_metric(model: Task, training: TrainingOptions, references: ReferenceScores) -> str:
    """The metric that chooses among epochs and among trials."""
    known = (*model.evaluator.metrics_for(rows_of(references.inputs.first_eval)), "loss")
    metric = training.best_metric or references.main_metric(model)
    require(metric in known, f'--best_metric is "{metric}", but this run has {listing(known)}.')
    return metric


def scored_epochs(training: TrainingOptions) -> list[int]:
    """The last is always among them."""
    last, between = math.ceil(training.num_train_epochs or 1), training.eval_epochs or 1
    return [*range(between, last, between), last]


@dataclass(frozen=True, kw_only=True)
class Trial:
    tuning: FineTuning[Task]
    options: TrainingOptions  # with its rate and epochs chosen
    inputs: FinetuneInputs
    devices: Devices
    folder: RunFolder
    provenance: Provenance
    metric: str
    eval_batch_size: int
    writes_submission: bool
    is_in_sweep: bool
    # A sweep's trials share these three.
    references: ReferenceScores
    measurements: Measurements
    teacher_cache: TeacherCache | None
    # By its name, the first eval set's result for the weights as they are, which saves a scoring.
    _latest: dict[str, Result] = field(default_factory=dict)

    @property
    def model(self) -> Task:
        return self.tuning.model

    def run(self) -> None:
        """Trains or resumes, scores, and writes the results. The folder must be claimed."""
        scores_before = self._scores_before()
        teacher_targets, teacher = None, None
        if cache := self.teacher_cache:
            teacher_targets, teacher = cache.targets_for(self.model), self._beside_teacher(cache)
            self._check_teacher(teacher.scores, scores_before)

        epochs = self.options.num_train_epochs or 1
        validation = Validation(self.metric, self._scores_now) if self.inputs.evals else None
        outcome = self.tuning.run(epochs, self._train, teacher_targets, validation)
        history: TrainingHistory = outcome.record or TrainingHistory()
        if outcome.is_frozen_probe or not outcome.trained_share:
            history.best_epoch = 0

        evaluation = self._evaluate(outcome, history)
        if teacher:
            evaluation.metrics["teacher"] = teacher.scores
        if self.is_in_sweep:
            self.measurements.note_score(self.folder, Score.of(evaluation.metrics, self.metric))
        if scores_before:
            evaluation.metrics["before"] = scores_before
        if self.inputs.has_labelled_held_out and self.tuning.solves_again:
            self.tuning.learn_too(rows_of(self.inputs.held_out), outcome)
            log.info(
                "After scoring, the head was refitted on the training and held-out rows together."
            )
        self._write(evaluation, history, teacher)

    def _beside_teacher(self, cache: TeacherCache) -> model_card.Teacher:
        """Speed does not depend on the weights, so both are timed now, on the same machine."""
        scores, _, cost = cache.results(self.model, self.metric)
        own_cost = self.measurements.cost(self.inputs.identity, lambda: self.model)
        return model_card.Teacher(cache.checkpoint.source, scores, cost, own_cost)

    def _check_teacher(self, its_scores: Mapping[str, Any], before: dict[str, Any] | None) -> None:
        if before and self.metric in its_scores:
            teacher, student = (
                signed_score(self.metric, s[self.metric]) for s in (its_scores, before)
            )
            if teacher < student:
                log.warning(
                    "The teacher's %s is below the student's before training, %.4f, so it may "
                    "not help.",
                    *(self.metric, before[self.metric]),
                )

    def _scores_before(self) -> dict[str, Any] | None:
        """Scores the model before training, if it can do the task already."""
        model = self.model
        if not self.inputs.learnt_from:
            return None
        if not (
            model.works_untrained or (model.needs_labels and self.tuning.continues_trained_head)
        ):
            return None
        return self._scores_now(are_weights_new=True, verbose=True)

    def _scores_now(self, are_weights_new: bool, verbose: bool = False) -> dict[str, Any]:
        (name, rows), inference = next(iter(self.inputs.scored.items())), self.model.inference
        if are_weights_new or name not in self._latest:
            self._latest[name] = score_examples(inference, rows, self.eval_batch_size, verbose)
        return self._latest[name][0]

    def _train(self, feed: feeds.Feed, objective: Objective, steps: int) -> TrainingHistory:
        model, training = self.model, self.options
        self._latest.clear()
        plan = Plan(
            steps=steps,
            seed=training.seed,
            recipe=training.recipe,
            validate=functools.partial(self._scores_now, are_weights_new=True),
            validation_freq=[*scored_epochs(training), math.ceil(steps / feed.steps_per_epoch)],
        )
        keeps_best = training.keep_best_epoch
        if keeps_best is None:  # a few-shot run has too few eval rows to tell
            keeps_best = training.asks_for_best_epoch or not few_shot.is_on(model)
        best_by = (self.metric, training.early_stopping_patience) if keeps_best else None
        history = train_in(self.folder, self.devices.options, model, feed, objective, plan, best_by)
        if history.best_epoch != history.last_epoch:
            self._latest.clear()
        if keeps_best:
            log.info("The best %s came after epoch %d.", self.metric, history.best_epoch)
        return history

    def _evaluate(self, outcome: Outcome, history: TrainingHistory) -> Evaluation:
        model, inputs = self.model, self.inputs
        known = self._latest if outcome.is_as_trained else {}
        evaluation = score_sets(Predictor(model), inputs.scored, self.eval_batch_size, known)
        metrics = evaluation.metrics
        if outcome.trained_share < 1:
            metrics["trained_share"] = outcome.trained_share
        if inputs.evals:
            metrics |= model.final_intervals(rows_of(inputs.first_eval), metrics)
            metrics |= self.references.of(model)
            had_a_say = {
                "epoch": history.best_epoch and len(history.held_out_losses) > 1,
                "probe": outcome.is_frozen_probe,
                "average": outcome.trained_share < 1,
                "trial": self.is_in_sweep,
                "threshold": outcome.has_tuned_threshold,
                "temperature": outcome.temperature,
            }
            metrics["eval_rows_chose"] = [choice for choice, had in had_a_say.items() if had]
        if self.options.calibrate:
            metrics["temperature"] = outcome.temperature or 1.0
        if isinstance(model.settings, MultiLabelSettings):
            by_label = zip(model.label_index.names, model.settings.label_thresholds, strict=True)
            metrics["thresholds"] = dict(by_label)
        return evaluation

    def _write(
        self, evaluation: Evaluation, history: TrainingHistory, teacher: model_card.Teacher | None
    ) -> None:
        inputs = self.inputs
        uses = inputs.uses(self.tuning.solves_again)
        card = ModelCardData(self.model, self.provenance, inputs.checkpoint.source, uses, teacher)
        with self.folder.results() as scratch:
            if self.writes_submission:
                write_submission(
                    Predictor(self.model), inputs.source, scratch, self.eval_batch_size
                )
            _write_model(card, inputs, evaluation, history, scratch)


def write_teacher(
    teacher: Task, references: ReferenceScores, options: FinetuneOptions, scratch: Path
) -> None:
    """Writes a teacher that a sweep keeps, with the files that a trial has."""
    inputs, predictor = references.inputs, Predictor(teacher)
    evaluation = score_sets(predictor, inputs.scored, options.eval_batch_size)
    evaluation.metrics.update(references.of(teacher), eval_rows_chose=["trial"])
    if options.do_predict:
        write_submission(predictor, inputs.source, scratch, options.eval_batch_size)
    uses = [(name, f"{len(rows):,} rows for the scores") for name, rows in inputs.evals.items()]
    provenance = Provenance.of(options, "finetune")
    card = ModelCardData(teacher, provenance, options.model.teacher, uses, made="copied")
    _write_model(card, inputs, evaluation, TrainingHistory(), scratch)


def _write_model(
    card: ModelCardData,
    inputs: FinetuneInputs,
    evaluation: Evaluation,
    history: TrainingHistory,
    scratch: Path,
) -> None:
    if splits := evaluation.metrics.get("splits"):
        names = card.provenance.shown_apart(splits)
        evaluation.metrics["splits"] = dict(zip(names, splits.values(), strict=True))
    if inputs.source.data.eval_file or not inputs.source.benchmark:
        evaluation.reports.clear()  # they would quote the user's own texts
    card.model.save_pretrained(scratch)
    evaluation.write(scratch)
    predicted = (rows_of(inputs.first_eval), evaluation.predictions)
    model_card.write(scratch, card, history, evaluation.metrics, predicted)
