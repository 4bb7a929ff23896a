"""A run of `finetune`: one trial, or a sweep of several."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import InputError, log, require
from keras_bert_zoo.finetuning.procedure import FineTuning
from keras_bert_zoo.runs import data_summary, earlier_runs, sweep, trial
from keras_bert_zoo.runs.candidates import Candidate, Start, trials_of
from keras_bert_zoo.runs.devices import Devices
from keras_bert_zoo.runs.finetune_inputs import LoadedInputs, gather, split_rows
from keras_bert_zoo.runs.folder import SWEEP_FILES, RunFolder, run_fingerprint
from keras_bert_zoo.runs.measurements import Measurements
from keras_bert_zoo.runs.reference_scores import ReferenceScores
from keras_bert_zoo.runs.sharing import Provenance
from keras_bert_zoo.runs.sweep_report import TEACHER
from keras_bert_zoo.runs.teacher_cache import TeacherCache
from keras_bert_zoo.specs.commands import FinetuneOptions
from keras_bert_zoo.specs.runs import TrainingOptions
from keras_bert_zoo.specs.versions import DefaultsOf
from keras_bert_zoo.tasks.task import Task


def open_run(
    options: FinetuneOptions, loaded: LoadedInputs, starts: Mapping[str, Start], devices: Devices
) -> "FinetuneRun":
    """Returns the run that the output folder holds for these flags, or else a new one."""

    def run_under(defaults_of: DefaultsOf) -> FinetuneRun:
        begun = earlier_runs.as_begun(options, defaults_of)
        split = split_rows(loaded, begun.training.held_out_share, begun.split_seed, defaults_of)
        candidates = {}
        for name, (model, checkpoint) in starts.items():
            inputs = gather(loaded._replace(checkpoint=checkpoint), split, model, defaults_of)
            alone = dataclasses.replace(begun, model=model, layer_counts=())
            candidates[name] = Candidate(alone, inputs, devices)
        return FinetuneRun(begun, candidates, devices)

    for defaults_of in earlier_runs.candidates(options):
        with contextlib.suppress(InputError):  # which that release would have raised too
            run = run_under(defaults_of)
            if earlier_runs.is_held(options, run_fingerprint(run.options, run.identity)):
                return run
    return run_under(DefaultsOf.TODAY)


class FinetuneRun:
    """One trial, or a sweep of several. Each trial of that has a folder, and resumes by itself."""

    def __init__(
        self, options: FinetuneOptions, candidates: Mapping[str, Candidate], devices: Devices
    ) -> None:
        self.candidates, self.devices = candidates, devices
        self._first, *others = every = list(candidates.values())
        self.inputs = self._first.inputs  # for the rows and the teacher, which all share
        # What differs among several models stays open here, and is in each trial's run.flags.
        self.options = options if others else self._first.options
        identities = [candidate.identity(candidate.options) for candidate in every]
        self.identity: list[Any] = identities if others else identities[0]
        teacher = self.inputs.teacher
        is_for_this_task = bool(teacher and teacher.task == self.inputs.task.task_name)
        self._may_keep_teacher = options.keeps_fastest and is_for_this_task
        self.is_sweep = bool(others) or len(self._first.trials) > 1 or self._may_keep_teacher
        require(
            self.inputs.learnt_from or not self.is_sweep,
            "a sweep needs --train_file. Without one, give a single model, rate and seed.",
        )
        require(
            others or self._may_keep_teacher or not options.keeps_fastest,
            "--choose=fastest needs several models or layer counts, as in --model=a,b or "
            "--num_layers=2,4, or a --teacher for the same task.",
        )
        self.references = ReferenceScores(self.inputs)

    @functools.cached_property
    def folder(self) -> RunFolder:
        return self._folder_of(self.options, self.identity)

    @functools.cached_property
    def _measurements(self) -> Measurements:
        return Measurements(self.folder, self.inputs.first_eval)

    @functools.cached_property
    def _teacher(self) -> TeacherCache | None:
        teacher, batch_size = self.inputs.teacher, self.options.eval_batch_size
        return (
            TeacherCache(teacher, self.inputs, self._measurements, batch_size) if teacher else None
        )

    def check_and_describe(self) -> str:
        """Checks all that can be refused before the first step. Returns the metric to choose by."""
        self._check_free(self.folder, SWEEP_FILES if self.is_sweep else ())
        options, tuning = self._first.options, self._first.first_tuning
        epochs = options.training.num_train_epochs or 1
        data_summary.describe(tuning, self.inputs, epochs, max(options.learning_rates))
        for name, candidate in self.candidates.items():
            if self.inputs.learnt_from:
                candidate.describe_schedule(f"{name}: " if len(self.candidates) > 1 else "")
            weights = candidate.first_tuning.class_weights
            candidate.first_tuning.model.objective(weights)  # which checks those
        return trial.best_metric(tuning.model, options.training, self.references)

    def train(self, metric: str) -> None:
        with self.folder.claimed():
            if self.is_sweep:
                self._sweep(metric)
            else:
                first = self._first
                self._run_trial(first, first.options, first.first_tuning, self.folder, metric)
        log.info("The model is in %s.", self.folder)

    def _sweep(self, metric: str) -> None:
        teacher = None
        if self._may_keep_teacher and self._teacher:
            _, score, cost = self._teacher.results(self._first.first_tuning.model, metric)
            teacher = sweep.Entry(TEACHER, {}, score, cost, self._write_teacher)
        for candidate in self.candidates.values():
            del candidate.first_tuning  # each trial loads a model of its own
        tolerance = self.options.tolerance if self.options.keeps_fastest else None
        trials = {name: self._trials_of(name, metric) for name in self.candidates}
        provenance = Provenance.of(self.options, "finetune")
        sweep.run(self.folder, trials, teacher, sweep.Rule(metric, tolerance), provenance)

    def _trials_of(self, name: str, metric: str) -> Iterator[sweep.Entry]:
        """Finishes each trial only when it is asked for."""
        candidate, prefix = self.candidates[name], f"{name}-" if len(self.candidates) > 1 else ""
        for ending, training in candidate.trials.items():
            yield self._finished(candidate, prefix + ending, training, metric)

    def _finished(
        self, candidate: Candidate, name: str, training: TrainingOptions, metric: str
    ) -> sweep.Entry:
        log.info("Trial %s", name)
        options = candidate.alone(training, f"{self.folder}/trials/{name}")
        folder = self._folder_of(options, candidate.identity(options))
        load = functools.cache(functools.partial(candidate.load, training))
        cost = self._measurements.cost(candidate.inputs.identity, lambda: load().model)
        if not folder.is_finished:
            self._check_free(folder, ())
            with folder.claimed():
                self._run_trial(candidate, options, load(), folder, metric)
        flags = {
            "model": Provenance.of(options, "finetune").shown(options.model.source),
            "learning_rate": training.recipe.learning_rate,
            "seed": training.seed,
        }
        score = self._measurements.score_of(folder, metric)
        return sweep.Entry(name, flags, score, cost, functools.partial(sweep.copy_results, folder))

    def _write_teacher(self, scratch: Path) -> None:
        assert self._teacher
        teacher = self._first.first_tuning.model.teacher_from(self._teacher.checkpoint)
        trial.write_teacher(teacher, self.references, self.options, scratch)

    def _run_trial(
        self,
        candidate: Candidate,
        options: FinetuneOptions,
        tuning: FineTuning[Task],
        folder: RunFolder,
        metric: str,
    ) -> None:
        (training,) = trials_of(options).values()
        trial.Trial(
            tuning=tuning,
            options=training,
            inputs=candidate.inputs,
            devices=self.devices,
            folder=folder,
            provenance=Provenance.of(options, "finetune"),
            metric=metric,
            eval_batch_size=options.eval_batch_size,
            writes_submission=options.do_predict,
            is_in_sweep=self.is_sweep,
            references=self.references,
            measurements=self._measurements,
            teacher_cache=self._teacher,
        ).run()

    def _folder_of(self, options: FinetuneOptions, identity: list[Any]) -> RunFolder:
        return RunFolder.of(options, identity, self.devices.is_chief, self.inputs.defaults_of)

    def _check_free(self, folder: RunFolder, other_files: tuple[str, ...]) -> None:
        task, source = self.inputs.task, self.inputs.source
        submitted = source.submission_names(task.task_name) if self.options.do_predict else []
        folder.check_free(*task.evaluator_class.report_names, *submitted, *other_files)
