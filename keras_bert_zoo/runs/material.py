"""What all the trials of a fine-tuning share: the task, the checkpoint and the examples."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import bars, spill
from keras_bert_zoo.finetuning import distillation, few_shot
from keras_bert_zoo.formats import adaptation, relabelling
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.sets import DataSource, columns_in
from keras_bert_zoo.runs.folder import fingerprint, model_identity
from keras_bert_zoo.specs import labels
from keras_bert_zoo.specs.options import ModelOptions
from keras_bert_zoo.specs.tasks import TASKS
from keras_bert_zoo.specs.versions import FIRST_SETTINGS
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.task import Task

# A checkpoint with one of these says nothing about what the user wants to train.
_NOT_FINE_TUNED = (None, "fill-mask", "embedding")
_HELD_OUT = "held-out rows"


class Material(NamedTuple):
    task: type[Task]
    checkpoint: Checkpoint
    settings: dict[str, Any]
    source: DataSource
    training: Sequence[Example]  # none, for a classifier from its labels' names or from a teacher
    evals: dict[str, Sequence[Example]]
    identity: str
    teacher: Checkpoint | None
    unlabelled: Sequence[Example]

    @property
    def held_out(self) -> Sequence[Example]:
        """Rows of the training file that stand in for an eval file."""
        return self.evals.get(_HELD_OUT, [])

    @property
    def first_eval(self) -> Sequence[Example]:
        return next(iter(self.evals.values()), [])

    @property
    def learnt_from(self) -> Sequence[Example]:
        return spill.joined(self.training, self.unlabelled)

    def uses(self, is_few_shot: bool) -> list[tuple[Any, str]]:
        """Each input, and what it is for."""
        found = []
        if self.training:
            found.append((self.source.training_name, f"{len(self.training):,} rows for training"))
        if self.unlabelled:
            use = f"{len(self.unlabelled):,} rows for training, answered by the teacher"
            found.append((str(self.source.data.unlabelled_file), use))
        use = "for the scores" + ", and then for the head" * bool(is_few_shot and self.held_out)
        scored = [(name, f"{len(rows):,} rows {use}") for name, rows in self.evals.items()]
        return [*(found or [("--labels", "their names, in place of training rows")]), *scored]


def rows_of(found: Sequence[Example]) -> arrays.Rows:
    return arrays.Rows(*examples.unzip(found)) if found else few_shot.NO_ROWS


def gather(model: ModelOptions, source: DataSource, held_out_share: float, seed: int) -> Material:
    teacher, name = _teacher(model, source), source.task_name(model.task)
    name, checkpoint = name or (teacher.task if teacher else None), None
    if name is None or loading.is_stored(model.source):  # else the files come before a download
        checkpoint = loading.read_checkpoint(model.source, model.revision)
        if not name and checkpoint.task in _NOT_FINE_TUNED:
            lacks = f"{model.source}: has no fine-tuned head, so give --task: {listing(TASKS, 99)}."
            require(model.overrides.get("few_shot"), lacks)
            name = "text-classification"
    task = loading.task_class(name := name or str(checkpoint and checkpoint.task))
    remembered = {} if (own := teacher or checkpoint) is None else own.settings.get("columns", {})
    training: Sequence[Example] = []
    if _has_training_set(model, source):
        training = source.training_set(task.reader, source.data.columns(remembered))
        remembered = columns_in(training[0], remembered)
    unlabelled = source.unlabelled_set(task.reader, source.data.columns(remembered))
    evals = source.eval_sets(task.reader, source.data.columns(remembered))
    settings = _settings(task, model.overrides, training, teacher)
    settings["columns"] = source.chosen_columns()
    if training and not evals:
        training, evals[_HELD_OUT] = examples.hold_out(training, held_out_share, seed)
        log.info(
            "There is no --eval_file, so %s of the training rows are held out, by seed %d.",
            *(f"{len(evals[_HELD_OUT]):,}", seed),
        )
    for found in filter(None, [unlabelled, *evals.values()]):
        examples.unzip(found)  # which checks that all have the same inputs
        examples.check_inputs(found[0], (training or unlabelled or found)[0], optional=["negative"])

    checkpoint = checkpoint or loading.read_checkpoint(model.source, model.revision)
    settings |= model.overrides
    _check_overrides(model.overrides, checkpoint, name)
    known = len(checkpoint.vocabulary.tokens)
    checkpoint = adaptation.with_tokenizer_changes(checkpoint, settings)
    settings.pop("add_tokens", None)
    added = checkpoint.vocabulary.tokens[known:]
    first = {key: value for key, value in settings.items() if key in FIRST_SETTINGS}
    every = functools.reduce(spill.joined, (training, *evals.values(), unlabelled))
    rows = ((example.x, example.y) for example in bars.counted(every, "Checking"))
    described = (name, first, model.revision, model_identity(model.source), len(training))
    taught_by = [model_identity(model.teacher)] if model.teacher else []
    identity = fingerprint(itertools.chain(described, added, taught_by, rows))
    settings["columns"] = remembered | settings["columns"]
    parts = (training, evals, identity, teacher, unlabelled)
    return Material(task, checkpoint, settings, source, *parts)


def _teacher(model: ModelOptions, source: DataSource) -> Checkpoint | None:
    if not model.teacher:
        require(not source.data.unlabelled_file, "--unlabelled_file goes with --teacher.")
        return None
    revision = model.revision if model.source == model.teacher else None
    teacher = loading.read_checkpoint(model.teacher, revision)
    distillation.check_task(teacher, source.task_name(model.task))
    return teacher


def _has_training_set(model: ModelOptions, source: DataSource) -> bool:
    if source.data.train_file or source.benchmark:
        return True
    if source.data.unlabelled_file:
        require(
            source.data.eval_file, "with no --train_file to hold rows out of, give --eval_file."
        )
    elif model.overrides.get("few_shot"):
        require("labels" in model.overrides, "give --train_file, or --labels=a,b,c alone.")
    else:
        raise InputError("give --train_file or --dataset.")
    return False


def _settings(
    task: type[Task],
    overrides: Mapping[str, Any],
    training: Sequence[Example],
    teacher: Checkpoint | None,
) -> dict[str, Any]:
    if teacher and "labels" in teacher.settings:
        return {"labels": teacher.settings["labels"]}
    if "labels" in overrides or not training:
        return {}
    return task.settings_for(training, adds=overrides.get("keep_labels", False))


def _check_overrides(overrides: Mapping[str, Any], checkpoint: Checkpoint, task: str) -> None:
    asked, layers = overrides.get("num_layers", 0), checkpoint.config.num_layers
    require(asked <= layers, f"--num_layers is {asked}, but {checkpoint.source} has {layers}.")
    if overrides.get("keep_labels") and "labels" in overrides:
        old = overrides.get("rename_labels") or relabelling.trained_labels(checkpoint, task)
        lost = labels.lacking(old, overrides["labels"])
        require(not lost, f"--labels leaves out {listing(lost)}, which --keep_labels would keep.")
