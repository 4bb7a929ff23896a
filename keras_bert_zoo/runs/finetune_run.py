"""A run of `finetune`: one trial, or a sweep of several.

The options are resolved here, once: whatever the user left open becomes a flag, so that run.flags
repeats the run whatever the defaults become. A `Trial` then gets only what it needs of them.
"""

import contextlib
import dataclasses
import functools
import itertools
from typing import Any

from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.finetuning import defaults
from keras_bert_zoo.finetuning.choices import Schedule
from keras_bert_zoo.finetuning.procedure import FineTuning
from keras_bert_zoo.runs import data_summary, earlier_runs, trial
from keras_bert_zoo.runs.devices import Devices
from keras_bert_zoo.runs.finetune_inputs import (
    FinetuneInputs,
    LoadedInputs,
    chosen_settings,
    gather,
)
from keras_bert_zoo.runs.folder import RunFolder, run_fingerprint
from keras_bert_zoo.runs.reference_scores import ReferenceScores
from keras_bert_zoo.runs.sharing import Provenance
from keras_bert_zoo.runs.sweep import sweep
from keras_bert_zoo.runs.teacher_cache import TeacherCache
from keras_bert_zoo.specs.commands import FinetuneOptions
from keras_bert_zoo.specs.runs import TrainingOptions
from keras_bert_zoo.specs.versions import DefaultsOf, stored
from keras_bert_zoo.tasks.task import Task

_FEWEST_ROWS_TO_CHOOSE_AN_EPOCH = 200  # on fewer, the best score is mostly the luckiest


def open_run(options: FinetuneOptions, loaded: LoadedInputs, devices: Devices) -> "FinetuneRun":
    """Returns the run that the output folder holds for these flags, or else a new one."""

    def run_under(defaults_of: DefaultsOf) -> FinetuneRun:
        begun = earlier_runs.as_begun(options, defaults_of)
        share, seed = begun.training.held_out_share, begun.split_seed
        return FinetuneRun(begun, gather(loaded, begun.model, share, seed, defaults_of), devices)

    for defaults_of in earlier_runs.candidates(options):
        with contextlib.suppress(InputError):  # which that release would have raised too
            run = run_under(defaults_of)
            fingerprint = run_fingerprint(run.options, run.identity(run.options))
            if earlier_runs.is_held(options, fingerprint):
                return run
    return run_under(DefaultsOf.TODAY)


def _with_schedule(
    options: FinetuneOptions, tuning: FineTuning[Task], eval_rows: int
) -> FinetuneOptions:
    training = options.training
    chosen = tuning.schedule(None, training.num_train_epochs)
    if training.num_train_epochs is None:
        training = dataclasses.replace(training, num_train_epochs=float(chosen.epochs))
        if not training.asks_for_best_epoch:
            if eval_rows < _FEWEST_ROWS_TO_CHOOSE_AN_EPOCH and training.keep_best_epoch is None:
                training = dataclasses.replace(training, keep_best_epoch=False)
            between = defaults.epochs_between_scores(chosen.epochs, tuning.starts_from_probe)
            training = dataclasses.replace(training, eval_epochs=training.eval_epochs or between)
    rates: Any = options.learning_rates or (chosen.learning_rate,)
    return dataclasses.replace(options, learning_rates=rates, training=training)


def _with_settings(options: FinetuneOptions, tuning: FineTuning[Task]) -> FinetuneOptions:
    model = tuning.model
    chosen = {name: getattr(model.settings, name) for name in chosen_settings(type(model))}
    return dataclasses.replace(
        options,
        model=dataclasses.replace(options.model, overrides={**options.model.overrides, **chosen}),
        training=dataclasses.replace(options.training, calibrate=tuning.calibrates),
    )


def _trials(options: FinetuneOptions) -> dict[str, TrainingOptions]:
    """One for each rate and seed, by the name of its folder in a sweep."""
    return {
        f"rate-{rate:g}-seed-{seed}": dataclasses.replace(
            options.training,
            recipe=dataclasses.replace(options.training.recipe, learning_rate=rate),
            seed=seed,
            held_out_seed=options.split_seed,
        )
        for rate, seed in itertools.product(options.learning_rates, options.seeds)
    }


class FinetuneRun:
    """One trial, or a sweep of several. Each trial of that has a folder, and resumes by itself."""

    def __init__(self, options: FinetuneOptions, inputs: FinetuneInputs, devices: Devices) -> None:
        self.options, self.inputs, self.devices = options, inputs, devices
        eval_rows = len(next(iter(inputs.evals.values()), []))
        if not (options.learning_rates and options.training.num_train_epochs):
            self.options = _with_schedule(options, self.first_tuning, eval_rows)
        is_open = options.training.calibrate is None or any(
            name not in options.model.overrides for name in chosen_settings(inputs.task)
        )
        if is_open and inputs.defaults_of is DefaultsOf.TODAY:
            self.options = _with_settings(self.options, self.first_tuning)
        self.trials = _trials(self.options)
        require(
            inputs.learnt_from or len(self.trials) == 1,
            "a sweep needs --train_file. Without one, give a single rate and a single seed.",
        )
        self.references = ReferenceScores(inputs)

    def identity(self, options: FinetuneOptions) -> list[Any]:
        """Returns what the result of this run, or of one of its trials, depends on."""
        # The held-out rows are in the inputs' identity, however they were chosen.
        trials = [
            stored(training, later=False) | {"held_out_seed": None}
            for training in _trials(options).values()
        ]
        identity = [self.inputs.identity, trials, options.do_predict, self.devices.identity]
        overrides = options.model.overrides
        of_heads = [options.training.recipe.solve_head, overrides.get("keep_labels")]
        chosen = list(map(overrides.get, chosen_settings(self.inputs.task)))
        return identity + earlier_runs.fingerprinted(self.inputs.defaults_of, of_heads, chosen)

    @functools.cached_property
    def folder(self) -> RunFolder:
        return self._folder_of(self.options)

    @functools.cached_property
    def first_tuning(self) -> FineTuning[Task]:
        """Loading the model takes time, so a finished run does so only to make its choices."""
        return self._load(dataclasses.replace(self.options.training, seed=self.options.seeds[0]))

    def check_and_describe(self) -> str:
        """Checks all that can be refused before the first step. Returns the metric to choose by."""
        options, inputs = self.options, self.inputs
        self._check_free(self.folder, ["sweep.json"] if len(self.trials) > 1 else [])
        tuning, epochs = self.first_tuning, options.training.num_train_epochs or 1
        data_summary.describe(tuning, inputs, epochs, max(options.learning_rates))
        if inputs.learnt_from:
            schedule = Schedule(options.learning_rates[0], epochs)
            scorings = len(trial.scored_epochs(options.training))
            log.info("%s", tuning.describe(schedule, scorings, len(self.trials)))
        metric = trial.best_metric(tuning.model, options.training, self.references)
        tuning.model.objective(tuning.class_weights)  # which checks those weights
        return metric

    def train(self, metric: str) -> None:
        with self.folder.claimed():
            if len(self.trials) == 1:
                self._run_trial(self.options, self.first_tuning, self.folder, metric)
            else:
                del self.first_tuning  # each trial loads a model of its own
                finish = functools.partial(self._finish_trial_of_sweep, metric)
                provenance = Provenance.of(self.options, "finetune")
                sweep(self.folder, self.trials, finish, metric, provenance)
        log.info("The model is in %s.", self.folder)

    def _finish_trial_of_sweep(
        self, metric: str, name: str, training: TrainingOptions
    ) -> RunFolder:
        rates: Any = (training.recipe.learning_rate,)
        options = dataclasses.replace(
            self.options,
            learning_rates=rates,
            seeds=(training.seed,),
            training=training,
            output_dir=f"{self.folder}/trials/{name}",
        )
        folder = self._folder_of(options)
        if not folder.is_finished:
            self._check_free(folder, [])
            tuning = self._load(training)
            with folder.claimed():
                self._run_trial(options, tuning, folder, metric)
        return folder

    def _run_trial(
        self, options: FinetuneOptions, tuning: FineTuning[Task], folder: RunFolder, metric: str
    ) -> None:
        (training,) = _trials(options).values()
        teacher = self.inputs.teacher
        trial.Trial(
            tuning=tuning,
            options=training,
            inputs=self.inputs,
            devices=self.devices,
            folder=folder,
            provenance=Provenance.of(options, "finetune"),
            metric=metric,
            eval_batch_size=options.eval_batch_size,
            writes_submission=options.do_predict,
            is_in_sweep=len(self.trials) > 1,
            references=self.references,
            teacher_cache=TeacherCache(teacher, self.inputs, self.folder) if teacher else None,
        ).run()

    def _load(self, training: TrainingOptions) -> FineTuning[Task]:
        return trial.load_tuning(self.inputs, training, self.devices, self.options.eval_batch_size)

    def _folder_of(self, options: FinetuneOptions) -> RunFolder:
        identity, defaults_of = self.identity(options), self.inputs.defaults_of
        return RunFolder.of(options, identity, self.devices.is_chief, defaults_of)

    def _check_free(self, folder: RunFolder, other_files: list[str]) -> None:
        task, source = self.inputs.task, self.inputs.source
        submitted = source.submission_names(task.task_name) if self.options.do_predict else []
        folder.check_free(*task.evaluator_class.report_names, *submitted, *other_files)
