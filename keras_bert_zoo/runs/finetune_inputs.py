"""What all the trials of a fine-tuning share: the task, the checkpoint and the examples."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_bert_zoo import progress
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.values import input_key
from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import spill
from keras_bert_zoo.finetuning import (
    distillation,
    few_shot,
    label_policy,
    reranker_rows,
    vector_teaching,
)
from keras_bert_zoo.formats import adaptation, zero_shot
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.formats.sources import model_identity
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.sets import DataSource, columns_in, reader_for
from keras_bert_zoo.runs import earlier_runs, search_sets
from keras_bert_zoo.specs import labels
from keras_bert_zoo.specs.options import ModelOptions
from keras_bert_zoo.specs.settings import SentenceSettings
from keras_bert_zoo.specs.tasks import NAMED_TASKS, RERANKING, ZERO_SHOT
from keras_bert_zoo.specs.versions import FIRST_SETTINGS, DefaultsOf, fingerprint
from keras_bert_zoo.tasks import loading
from keras_bert_zoo.tasks.registry import own_class, task_class
from keras_bert_zoo.tasks.reranking import Reranker
from keras_bert_zoo.tasks.task import Task

# A checkpoint with one of these says nothing about what the user wants to train.
_NOT_FINE_TUNED = (None, "fill-mask", "embedding")
_HELD_OUT, _TAUGHT = "held-out rows", "held-out rows with the teacher's labels"
_OF_THE_TEACHER = ("hypothesis_template", "multi_label")
_MOST_TAUGHT_ROWS = 1000
# An embedder's inputs that one set may have and another lack.
_OPTIONAL_INPUTS = ("negative", "relevance")


class LoadedInputs(NamedTuple):
    """The files and the checkpoints, as they were read."""

    task: type[Task]
    checkpoint: Checkpoint
    teacher: Checkpoint | None
    source: DataSource
    columns: Mapping[str, str]  # that the model was trained on, and the files have
    train_examples: Sequence[Example]
    unlabelled: Sequence[Example]
    evals: dict[str, Sequence[Example]]


class Split(NamedTuple):
    """The rows, as all the models of a sweep get them."""

    train_examples: Sequence[Example]
    unlabelled: Sequence[Example]
    evals: dict[str, Sequence[Example]]
    seed: int


class FinetuneInputs(NamedTuple):
    task: type[Task]
    checkpoint: Checkpoint
    settings: dict[str, Any]
    source: DataSource
    train_examples: Sequence[Example]  # none, with only a teacher or the labels' names
    evals: dict[str, Sequence[Example]]  # as they were read, or held out
    scored: dict[str, Sequence[Example]]  # the same, with the passages that search looks among
    identity: str
    teacher: Checkpoint | None
    unlabelled: Sequence[Example]
    split_seed: int  # which chose the held-out rows
    are_labels_given: bool  # by the user or a teacher, and not taken from the rows
    are_negatives_mined: bool  # so that the training rows are more than the file's
    defaults_of: DefaultsOf

    @property
    def held_out(self) -> Sequence[Example]:
        """Rows of the training file that stand in for an eval file."""
        return self.evals.get(_HELD_OUT, [])

    @property
    def has_labelled_held_out(self) -> bool:
        return bool(self.held_out) and self.held_out is self.first_eval

    @property
    def is_scored_by_teacher(self) -> bool:
        return _TAUGHT in self.evals

    @property
    def first_eval(self) -> Sequence[Example]:
        return next(iter(self.scored.values()), [])

    @property
    def learnt_from(self) -> Sequence[Example]:
        return spill.joined(self.train_examples, self.unlabelled)

    def count_in_training(self, scored: Sequence[Example]) -> int:
        """Counts how many of these rows have the inputs of one that is trained on."""
        may_overlap = self.unlabelled or earlier_runs.splits_copies(self.defaults_of)
        is_held_out = scored is self.held_out or scored is self.scored.get(_HELD_OUT)
        if is_held_out and not may_overlap:
            return 0  # by the way they were split, which saves a pass
        return int(np.isin(_input_hashes(scored), _input_hashes(self.learnt_from)).sum())

    def uses(self, is_solved_again: bool) -> list[tuple[Any, str]]:
        """Returns each input, and what it is for."""
        inputs = []
        if self.train_examples:
            inputs.append(
                (self.source.training_name, f"{len(self.train_examples):,} rows for training")
            )
        if self.unlabelled:
            use = f"{len(self.unlabelled):,} rows for training, labelled by the teacher"
            inputs.append((str(self.source.data.unlabelled_file), use))
        use = "for the scores" + (
            ", and then for refitting the head"
            if is_solved_again and self.has_labelled_held_out
            else ""
        )
        scored = [(name, f"{len(rows):,} rows {use}") for name, rows in self.evals.items()]
        return [*(inputs or [("--labels", "their names, in place of training rows")]), *scored]


def chosen_settings(task: type[Task]) -> tuple[str, ...]:
    """Returns the settings that a run chooses, unless they are given."""
    is_of_sentences = issubclass(task.settings_class, SentenceSettings)
    return ("max_seq_length", "long_text", "pooling") if is_of_sentences else ()


def rows_of(rows: Sequence[Example]) -> arrays.ExampleColumns:
    return arrays.ExampleColumns(*examples.unzip(rows)) if rows else few_shot.NO_ROWS


def starting_point(model: ModelOptions) -> Checkpoint:
    """A trained head is of no use without the pooler under it, so both then start anew."""
    checkpoint = loading.read_checkpoint(model.source, model.revision)
    if "head/logits/kernel" not in checkpoint.weights or not checkpoint.task:
        return checkpoint
    needs_pooler = task_class(checkpoint.task).needs_pooler(checkpoint.config, checkpoint.settings)
    if not needs_pooler or "encoder/pooler/kernel" in checkpoint.weights:
        return checkpoint
    log.warning("%s lacks the pooler that its head was trained on, so both are new.", model.source)
    weights = {n: weight for n, weight in checkpoint.weights.items() if not n.startswith("head/")}
    return dataclasses.replace(checkpoint, weights=weights, off_topic=None)


def read_inputs(model: ModelOptions, source: DataSource) -> LoadedInputs:
    teacher, name = _teacher(model, source), source.task_name(model.task)
    name = None if name == ZERO_SHOT else name  # which is the teacher's
    name, checkpoint = name or (teacher.task if teacher else None), None
    if name is None or loading.is_stored(model.source):  # else the files come before a download
        checkpoint = starting_point(model)
        if not name and checkpoint.own_task() in _NOT_FINE_TUNED:
            tasks = listing(NAMED_TASKS, 99)
            lacks = f"{model.source}: has no fine-tuned head, so give --task: {tasks}."
            require(model.overrides.get("few_shot"), lacks)
            name = "text-classification"
    task = task_class(name := name or str(checkpoint and checkpoint.task))
    source.data.check_for(name)
    columns = source.data.columns(
        remembered={}
        if (trained := teacher or checkpoint) is None
        else trained.settings.get("columns", {}),
        known_labels=tuple(model.overrides.get("labels") or _labels_of(teacher)),
        are_labels_given="labels" in model.overrides,
    )
    training: Sequence[Example] = []
    if _has_training_set(model, source):
        training = source.training_set(reader_for(name), columns)
        columns = dataclasses.replace(
            columns, remembered=columns_in(training[0], columns.remembered)
        )
    unlabelled = source.unlabelled_set(reader_for(name), columns)
    evals = source.eval_sets(reader_for(name), columns, chooses=True)
    # An embedder's unlabelled texts are single, and its other rows pairs.
    alike = list(
        filter(None, [training, [] if name == "embedding" else unlabelled, *evals.values()])
    )
    for rows in alike:
        examples.unzip(rows)  # which checks that all have the same inputs
        examples.check_inputs(rows[0], alike[0][0], optional=_OPTIONAL_INPUTS)
    return LoadedInputs(
        task=task,
        checkpoint=checkpoint or starting_point(model),
        teacher=teacher,
        source=source,
        columns=columns.remembered,
        train_examples=training,
        unlabelled=unlabelled,
        evals=evals,
    )


def split_rows(inputs: LoadedInputs, share: float, seed: int, defaults_of: DefaultsOf) -> Split:
    """Holds rows out, unless there is an eval file."""
    training, unlabelled, evals = inputs.train_examples, inputs.unlabelled, inputs.evals
    if training and not evals:
        keys = earlier_runs.split_keys(defaults_of, training)
        training, held_out = examples.hold_out(training, share, seed, keys)
        evals = {_HELD_OUT: held_out}
    elif inputs.teacher and not evals:
        unlabelled, taught = _taught_rows(inputs.teacher, unlabelled, share, seed)
        evals = {_TAUGHT: taught}
    if unlabelled and defaults_of is DefaultsOf.TODAY:
        unlabelled = _without(evals, unlabelled)
        require(training or unlabelled, "all the unlabelled rows are eval rows. Give others.")
    return Split(training, unlabelled, evals, seed)


def _without(evals: Mapping[str, Sequence[Example]], rows: Sequence[Example]) -> Sequence[Example]:
    """A student that was taught an eval row would seem closer to its teacher than it is."""
    scored = _input_hashes(itertools.chain(*evals.values()))
    is_scored = np.isin(_input_hashes(rows), scored)
    if not is_scored.any():
        return rows
    log.info("%s unlabelled rows are also eval rows, and are left out.", f"{is_scored.sum():,}")
    return spill.materialize(itertools.compress(rows, ~is_scored))


def _input_hashes(rows: Iterable[Example]) -> np.ndarray:
    return spill.hashes(input_key(example.x) for example in rows)


def gather(
    inputs: LoadedInputs, split: Split, model: ModelOptions, defaults_of: DefaultsOf
) -> FinetuneInputs:
    """Decides on one model's labels and settings."""
    name, (training, unlabelled, evals, split_seed) = inputs.task.task_name, split
    overrides = {n: v for n, v in model.overrides.items() if n not in _OF_THE_TEACHER}
    overrides = earlier_runs.implied_overrides(defaults_of, inputs.checkpoint, name) | overrides
    settings = (
        _settings(inputs, overrides) | {"columns": inputs.source.chosen_columns()} | overrides
    )
    wanted, layers = overrides.get("num_layers", 0), inputs.checkpoint.config.num_layers
    require(
        wanted <= layers, f"--num_layers is {wanted}, but {inputs.checkpoint.source} has {layers}."
    )
    label_policy.check_overrides(overrides, inputs.checkpoint, name)
    checkpoint = adaptation.with_tokenizer_changes(inputs.checkpoint, settings)
    settings.pop("add_tokens", None)
    added = checkpoint.vocabulary.tokens[len(inputs.checkpoint.vocabulary.tokens) :]
    first = {key: value for key, value in settings.items() if key in FIRST_SETTINGS}
    if defaults_of is DefaultsOf.TODAY:  # the run adds them, whether they were given or chosen
        first = {key: first[key] for key in first.keys() - chosen_settings(inputs.task)}
    every = functools.reduce(spill.joined, (training, *evals.values(), unlabelled))
    rows = ((example.x, example.y) for example in progress.counted(every, "Checking"))
    described = (name, first, model.revision, model_identity(model.source), len(training))
    taught_by = [model_identity(model.teacher)] if model.teacher else []
    if wanted and taught_by == [model_identity(model.source)] and defaults_of is DefaultsOf.TODAY:
        checkpoint = adaptation.with_spaced_layers(checkpoint, wanted)
    identity = fingerprint(itertools.chain(described, added, taught_by, rows))
    scored, pairs = evals, training
    if defaults_of is DefaultsOf.TODAY:
        training, scored = _for_search(inputs.task, training, evals)
        if inputs.task is Reranker and all(example.y in (0, 1) for example in training):
            settings.setdefault("score_activation", "sigmoid")
    return FinetuneInputs(
        task=inputs.task,
        checkpoint=checkpoint,
        settings=settings | {"columns": {**inputs.columns, **settings["columns"]}},
        source=inputs.source,
        train_examples=training,
        evals=evals,
        scored=scored,
        identity=identity,
        teacher=inputs.teacher,
        unlabelled=unlabelled,
        split_seed=split_seed,
        are_labels_given="labels" in overrides or bool(inputs.teacher and "labels" in settings),
        are_negatives_mined=training is not pairs,
        defaults_of=defaults_of,
    )


def _for_search(
    task: type[Task], training: Sequence[Example], evals: Mapping[str, Sequence[Example]]
) -> tuple[Sequence[Example], dict[str, Sequence[Example]]]:
    """Returns the rows to train on and to score, where the files have only right pairs."""
    name = RERANKING if task is Reranker else task.task_name
    scored = {
        key: search_sets.as_scored(name, rows, itertools.chain(training, *evals.values()))
        for key, rows in evals.items()
    }
    is_mined = task is Reranker and training and reranker_rows.are_plain_pairs(training)
    return reranker_rows.for_training(training) if is_mined else training, scored


def _teacher(model: ModelOptions, source: DataSource) -> Checkpoint | None:
    if not model.teacher:
        require(
            not source.data.unlabelled_file,
            "--unlabelled_file goes with --teacher, which labels its rows.",
        )
        require(
            model.task != ZERO_SHOT and not model.overrides.keys() & _OF_THE_TEACHER,
            f"{ZERO_SHOT} needs no training: give its flags to `bert-zoo predict`. To teach a "
            "small model with it, give the NLI model as --teacher.",
        )
        return None
    revision = model.revision if model.source == model.teacher else None
    teacher = loading.read_checkpoint(model.teacher, revision)
    task = source.task_name(model.task)
    teacher_overrides = {
        n: v for n, v in model.overrides.items() if n in ("labels", *_OF_THE_TEACHER)
    }
    teacher = zero_shot.as_teacher(teacher, task, teacher_overrides)
    require(
        teacher.entailment or not teacher_overrides.keys() & _OF_THE_TEACHER,
        f"{teacher.source}: is not an NLI model with --labels, so it takes no hypothesis.",
    )
    distillation.check_task(teacher, None if task == ZERO_SHOT else task)
    return teacher


def _taught_rows(
    teacher: Checkpoint, unlabelled: Sequence[Example], share: float, seed: int
) -> tuple[Sequence[Example], Sequence[Example]]:
    """The rows to learn from, and held-out ones that the teacher has labelled."""
    output = {"text-classification": "label", "multi-label-classification": "labels"}.get(
        str(teacher.task)
    )
    require(output, "with no --train_file to hold rows out of, give --eval_file.")
    share = min(share, _MOST_TAUGHT_ROWS / len(unlabelled))
    rest, held_out = examples.hold_out(unlabelled, share, seed, map(examples.group_of, unlabelled))
    predictions = Predictor(own_class(teacher).from_checkpoint(teacher)).predictions(held_out, 64)
    return rest, [
        e._replace(y=row[str(output)]) for e, row in zip(held_out, predictions, strict=True)
    ]


def _labels_of(teacher: Checkpoint | None) -> Sequence[labels.Label]:
    return teacher.settings.get("labels", ()) if teacher else ()


def _has_training_set(model: ModelOptions, source: DataSource) -> bool:
    if source.data.train_file or source.data.dataset:
        return True
    if source.data.unlabelled_file:
        return False
    if model.overrides.get("few_shot"):
        require(
            "labels" in model.overrides,
            "--few_shot needs examples or the labels' names: give --train_file, or "
            "--labels=a,b,c alone.",
        )
        return False
    raise InputError("there is nothing to train on: give --train_file or --dataset.")


def _settings(inputs: LoadedInputs, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those that follow from the teacher or the training file."""
    if teachers_labels := _labels_of(inputs.teacher):
        return {"labels": teachers_labels}
    if inputs.teacher and inputs.teacher.task == "embedding":
        return vector_teaching.student_settings(inputs.checkpoint, inputs.teacher)
    name = inputs.source.training_name
    return label_policy.settings_from(
        inputs.task, inputs.checkpoint, inputs.train_examples, overrides, name
    )
