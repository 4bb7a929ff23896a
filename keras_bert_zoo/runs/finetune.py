"""`bert-zoo finetune`: from files and a checkpoint to a run folder."""

import dataclasses
import itertools
import shutil
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_bert_zoo.checkpoints.checkpoint import Checkpoint
from keras_bert_zoo.data import arrays, benchmarks, examples
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import atomic, flagfiles
from keras_bert_zoo.runs import callbacks, card, evaluate, inputs, predict, summary
from keras_bert_zoo.runs.devices import Devices
from keras_bert_zoo.runs.folder import MANIFEST, METRICS, RunFolder, fingerprint, model_identity
from keras_bert_zoo.runs.options import FinetuneOptions, TrainingOptions
from keras_bert_zoo.storage import Folder
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.task import Task

# A checkpoint with one of these says nothing about what the user wants to train.
_NOT_FINE_TUNED = (None, "fill-mask", "embedding")


class Material(NamedTuple):
    """What all the trials of a sweep share."""

    task: type[Task]
    checkpoint: Checkpoint
    settings: dict[str, Any]
    training: list[Example]
    evals: dict[str, list[Example]]
    identity: str


def finetune(options: FinetuneOptions) -> dict[str, Any]:
    """Returns the content of metrics.json, or nothing after a dry run."""
    devices = Devices(options.running)
    material = _gather(options)
    rates = options.learning_rates or [options.training.recipe.learning_rate]
    trials = {
        f"rate-{rate:g}-seed-{seed}": dataclasses.replace(
            options.training,
            recipe=dataclasses.replace(options.training.recipe, learning_rate=rate),
            seed=seed,
        )
        for rate, seed in itertools.product(rates, options.seeds or [options.training.seed])
    }
    runner = _Runner(options, material, devices)
    folder = runner.folder(Folder.at(options.output_dir), list(trials.values()))
    if folder.is_finished:
        log.info("%s: this run has finished already.", folder)
        return folder.metrics

    first = next(iter(trials.values()))
    model = runner.new_model(first)
    folder.check_free(*runner.other_results(model), *["sweep.json"] * (len(trials) > 1))
    runner.metric = _best_metric(model, options)
    runner.class_weight = _class_weights(model, options.training, material.training)
    summary.describe(model, material.training, material.evals)
    if options.dry_run:
        return {}
    with folder.claimed():
        if len(trials) == 1:
            runner.train(model, first, folder, options.flagfile)
        else:
            del model
            runner.sweep(trials, folder)
    log.info("The model is in %s.", folder)
    return folder.metrics


def _gather(options: FinetuneOptions) -> Material:
    data, source = options.data, options.model.source
    require(data.dataset or not options.do_predict, "--do_predict goes with --dataset.")
    name = inputs.task_name(options.model.task, data)
    checkpoint = None
    if name is None:  # otherwise the files are checked first, before any download
        checkpoint = loading.read_checkpoint(source, options.model.revision)
        require(
            checkpoint.task not in _NOT_FINE_TUNED,
            f"{source}: has no fine-tuned head, so give --task: {listing(loading.TASKS)}.",
        )
        name = str(checkpoint.task)
    task = loading.task_class(name)
    task.check_trainable()
    training = inputs.training_set(task, data)
    evals = inputs.eval_sets(task, data, data.columns)
    settings = task.settings_for(training) | {"columns": inputs.chosen_columns(data)}
    if not evals:
        seed = _held_out_seed(options.training)
        training, evals["held-out rows"] = examples.hold_out(
            training, options.training.held_out_share, seed
        )
        log.info(
            "There is no --eval_file, so %s of the training rows are held out, by seed %d.",
            *(f"{len(evals['held-out rows']):,}", seed),
        )
    for found in evals.values():
        examples.unzip([training[0], *found])  # which checks that both have the same inputs

    checkpoint = checkpoint or loading.read_checkpoint(source, options.model.revision)
    settings |= options.model.overrides
    rows = ((e.x, e.y) for part in (training, *evals.values()) for e in part)
    described = (name, settings, options.model.revision, model_identity(source), len(training))
    identity = fingerprint(itertools.chain(described, rows))
    return Material(task, checkpoint, settings, training, evals, identity)


def _held_out_seed(training: TrainingOptions) -> int:
    return training.seed if training.held_out_seed is None else training.held_out_seed


def _best_metric(model: Task, options: FinetuneOptions) -> str:
    official = benchmarks.find(options.data.dataset).metric if options.data.dataset else None
    metric = options.training.best_metric or official or model.metric_names[0]
    known = (*model.metric_names, "loss")
    require(metric in known, f'--best_metric is "{metric}", but this run has {listing(known)}.')
    return metric


def _class_weights(
    model: Task, training: TrainingOptions, found: Sequence[Example]
) -> dict[Any, float] | None:
    if training.class_weight is None:
        return None
    if training.class_weight == "balanced":
        return model.balanced_weights([example.y for example in found])
    pairs = [pair.rpartition(":") for pair in training.class_weight.split(",")]
    try:
        by_label = {label: float(weight) for label, _, weight in pairs}
    except ValueError:
        raise InputError("--class_weight is balanced, or weights such as spam:5,ham:1.") from None
    model.class_weights(by_label)  # which checks the labels
    return by_label


@dataclasses.dataclass
class _Runner:
    options: FinetuneOptions
    material: Material
    devices: Devices
    metric: str = ""
    class_weight: dict[Any, float] | None = None

    def folder(self, folder: Folder, trials: Sequence[TrainingOptions]) -> RunFolder:
        # The held-out rows are in the material's identity, however they were chosen.
        described = [dataclasses.asdict(trial) | {"held_out_seed": None} for trial in trials]
        identity = [self.material.identity, described, self.options.do_predict]
        return self.devices.run_folder(folder, identity, self.options.leave)

    def other_results(self, model: Task) -> list[str]:
        """The files that a run of this task writes, and one of another task may not."""
        submitted = predict.submission_names(self.options.data) if self.options.do_predict else []
        return [*model.report_names, *submitted]

    def new_model(self, training: TrainingOptions) -> Task:
        task, checkpoint, settings, *_ = self.material
        model = self.devices.model(
            lambda: task.from_checkpoint(checkpoint, **settings), training.recipe, training.seed
        )
        model.encoder.trainable = not training.freeze_encoder
        return model

    def train(self, model: Task, training: TrainingOptions, run: RunFolder, flagfile: str) -> None:
        options, evals = self.options, self.material.evals
        first_name, held_out = next(iter(evals.items()))
        known = {}  # the first eval set's result for the weights as they are

        def validate() -> dict[str, Any]:
            known[first_name] = evaluate.score(model.inference, held_out, options.eval_batch_size)
            return known[first_name][0]

        x, y = examples.unzip(self.material.training)
        rows = model.checked_rows(x, y if model.needs_answers else None)
        feed = model.feed_from_rows(rows, training.train_batch_size, True, training.seed)
        steps = feed.steps_in(training.num_train_epochs)
        best_by = (self.metric, training.early_stopping_patience)
        record = self.devices.train(
            model, run, feed, steps, training.seed, validate, best_by, self.class_weight
        )
        log.info("The best %s came after epoch %d.", self.metric, record.best_epoch)
        if record.best_epoch != record.last_epoch:
            known.clear()

        evaluation = evaluate.score_sets(model.inference, evals, options.eval_batch_size, known)
        scored = arrays.Rows(*examples.unzip(held_out))
        if model.calibrate(scored, evaluation.rows):
            evaluation = evaluate.score_sets(model.inference, evals, options.eval_batch_size)
        with run.results() as scratch:
            if options.do_predict:
                predictor = predict.Predictor.of(model.inference)
                predict.write_submission(predictor, options.data, scratch, options.eval_batch_size)
            model.save_pretrained(scratch)
            evaluation.write(scratch)
            atomic.write_text(scratch / "run.flags", flagfile)
            story = card.Story(
                model, str(options.output_dir), options.model.source, self._uses(), flagfile
            )
            pairs = model.label_pairs(scored, evaluation.rows)
            card.write(scratch, story, record, evaluation.metrics, pairs)

    def _uses(self) -> list[tuple[Any, str]]:
        data, training, evals = self.options.data, self.material.training, self.material.evals
        scored = [(name, f"{len(found):,} rows for the scores") for name, found in evals.items()]
        return [(data.train_file or data.dataset, f"{len(training):,} rows for training"), *scored]

    def sweep(self, trials: dict[str, TrainingOptions], run: RunFolder) -> None:
        """Each trial is a run folder of its own, and resumes as one."""
        table: list[dict[str, Any]] = []
        options, metric, results = self.options, self.metric, {}
        for name, training in trials.items():
            log.info("Trial %d of %d: %s", len(table) + 1, len(trials), name)
            trial = self.folder(run.folder / f"trials/{name}", [training])
            own = {"learning_rate": training.recipe.learning_rate, "seed": training.seed}
            if not trial.is_finished:
                trial.check_free()
                flags = own | {
                    "held_out_seed": _held_out_seed(options.training),
                    "output_dir": trial,
                }
                flagfile = options.flagfile + flagfiles.render(flags)
                with trial.claimed():
                    self.train(self.new_model(training), training, trial, flagfile)
            results[name] = trial
            table.append({"trial": name, **own, metric: trial.metrics[metric]})

        best = max(table, key=lambda row: callbacks.merit(metric, row[metric]))
        log.info("The best trial is %s, with %s %.4f.", best["trial"], metric, best[metric])
        winner = results[best["trial"]]
        with run.results() as scratch:
            for name in winner.folder.read_json(MANIFEST)["files"] if run.is_chief else ():
                shutil.copyfile(winner.folder.fetch(name), scratch / name)
            atomic.write_json(scratch / METRICS, winner.metrics)
            atomic.write_json(scratch / "sweep.json", {"best": best["trial"], "trials": table})
            atomic.write_text(scratch / "run.flags", options.flagfile)
