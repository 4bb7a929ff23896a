"""What all the trials of a fine-tuning share: the task, the checkpoint and the examples."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import listing, log, require
from keras_bert_zoo.formats import adaptation
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.sets import DataSource, columns_in
from keras_bert_zoo.runs.folder import fingerprint, model_identity
from keras_bert_zoo.specs.options import ModelOptions
from keras_bert_zoo.specs.tasks import TASKS
from keras_bert_zoo.specs.versions import FIRST_SETTINGS
from keras_bert_zoo.tasks import few_shot, loading
from keras_bert_zoo.tasks.task import Task

# A checkpoint with one of these says nothing about what the user wants to train.
_NOT_FINE_TUNED = (None, "fill-mask", "embedding")
_HELD_OUT = "held-out rows"


class Material(NamedTuple):
    task: type[Task]
    checkpoint: Checkpoint
    settings: dict[str, Any]
    source: DataSource
    training: list[Example]  # none, for a classifier from its labels' names
    evals: dict[str, list[Example]]
    identity: str

    @property
    def held_out(self) -> list[Example]:
        """Rows of the training file that stand in for an eval file."""
        return self.evals.get(_HELD_OUT, [])

    @property
    def first_eval(self) -> list[Example]:
        return next(iter(self.evals.values()), [])

    def uses(self, is_few_shot: bool) -> list[tuple[Any, str]]:
        """Each input, and what it is for."""
        use = "for the scores" + ", and then for the head" * bool(is_few_shot and self.held_out)
        scored = [(name, f"{len(found):,} rows {use}") for name, found in self.evals.items()]
        if not self.training:
            return [("--labels", "their names, in place of training rows"), *scored]
        return [(self.source.training_name, f"{len(self.training):,} rows for training"), *scored]


def rows_of(found: Sequence[Example]) -> arrays.Rows:
    return arrays.Rows(*examples.unzip(found)) if found else few_shot.NO_ROWS


def gather(model: ModelOptions, source: DataSource, held_out_share: float, seed: int) -> Material:
    name, checkpoint = source.task_name(model.task), None
    is_few_shot = model.overrides.get("few_shot")
    if name is None or loading.is_stored(model.source):  # else the files come before a download
        checkpoint = loading.read_checkpoint(model.source, model.revision)
        if not name and checkpoint.task in _NOT_FINE_TUNED:
            lacks = f"{model.source}: has no fine-tuned head, so give --task: {listing(TASKS, 99)}."
            require(is_few_shot, lacks)
            name = "text-classification"
    task = loading.task_class(name := name or str(checkpoint and checkpoint.task))
    remembered = checkpoint.settings.get("columns", {}) if checkpoint else {}
    training: list[Example] = []
    if is_few_shot and not (source.data.train_file or source.benchmark):
        require("labels" in model.overrides, "give --train_file, or --labels=a,b,c alone.")
    else:
        training = source.training_set(task.reader, source.data.columns(remembered))
        remembered = columns_in(training[0], remembered)
    evals = source.eval_sets(task.reader, source.data.columns(remembered))
    settings = {} if "labels" in model.overrides else task.settings_for(training)
    settings["columns"] = source.chosen_columns()
    if training and not evals:
        training, evals[_HELD_OUT] = examples.hold_out(training, held_out_share, seed)
        log.info(
            "There is no --eval_file, so %s of the training rows are held out, by seed %d.",
            *(f"{len(evals[_HELD_OUT]):,}", seed),
        )
    for found in evals.values():
        examples.unzip(found)  # which checks that all have the same inputs
        examples.check_inputs(found[0], (training or found)[0], optional=["negative"])

    checkpoint = checkpoint or loading.read_checkpoint(model.source, model.revision)
    settings |= model.overrides
    known = len(checkpoint.vocabulary.tokens)
    checkpoint = adaptation.with_tokenizer_changes(checkpoint, settings)
    settings.pop("add_tokens", None)
    added = checkpoint.vocabulary.tokens[known:]
    first = {key: value for key, value in settings.items() if key in FIRST_SETTINGS}
    rows = ((e.x, e.y) for part in (training, *evals.values()) for e in part)
    described = (name, first, model.revision, model_identity(model.source), len(training))
    identity = fingerprint(itertools.chain(described, added, rows))
    settings["columns"] = remembered | settings["columns"]
    return Material(task, checkpoint, settings, source, training, evals, identity)
