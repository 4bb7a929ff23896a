"""`bert-zoo finetune`: from files and a checkpoint to a run folder."""

import dataclasses
import functools
import itertools
import shutil
from collections.abc import Sequence
from typing import Any

from keras_bert_zoo.batches import feeds
from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import atomic, flagfiles, spill
from keras_bert_zoo.finetuning import distillation, few_shot, new_labels, temperature_scaling
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.runs import callbacks, card, evaluate, predict, summary
from keras_bert_zoo.runs.checkpoints import RunLog
from keras_bert_zoo.runs.devices import Devices
from keras_bert_zoo.runs.folder import MANIFEST, METRICS, RunFolder
from keras_bert_zoo.runs.lessons import Lessons
from keras_bert_zoo.runs.material import Material, gather, rows_of
from keras_bert_zoo.runs.resumable import train_in
from keras_bert_zoo.specs.commands import FinetuneOptions
from keras_bert_zoo.specs.versions import stored
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.training.objective import Objective
from keras_bert_zoo.training.train import Plan


def finetune(options: FinetuneOptions) -> dict[str, Any]:
    """Returns the content of metrics.json, or nothing after a dry run."""
    require(options.data.dataset or not options.do_predict, "--do_predict goes with --dataset.")
    held_out_seed = options.training.held_out_seed
    held_out_seed = options.seeds[0] if held_out_seed is None else held_out_seed
    devices = Devices(options.running)
    share = options.training.held_out_share
    material = gather(options.model, DataSource(options.data), share, held_out_seed)
    run = _Run(options, material, devices, held_out_seed)
    if run.folder.is_finished:
        log.info("%s: this run has finished already.", run.folder)
    elif not run.carry_out():
        return {}
    return run.folder.metrics


class _Run:
    """One training, or a sweep of several. Each trial of that is a run, and resumes as one."""

    def __init__(
        self, options: FinetuneOptions, material: Material, devices: Devices, held_out_seed: int
    ) -> None:
        self.options, self.material, self.devices = options, material, devices
        self.trials = {
            f"rate-{rate:g}-seed-{seed}": dataclasses.replace(
                options.training,
                recipe=dataclasses.replace(options.training.recipe, learning_rate=rate),
                seed=seed,
                held_out_seed=held_out_seed,
            )
            for rate, seed in itertools.product(options.learning_rates, options.seeds)
        }
        require(material.learnt_from or len(self.trials) == 1, "a sweep needs --train_file.")
        self.training = next(iter(self.trials.values()))
        # The held-out rows are in the material's identity, however they were chosen.
        described = [stored(t, later=False) | {"held_out_seed": None} for t in self.trials.values()]
        identity = [material.identity, described, options.do_predict, devices.identity]
        self.folder = RunFolder.of(options, identity, devices.is_chief)
        self.flagfile = flagfiles.render(options.as_flags("finetune"))
        self.lessons = material.teacher and Lessons(material.teacher, material, self.folder)

    def carry_out(self, is_trial: bool = False) -> bool:
        """False after a dry run."""
        task, checkpoint, settings, source, *_ = self.material
        submitted = source.submission_names(task.task_name) if self.options.do_predict else []
        swept = ["sweep.json"] if len(self.trials) > 1 else []
        self.folder.check_free(*task.report_names, *submitted, *swept)
        make = functools.partial(task.from_checkpoint, checkpoint, **settings)
        model = self.devices.model(make, self.training.recipe, self.training.seed)
        if self.training.freeze_encoder:
            require("lora_rank" not in settings, "give --freeze_encoder or --lora_rank.")
            model.encoder.trainable = False
        if self.material.teacher:
            distillation.enrol(model, self.material.teacher)
        if self.training.calibrate:
            temperature_scaling.check(model)
            require(self.material.evals, "--calibrate needs --eval_file.")
        if not is_trial:
            summary.describe(model, self.material, self.options)
            self.devices.advise(model.encoder.config.hidden_size)
        metric, objective = self._best_metric(model), model.objective(self._class_weights(model))
        if self.options.dry_run:
            return False
        with self.folder.claimed():
            if len(self.trials) == 1:
                self._train(model, objective, metric)
            else:
                del model, objective
                self._sweep(metric)
        log.info("The model is in %s.", self.folder)
        return True

    def _best_metric(self, model: Task) -> str:
        benchmark = self.material.source.benchmark
        held_out = rows_of(self.material.first_eval)
        known = (*model.metrics_for(held_out), "loss")
        metric = self.training.best_metric or (benchmark.metric if benchmark else known[0])
        require(metric in known, f'--best_metric is "{metric}", but this run has {listing(known)}.')
        return metric

    def _class_weights(self, model: Task) -> dict[Any, float] | None:
        if self.training.class_weight is None:
            return None
        if self.training.class_weight == "balanced":
            return model.balanced_weights(examples.answers_in(self.material.training))
        pairs = [pair.rpartition(":") for pair in self.training.class_weight.split(",")]
        try:
            return {label: float(weight) for label, _, weight in pairs}
        except ValueError:
            raise InputError("--class_weight is balanced, or such as spam:5,ham:1.") from None

    def _train(self, model: Task, objective: Objective, metric: str) -> None:
        material, batch_size = self.material, self.options.eval_batch_size
        before = None
        if model.works_untrained:
            before = evaluate.score(model.inference, material.first_eval, batch_size, True)[0]
        noted, known, comparison = RunLog(), dict[str, evaluate.Result](), None
        if material.learnt_from:
            self._solve_head(model, material.training)
            feed, comparison = self._feed(model)
            new_labels.start(model, feed, self._class_weights(model))
            noted, known = self._fit(model, feed, objective, metric)
        if self._solve_head(model, material.training):
            known = {}

        scored, temperature = rows_of(material.first_eval), 1.0
        if self.training.calibrate:
            temperature, known = temperature_scaling.fit(model, scored, batch_size), {}
        evaluation = evaluate.score_sets(model.inference, material.evals, batch_size, known)
        if model.calibrate(scored, evaluation.rows):
            evaluation = evaluate.score_sets(model.inference, material.evals, batch_size)
        if self.training.calibrate:
            evaluation.metrics["temperature"] = temperature
        if comparison:
            evaluation.metrics["teacher"] = comparison["scores"]
        if before:
            evaluation.metrics["before"] = before
            if callbacks.merit(metric, before[metric]) > (noted.best_score or 0):
                log.warning("Its %s was better before training: %.4f.", metric, before[metric])
        every = spill.joined(material.training, material.held_out)
        if material.held_out and self._solve_head(model, every):
            log.info("Now that they have given the scores, the head has learnt those rows too.")
            temperature_scaling.fold(model, temperature)
        with self.folder.results() as scratch:
            if self.options.do_predict:
                predictor = predict.Predictor.of(model.inference)
                predictor.write_submission(material.source, scratch, batch_size)
            model.save_pretrained(scratch)
            evaluation.write(scratch)
            base, uses = material.checkpoint.source, material.uses(few_shot.is_on(model))
            story = card.Story(model, str(self.folder), base, uses, self.flagfile, comparison)
            card.write(scratch, story, noted, evaluation.metrics, (scored, evaluation.rows))

    def _solve_head(self, model: Task, found: Sequence[examples.Example]) -> bool:
        """Whether the model has a head of that kind."""
        if few_shot.is_on(model):
            few_shot.solve_head(model, rows_of(found), self._class_weights(model))
        return few_shot.is_on(model)

    def _feed(self, model: Task) -> tuple[feeds.Feed, dict[str, Any] | None]:
        """Also gives the comparison with the teacher, if there is one."""
        parts = model.execution.gradient_accumulation_steps
        order = feeds.Order(self.training.train_batch_size, parts, seed=self.training.seed)
        if self.lessons:
            return self.lessons.take(model, order, self.options.eval_batch_size)
        return model.feed(*examples.unzip(self.material.training), None, order), None

    def _fit(
        self, model: Task, feed: feeds.Feed, objective: Objective, metric: str
    ) -> tuple[RunLog, dict[str, evaluate.Result]]:
        """Also gives the first eval set's result, if that is of the weights as they are left."""
        training, (name, held_out) = self.training, next(iter(self.material.evals.items()))
        known = {}

        def validate() -> dict[str, Any]:
            known[name] = evaluate.score(model.inference, held_out, self.options.eval_batch_size)
            return known[name][0]

        plan = Plan(feed.steps_in(training.num_train_epochs), training.seed, validate=validate)
        patience = training.early_stopping_patience
        chooses = training.best_metric or patience or not few_shot.is_on(model)  # on so few rows
        best_by = (metric, patience) if chooses else None
        noted = train_in(self.folder, self.devices.options, model, feed, objective, plan, best_by)
        if chooses:
            log.info("The best %s came after epoch %d.", metric, noted.best_epoch)
        return noted, known if noted.best_epoch == noted.last_epoch else {}

    def _sweep(self, metric: str) -> None:
        table: list[dict[str, Any]] = []
        folders = {}
        for name, training in self.trials.items():
            log.info("Trial %d of %d: %s", len(table) + 1, len(self.trials), name)
            rate, seed = training.recipe.learning_rate, training.seed
            own: Any = {"learning_rates": (rate,), "seeds": (seed,), "training": training}
            own["output_dir"] = f"{self.folder}/trials/{name}"
            options = dataclasses.replace(self.options, **own)
            trial = _Run(options, self.material, self.devices, training.held_out_seed or 0)
            trial.lessons = self.lessons
            if not trial.folder.is_finished:
                trial.carry_out(is_trial=True)
            folders[name], score = trial.folder, trial.folder.metrics[metric]
            table.append({"trial": name, "learning_rate": rate, "seed": seed, metric: score})

        best = max(table, key=lambda row: callbacks.merit(metric, row[metric]))
        log.info("The best trial is %s, with %s %.4f.", best["trial"], metric, best[metric])
        winner = folders[best["trial"]]
        with self.folder.results() as scratch:
            for name in winner.folder.read_json(MANIFEST)["files"] if winner.is_chief else ():
                atomic.make_folder((scratch / name).parent)
                shutil.copyfile(winner.folder.fetch(name), scratch / name)
            atomic.write_json(scratch / METRICS, winner.metrics)
            atomic.write_json(scratch / "sweep.json", {"best": best["trial"], "trials": table})
            atomic.write_text(scratch / "run.flags", self.flagfile)
