"""`bert-zoo finetune`: from files and a checkpoint to a run folder."""

import dataclasses
import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_bert_zoo.checkpoints import sources
from keras_bert_zoo.checkpoints.checkpoint import Checkpoint
from keras_bert_zoo.data import arrays, benchmarks, examples
from keras_bert_zoo.data.examples import Example
from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import atomic, plain
from keras_bert_zoo.runs import callbacks, evaluate, inputs, predict, summary
from keras_bert_zoo.runs.folder import MANIFEST, RunFolder, fingerprint
from keras_bert_zoo.runs.options import FinetuneOptions, TrainingOptions
from keras_bert_zoo.tasks import loading, weights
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
    folder = _folder(options, material, options.output_dir, list(trials.values()))
    if folder.is_finished:
        log.info("%s: this run has finished already.", folder.path)
        return folder.metrics()

    first = next(iter(trials.values()))
    model = _new_model(material, first)
    metric = _best_metric(model, options)
    _class_weights(model, options.training, material.training)
    summary.describe(model, material.training, material.evals)
    if options.dry_run:
        return {}
    folder.begin()
    if len(trials) == 1:
        _train(model, material, options, first, metric, folder)
    else:
        del model
        _sweep(material, options, trials, metric, folder)
    log.info("The model is in %s.", folder.path)
    return folder.metrics()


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
    described = (name, settings, options.model.revision, _model_identity(source), len(training))
    identity = fingerprint(itertools.chain(described, rows))
    return Material(task, checkpoint, settings, training, evals, identity)


def _held_out_seed(training: TrainingOptions) -> int:
    return training.seed if training.held_out_seed is None else training.held_out_seed


def _model_identity(source: str) -> Any:
    """A local model by what it holds, and one from the Hub by its name."""
    path = Path(source)
    if not path.exists():
        return source
    patterns = (
        "config.json",
        "*.safetensors",
        "*.weights.h5",
        "*.ckpt*.index",
        "vocab.*",
        "tokenizer*",
    )
    files = [path] if path.is_file() else sorted(f for p in patterns for f in path.glob(p))
    return [plain.digest(file) for file in files if file.is_file()]


def _folder(
    options: FinetuneOptions, material: Material, path: Path, trials: Sequence[TrainingOptions]
) -> RunFolder:
    # The held-out rows are in the material's identity, however they were chosen.
    described = [dataclasses.asdict(trial) | {"held_out_seed": None} for trial in trials]
    run = fingerprint([material.identity, described, options.do_predict])
    return RunFolder(path, run, options.overwrite_output_dir)


def _new_model(material: Material, training: TrainingOptions) -> Task:
    keras.utils.set_random_seed(training.seed)  # for the new head
    model = material.task.from_checkpoint(material.checkpoint, **material.settings)
    model.encoder.trainable = not training.freeze_encoder
    model.compile(**dataclasses.asdict(training.recipe))
    return model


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


def _train(
    model: Task,
    material: Material,
    options: FinetuneOptions,
    training: TrainingOptions,
    metric: str,
    folder: RunFolder,
) -> None:
    def unzip(found: Sequence[Example]) -> tuple[Any, Any]:
        x, y = examples.unzip(found)
        return x, y if model.needs_answers else None

    held_out = unzip(next(iter(material.evals.values())))
    best = callbacks.KeepBest(metric, folder.best_so_far, training.early_stopping_patience)
    model.fit(
        *unzip(material.training),
        batch_size=training.train_batch_size,
        epochs=training.num_train_epochs,
        callbacks=[best, callbacks.Scalars(folder.tensorboard)],
        validation_data=held_out,
        validation_batch_size=options.eval_batch_size,
        class_weight=_class_weights(model, training, material.training),
        seed=training.seed,
    )
    log.info("The best %s came after epoch %d.", metric, best.best_epoch)
    if best.best_epoch != best.last_epoch:
        weights.fill(model.named_weights, sources.read_checkpoint(folder.best_so_far))

    evaluation = evaluate.score_sets(model.inference, material.evals, options.eval_batch_size)
    if model.calibrate(arrays.Rows(*held_out), evaluation.rows):
        evaluation = evaluate.score_sets(model.inference, material.evals, options.eval_batch_size)
    with folder.results() as scratch:
        if options.do_predict:
            predictor = predict.Predictor.of(model.inference)
            predict.write_submission(predictor, options.data, scratch, options.eval_batch_size)
        model.save_pretrained(scratch)
        evaluation.write(scratch)
        atomic.write_text(scratch / "run.flags", options.flagfile)


def _sweep(
    material: Material,
    options: FinetuneOptions,
    trials: dict[str, TrainingOptions],
    metric: str,
    folder: RunFolder,
) -> None:
    """Each trial is a run folder of its own, so an interrupted sweep keeps the finished ones."""
    table: list[dict[str, Any]] = []
    for name, training in trials.items():
        log.info("Trial %d of %d: %s", len(table) + 1, len(trials), name)
        trial = _folder(options, material, folder.path / "trials" / name, [training])
        own = {"learning_rate": training.recipe.learning_rate, "seed": training.seed}
        if not trial.is_finished:
            flags = own | {
                "held_out_seed": _held_out_seed(options.training),
                "output_dir": trial.path,
            }
            flagfile = options.flagfile + "".join(f"--{k}={v}\n" for k, v in flags.items())
            trial.begin()
            trial_options = dataclasses.replace(options, flagfile=flagfile)
            _train(_new_model(material, training), material, trial_options, training, metric, trial)
        table.append({"trial": name, **own, metric: trial.metrics()[metric]})

    best = max(table, key=lambda row: callbacks.merit(metric, row[metric]))
    log.info("The best trial is %s, with %s %.4f.", best["trial"], metric, best[metric])
    winner = folder.path / "trials" / best["trial"]
    with folder.results() as scratch:
        for name in plain.read_json_object(winner / MANIFEST)["files"]:
            shutil.copyfile(winner / name, scratch / name)
        atomic.write_json(scratch / "sweep.json", {"best": best["trial"], "trials": table})
        atomic.write_text(scratch / "run.flags", options.flagfile)
