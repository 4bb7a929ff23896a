"""`bert-zoo finetune`: from files and a checkpoint to a run folder."""

import contextlib
import dataclasses
import functools
import itertools
import math
from typing import Any

from keras_bert_zoo.batches import feeds
from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import spill
from keras_bert_zoo.finetuning import defaults, few_shot, temperature_scaling
from keras_bert_zoo.finetuning.procedure import FineTuning, Outcome, Schedule
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.runs import (
    callbacks,
    data_summary,
    earlier_runs,
    model_card,
    sharing,
    verdict,
)
from keras_bert_zoo.runs.checkpoints import TrainingHistory
from keras_bert_zoo.runs.devices import Devices
from keras_bert_zoo.runs.evaluation import (
    Evaluation,
    Result,
    score_examples,
    score_sets,
)
from keras_bert_zoo.runs.finetune_inputs import (
    FinetuneInputs,
    LoadedInputs,
    gather,
    read_inputs,
    rows_of,
)
from keras_bert_zoo.runs.folder import RunFolder, run_fingerprint
from keras_bert_zoo.runs.reference_scores import ReferenceScores
from keras_bert_zoo.runs.resumable import train_in
from keras_bert_zoo.runs.sweep import sweep
from keras_bert_zoo.runs.teacher_cache import TeacherCache
from keras_bert_zoo.serving.predictor import Predictor
from keras_bert_zoo.specs.commands import FinetuneOptions
from keras_bert_zoo.specs.options import TrainingOptions
from keras_bert_zoo.specs.versions import stored
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.training.objective import Objective
from keras_bert_zoo.training.train import Plan

_FEWEST_ROWS_TO_CHOOSE_AN_EPOCH = 200  # on fewer, the best score is mostly the luckiest


def finetune(options: FinetuneOptions) -> dict[str, Any]:
    """Returns the content of metrics.json, or nothing after a dry run."""
    require(options.data.dataset or not options.do_predict, "--do_predict goes with --dataset.")
    devices = Devices(options.running)
    inputs = read_inputs(options.model, DataSource(options.data))
    run = _earlier_run(options, inputs, devices) or _Run(options, gather(inputs, options), devices)
    if run.folder.is_finished:
        log.info("%s: this run has finished already.", run.folder)
    elif not run.run():
        return {}
    for sentence in verdict.findings(run.folder.metrics):
        log.info("%s", sentence)
    if complaint := verdict.complaint(run.folder.metrics):
        log.warning("%s", complaint)
    return run.folder.metrics


def _earlier_run(options: FinetuneOptions, inputs: LoadedInputs, devices: Devices) -> "_Run | None":
    if not earlier_runs.may_hold_one(options):
        return None
    fixed = earlier_runs.with_fixed_defaults(options)
    with contextlib.suppress(InputError):  # which the release would have raised too
        run = _Run(fixed, gather(inputs, fixed, as_released=True), devices)
        if earlier_runs.is_held(fixed, run_fingerprint(fixed, run.identity)):
            return run
    return None


class _Run:
    """One training, or a sweep of several. Each trial of that is a run, and resumes as one."""

    def __init__(
        self, options: FinetuneOptions, run_inputs: FinetuneInputs, devices: Devices
    ) -> None:
        self.options, self.run_inputs, self.devices = options, run_inputs, devices
        self.is_trial = False
        if not (options.learning_rates and options.training.num_train_epochs):
            self.options = self._with_schedule()
        self.trials = {
            f"rate-{rate:g}-seed-{seed}": dataclasses.replace(
                self.options.training,
                recipe=dataclasses.replace(self.options.training.recipe, learning_rate=rate),
                seed=seed,
                held_out_seed=options.split_seed,
            )
            for rate, seed in itertools.product(self.options.learning_rates, options.seeds)
        }
        require(run_inputs.learnt_from or len(self.trials) == 1, "a sweep needs --train_file.")
        self.training = next(iter(self.trials.values()))
        self.reference_scores = ReferenceScores(run_inputs)

    @property
    def identity(self) -> list[Any]:
        # The held-out rows are in the material's identity, however they were chosen.
        trials = [stored(t, later=False) | {"held_out_seed": None} for t in self.trials.values()]
        identity = [
            self.run_inputs.identity,
            trials,
            self.options.do_predict,
            self.devices.identity,
        ]
        if self.run_inputs.is_as_released:
            return identity
        keeps_labels = self.options.model.overrides.get("keep_labels")
        return [*identity, self.training.recipe.solve_head, keeps_labels]

    @functools.cached_property
    def folder(self) -> RunFolder:
        return RunFolder.of(self.options, self.identity, self.devices.is_chief)

    @functools.cached_property
    def teacher_cache(self) -> TeacherCache | None:
        teacher = self.run_inputs.teacher
        return TeacherCache(teacher, self.run_inputs, self.folder) if teacher else None

    @functools.cached_property
    def tuning(self) -> FineTuning[Task]:
        """With the model, which it loads."""
        run_inputs, training, seed = self.run_inputs, self.options.training, self.options.seeds[0]
        make = functools.partial(
            run_inputs.task.from_checkpoint, run_inputs.checkpoint, **run_inputs.settings
        )
        model = self.devices.model(make, training.recipe, seed)
        if training.freeze_encoder:
            require("lora_rank" not in run_inputs.settings, "give --freeze_encoder or --lora_rank.")
            model.encoder.trainable = False
        require(run_inputs.evals or not training.calibrate, "--calibrate needs --eval_file.")
        batches_per_step = model.execution.gradient_accumulation_steps
        return FineTuning(
            model=model,
            training=rows_of(run_inputs.training) if run_inputs.training else None,
            order=feeds.Order(training.train_batch_size, batches_per_step, seed=seed),
            class_weights=self._class_weights(model),
            teacher=run_inputs.teacher,
            reads_as_teacher=not run_inputs.is_as_released,
            unlabelled=rows_of(run_inputs.unlabelled) if run_inputs.unlabelled else None,
            validation=rows_of(run_inputs.first_eval) if run_inputs.evals else None,
            eval_batch_size=self.options.eval_batch_size,
            calibrate=training.calibrate,
        )

    def _with_schedule(self) -> FinetuneOptions:
        """All that is chosen becomes a flag, so that run.flags repeats the run."""
        options, training = self.options, self.options.training
        chosen = self.tuning.schedule(None, training.num_train_epochs)
        if training.num_train_epochs is None:
            training = dataclasses.replace(training, num_train_epochs=float(chosen.epochs))
            if not training.asks_for_best_epoch:
                is_few = len(self.run_inputs.first_eval) < _FEWEST_ROWS_TO_CHOOSE_AN_EPOCH
                if is_few and training.keep_best_epoch is None:
                    training = dataclasses.replace(training, keep_best_epoch=False)
                between = training.eval_epochs or defaults.epochs_between_scores(chosen.epochs)
                training = dataclasses.replace(training, eval_epochs=between)
        rates: Any = options.learning_rates or (chosen.learning_rate,)
        return dataclasses.replace(options, learning_rates=rates, training=training)

    def run(self) -> bool:
        """False after a dry run."""
        source, name = self.run_inputs.source, self.run_inputs.task.task_name
        submitted = source.submission_names(name) if self.options.do_predict else []
        swept = ["sweep.json"] if len(self.trials) > 1 else []
        self.folder.check_free(
            *self.run_inputs.task.evaluator_class.report_names, *submitted, *swept
        )
        if not self.is_trial:
            self._describe()
        metric = self._best_metric()
        self.tuning.model.objective(self.tuning.class_weights)  # which checks those weights
        if self.options.dry_run:
            return False
        with self.folder.claimed():
            if len(self.trials) == 1:
                self._train(metric)
            else:
                del self.tuning  # each trial loads a model of its own
                sweep(self.folder, self.trials, self._finish_trial, metric, self.options)
        log.info("The model is in %s.", self.folder)
        return True

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.training.recipe.learning_rate, self.training.num_train_epochs or 1)

    def _describe(self) -> None:
        data_summary.describe(self.tuning, self.run_inputs, self.options)
        if self.run_inputs.learnt_from:
            scorings = len(self._scored_epochs())
            log.info("%s", self.tuning.describe(self.schedule, scorings, len(self.trials)))
        self.devices.advise(self.tuning.model.encoder.config.hidden_size)

    def _scored_epochs(self) -> list[int]:
        """The last is always among them."""
        last, between = math.ceil(self.schedule.epochs), self.training.eval_epochs or 1
        return [*range(between, last, between), last]

    def _best_metric(self) -> str:
        known = (
            *self.tuning.model.evaluator.metrics_for(rows_of(self.run_inputs.first_eval)),
            "loss",
        )
        metric = self.training.best_metric or self.reference_scores.main_metric(self.tuning.model)
        require(metric in known, f'--best_metric is "{metric}", but this run has {listing(known)}.')
        return metric

    def _class_weights(self, model: Task) -> dict[Any, float] | None:
        given = self.options.training.class_weight
        if given is None:
            return None
        if given == "balanced":
            y = examples.labels_of(self.run_inputs.training)
            return model.link.balance(
                model.label_index.counts(model.evaluator.each_label(y)), len(y)
            )
        pairs = [pair.rpartition(":") for pair in given.split(",")]
        try:
            return {label: float(weight) for label, _, weight in pairs}
        except ValueError:
            raise InputError("--class_weight is balanced, or such as spam:5,ham:1.") from None

    def _train(self, metric: str) -> None:
        run_inputs, tuning, batch_size = self.run_inputs, self.tuning, self.options.eval_batch_size
        model, before = tuning.model, None
        if run_inputs.learnt_from and (
            model.works_untrained or (model.needs_labels and tuning.goes_on)
        ):
            before = score_examples(model.inference, run_inputs.first_eval, batch_size, True)[0]
        ask, comparison = (
            self.teacher_cache.load(model, batch_size) if self.teacher_cache else (None, None)
        )
        latest: dict[str, Result] = {}
        outcome = tuning.run(
            self.schedule.epochs, functools.partial(self._fit, metric, latest), ask
        )
        history: TrainingHistory = outcome.record or TrainingHistory()

        is_current = outcome.is_as_trained and history.best_epoch == history.last_epoch
        known = latest if is_current else {}
        evaluation = score_sets(Predictor.of(model.inference), run_inputs.evals, batch_size, known)
        metrics = evaluation.metrics
        if run_inputs.evals:
            metrics |= model.late_intervals(rows_of(run_inputs.first_eval), metrics)
            metrics |= self.reference_scores.of(model)
            metrics["eval_rows_chose"] = self._choices(history, outcome)
        if self.training.calibrate:
            metrics["temperature"] = outcome.temperature or 1.0
        if comparison:
            metrics["teacher"] = comparison["scores"]
        if before:
            metrics["before"] = before
            if callbacks.signed_score(metric, before[metric]) > callbacks.signed_score(
                metric, metrics[metric]
            ):
                log.warning("Its %s was better before training: %.4f.", metric, before[metric])
        if run_inputs.held_out and tuning.solves_few_shot:
            tuning.solve_few_shot_head(
                rows_of(spill.joined(run_inputs.training, run_inputs.held_out))
            )
            log.info("Now that they have given the scores, the head has learnt those rows too.")
            temperature_scaling.fold(model, outcome.temperature or 1.0)
        self._write(evaluation, history, comparison)

    def _fit(
        self,
        metric: str,
        latest: dict[str, Result],
        feed: feeds.Feed,
        objective: Objective,
        steps: int,
    ) -> TrainingHistory:
        """Leaves in `latest` the first eval set's result after the last epoch."""
        model, training = self.tuning.model, self.training
        name, held_out = next(iter(self.run_inputs.evals.items()))

        def validate() -> dict[str, Any]:
            latest[name] = score_examples(model.inference, held_out, self.options.eval_batch_size)
            return latest[name][0]

        last_epoch = math.ceil(steps / feed.steps_per_epoch)
        plan = Plan(
            steps=steps,
            seed=training.seed,
            recipe=training.recipe,
            validate=validate,
            validation_freq=[*self._scored_epochs(), last_epoch],
        )
        chooses = training.keep_best_epoch
        if chooses is None:
            chooses = training.asks_for_best_epoch or not few_shot.is_on(model)  # on so few rows
        best_by = (metric, training.early_stopping_patience) if chooses else None
        history = train_in(self.folder, self.devices.options, model, feed, objective, plan, best_by)
        if chooses:
            log.info("The best %s came after epoch %d.", metric, history.best_epoch)
        return history

    def _choices(self, history: TrainingHistory, outcome: Outcome) -> list[str]:
        """What the first eval set had a say in."""
        had_say = {
            "epoch": history.best_epoch and len(history.held_out_losses) > 1,
            "trial": self.is_trial,
            "threshold": outcome.has_tuned_threshold,
            "temperature": outcome.temperature,
        }
        return [choice for choice, is_so in had_say.items() if is_so]

    def _write(
        self, evaluation: Evaluation, history: TrainingHistory, comparison: dict[str, Any] | None
    ) -> None:
        options, run_inputs, model = self.options, self.run_inputs, self.tuning.model
        if splits := evaluation.metrics.get("splits"):
            names = sharing.shown_apart(options, splits)
            evaluation.metrics["splits"] = dict(zip(names, splits.values(), strict=True))
        if options.data.eval_file or not options.data.dataset:  # they quote the user's own texts
            evaluation.reports.clear()
        card = model_card.ModelCardData.of(
            options,
            "finetune",
            model,
            run_inputs.checkpoint.source,
            run_inputs.uses(self.tuning.solves_few_shot),
            comparison,
        )
        with self.folder.results() as scratch:
            if options.do_predict:
                predictor = Predictor.of(model.inference)
                predictor.write_submission(run_inputs.source, scratch, options.eval_batch_size)
            model.save_pretrained(scratch)
            evaluation.write(scratch)
            answered = (rows_of(run_inputs.first_eval), evaluation.predictions)
            model_card.write(scratch, card, history, evaluation.metrics, answered)

    def _finish_trial(self, name: str, training: TrainingOptions) -> RunFolder:
        rates: Any = (training.recipe.learning_rate,)
        options = dataclasses.replace(
            self.options,
            learning_rates=rates,
            seeds=(training.seed,),
            training=training,
            output_dir=f"{self.folder}/trials/{name}",
        )
        trial = _Run(options, self.run_inputs, self.devices)
        trial.is_trial = True
        trial.teacher_cache = self.teacher_cache
        trial.reference_scores = self.reference_scores
        if not trial.folder.is_finished:
            trial.run()
        return trial.folder
