"""Fine-tuning from start to end, for `Task.fit` and for `bert-zoo finetune` alike."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.finetuning import (
    defaults,
    distillation,
    few_shot,
    new_head,
    new_labels,
    off_topic_fitting,
    replay,
    temperature_scaling,
    workload,
)
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.finetuning.workload import Workload
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.inference.off_topic import OffTopicDetector
from keras_bert_zoo.training.objective import Objective

Model = TypeVar("Model", bound=TrainableModel)
# Takes so many steps, with its caller's callbacks and checkpoints, and returns their record.
Train = Callable[[feeds.Feed, Objective, int], Any]


class Stream(NamedTuple):
    """What the procedure cannot look into: a `tf.data.Dataset`, token ids, or records."""

    x: Any
    y: Any
    weights: Any


class Schedule(NamedTuple):
    learning_rate: float | None  # None with the user's own optimizer
    epochs: float


class Outcome(NamedTuple):
    record: Any  # what `train` returned
    temperature: float | None  # if one was fitted
    has_tuned_threshold: bool
    is_as_trained: bool  # whether the model still predicts as `train` left it


@dataclass(frozen=True, kw_only=True)
class FineTuning(Generic[Model]):
    """Making one checks that its parts fit, and fits a student's settings to its teacher's."""

    model: Model
    # None where a teacher, or the labels' names, are all that is learnt from.
    training: arrays.ExampleColumns | Stream | None
    order: feeds.Order
    class_weights: Mapping[Any, float] | None = None
    teacher: Checkpoint | None = None
    reads_as_teacher: bool = True  # whether a student takes over its way with long texts
    unlabelled: arrays.ExampleColumns | None = None
    validation: arrays.ExampleColumns | None = None  # to fit a temperature or a threshold on
    eval_batch_size: int | None = None
    calibrate: bool = False
    tunes_threshold: bool = True

    def __post_init__(self) -> None:
        model = self.model
        needs_rows = {
            "few_shot": few_shot.is_on(model),
            "a teacher": self.teacher,
            "keep_labels": model.inherited.is_guarded,
        }
        for method, is_on in needs_rows.items():
            is_refused = is_on and isinstance(self.training, Stream)
            require(not is_refused, f"{method} needs lists or arrays, not a dataset.")
        require(
            self.teacher or self.unlabelled is None,
            "unlabelled examples need a teacher, which labels them. Give `teacher`.",
        )
        if self.teacher:
            distillation.prepare_student(model, self.teacher)
            if self.reads_as_teacher:
                distillation.read_as(model, self.teacher)
            inputs = {frozenset(model.example_spec.names_in(rows.x)) for rows in self._sets}
            require(len(inputs) < 2, "the unlabelled examples must have the same inputs as x.")
        if self.calibrate:
            temperature_scaling.check(model)
        if self.solves_few_shot:
            few_shot.check(model, self._rows)

    @property
    def _rows(self) -> arrays.ExampleColumns:
        return (
            self.training if isinstance(self.training, arrays.ExampleColumns) else few_shot.NO_ROWS
        )

    @property
    def _sets(self) -> Sequence[arrays.ExampleColumns]:
        return [rows for rows in (self._rows, self.unlabelled) if rows and rows.size]

    @functools.cached_property
    def replays(self) -> bool:
        """Whether a trained head's labels are guarded. Unless the user says, where they need it."""
        model, asked = self.model, self.model.inherited.is_guarded
        if asked is not None:
            return asked
        is_ours_to_decide = model.recipe and not self.teacher and self._rows.y
        return bool(is_ours_to_decide) and replay.is_needed(model, self._rows)

    @property
    def solves_few_shot(self) -> bool:
        """Solving anew would forget the labels that replay is to keep."""
        return few_shot.is_on(self.model) and not self.replays

    @property
    def solves_head(self) -> bool:
        """With an optimizer of the user's own, training is as plain as in Keras."""
        model = self.model
        is_wanted = bool(model.recipe and model.recipe.solve_head)
        is_possible = is_wanted and new_head.is_untrained(model) and new_head.can_be_solved(model)
        return is_possible and new_head.gains_from_solving(model, self.steps_per_epoch)

    @property
    def goes_on(self) -> bool:
        """Whether the head is trained for all its labels. A student may have lost layers."""
        model = self.model
        is_from_names = few_shot.is_on(model) and not model.inherited.kept
        has_to_learn = self.teacher or model.inherited.added or is_from_names
        return not (has_to_learn or new_head.is_untrained(model))

    @functools.cached_property
    def workload(self) -> Workload:
        return Workload.of(self.model, self._sets)

    @functools.cached_property
    def _stream_feed(self) -> feeds.Feed:
        assert isinstance(self.training, Stream)
        x, y, weights = self.training
        return self.model.feed(x, y, weights, self.order)

    @property
    def steps_per_epoch(self) -> int:
        """Of rows, an estimate that needs no pass over them all."""
        if isinstance(self.training, Stream):
            return self._stream_feed.steps_per_epoch
        return self.order.steps_per_epoch or self.workload.steps_per_epoch(self.order)

    def schedule(self, learning_rate: float | None, epochs: float | None) -> Schedule:
        """Chooses whichever is None."""
        if self.model.recipe is None:  # the user's optimizer, and so Keras's one epoch
            return Schedule(None, epochs or 1)
        if epochs is None and self.order.steps_per_epoch:  # which says how long to train
            epochs = 1
        return Schedule(
            learning_rate or defaults.learning_rate(self.model),
            epochs or defaults.epochs(self.model, self.steps_per_epoch, self.goes_on),
        )

    def describe(self, schedule: Schedule, scorings: int = 0, trials: int = 1) -> str:
        steps = max(int(schedule.epochs * self.steps_per_epoch), 1)
        epochs = "1 epoch" if schedule.epochs == 1 else f"{schedule.epochs:g} epochs"
        text = (
            f"Training for {epochs} ({steps:,} steps) at a learning rate of "
            f"{schedule.learning_rate:g}."
        )
        if not self.workload.rows:
            return text
        scored = Workload.of(self.model, [self.validation] if self.validation else []).tokens
        each = workload.seconds(
            self.model, self.workload.tokens * schedule.epochs, scored * scorings
        )
        of_sweep = f" for the {trials} trials" if trials > 1 else ""
        return f"{text} Expect roughly {workload.in_words(each * trials)}{of_sweep}."

    def run(
        self, epochs: float, train: Train, cached_targets: distillation.TeacherTargets | None = None
    ) -> Outcome:
        """`cached_targets` stands in for the teacher, where its predictions are cached."""
        model, record, learnt = self.model, None, replay.learnt_labels(self.model)
        if self.training or self.unlabelled:
            feed = self._feed(cached_targets)
            objective = model.objective(self.class_weights)
            had_off_topic, model.off_topic = bool(model.off_topic), None
            self._start_head(feed)
            record = train(feed, objective, feed.steps_in(epochs))
            model.off_topic = self._off_topic_detector(feed)
            if had_off_topic and not model.off_topic:
                log.warning("The model no longer answers off_topic. That needs rows of each label.")
        self.solve_few_shot_head(self._rows)
        replay.note_learnt(model, self._rows, learnt)

        temperature = None
        if self.calibrate and self.validation:
            temperature = temperature_scaling.fit(model, self.validation, self.eval_batch_size)
        has_tuned_threshold = self._tune_threshold()
        has_changed = self.solves_few_shot or temperature or has_tuned_threshold
        return Outcome(record, temperature, has_tuned_threshold, is_as_trained=not has_changed)

    def solve_few_shot_head(self, rows: arrays.ExampleColumns) -> bool:
        """Whether the model has a head of that kind."""
        if self.solves_few_shot:
            few_shot.solve_head(self.model, rows, self.class_weights)
            self.model.inherited = self.model.inherited._replace(added=())
        return self.solves_few_shot

    def _feed(self, cached_targets: distillation.TeacherTargets | None) -> feeds.Feed:
        model = self.model
        if self.teacher:
            cached_targets = cached_targets or distillation.teacher_targets(
                model.teacher_from(self.teacher), model
            )
            return distillation.feed(model, self._sets, cached_targets, self.order)
        if isinstance(self.training, Stream):
            return self._stream_feed
        replayed = self.replays and replay.feed(model, self._rows, self.order)
        return replayed or model.feed(*self._rows, self.order)

    def _start_head(self, feed: feeds.Feed) -> None:
        model = self.model
        if self.solve_few_shot_head(self._rows):
            return
        if self.solves_head:
            new_head.solve(model, feed, self.class_weights)
        else:
            new_labels.start(model, feed, self.class_weights)

    def _off_topic_detector(self, feed: feeds.Feed) -> OffTopicDetector | None:
        model = self.model
        is_plain_keras = model.recipe is None and isinstance(self.training, Stream)
        if model.task_name != "text-classification" or is_plain_keras:
            return None
        # The texts of an old label that has no real rows here would all seem off topic.
        counts = model.evaluator.count_labels(self._rows.y or []) if model.inherited.kept else {}
        if self.replays or (counts and not self.teacher and {*model.inherited.kept} - {*counts}):
            return None
        return off_topic_fitting.fitted(model, feed, self.validation)

    def _tune_threshold(self) -> bool:
        """That of a span model which may give no answer."""
        model = self.model
        may_abstain = getattr(model.settings, "version_2_with_negative", False)
        if not (may_abstain and self.validation and self.tunes_threshold):
            return False
        _, predictions = model.inference.evaluate(*self.validation, self.eval_batch_size)
        return model.tune_threshold(self.validation, predictions)


def examples_of(
    model: TrainableModel, x: Any, y: Any, weights: Any
) -> arrays.ExampleColumns | Stream:
    """Checked rows, wherever the model takes raw examples and these are at hand."""
    if isinstance(x, tf.data.Dataset) or not model.trains_on_examples:
        return Stream(x, y, weights)
    return model.checked_examples(x, y, weights)
