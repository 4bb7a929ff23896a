"""What a fine-tuning will do: its settings, its rows, its stages and its schedule."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.errors import require
from keras_bert_zoo.finetuning import (
    augmentation,
    defaults,
    distillation,
    few_shot,
    held_out,
    mining,
    new_head,
    replay,
    temperature_scaling,
    thresholds,
    vector_teaching,
    workload,
)
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.finetuning.workload import Workload
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.inference import embedding_scoring
from keras_bert_zoo.metrics import ranking
from keras_bert_zoo.specs.settings import (
    EmbedderSettings,
    LabelledSentenceSettings,
    MultiLabelSettings,
    SentenceSettings,
    Settings,
    pools_mean,
)
from keras_bert_zoo.specs.versions import DefaultsOf

Model = TypeVar("Model", bound=TrainableModel)
_FEWEST_ROWS, _MOST_ROWS = 500, 300  # of a training that validates itself; and that it sets aside


class Stream(NamedTuple):
    """Training data that cannot be inspected: a `tf.data.Dataset`, token ids, or records."""

    x: Any
    y: Any
    weights: Any


class Schedule(NamedTuple):
    learning_rate: float | None  # None with the user's own optimizer
    epochs: float


@dataclass(frozen=True, kw_only=True)
class Choices(Generic[Model]):
    """Making one checks that its parts fit, and chooses the settings that the user left open."""

    model: Model
    # None where a teacher, or the labels' names, are all that is learnt from.
    train_examples: arrays.ExampleColumns | Stream | None
    order: feeds.Order
    class_weights: Mapping[Any, float] | None = None
    teacher: Checkpoint | None = None
    unlabelled: arrays.ExampleColumns | None = None
    validation: arrays.ExampleColumns | None = None  # to fit a temperature or a threshold on
    validates_itself: bool = False  # whether, without those, it may set training rows aside
    ends_as_trained: bool = False  # since the user has said how to choose among the weights
    eval_batch_size: int | None = None
    calibrate: bool | None = None  # by default, a classifier is where the rows allow
    tunes_threshold: bool = True  # of a span model
    defaults_of: DefaultsOf = DefaultsOf.TODAY

    def __post_init__(self) -> None:
        model = self.model
        needs_rows = {
            "few_shot": few_shot.is_on(model),
            "a teacher": self.teacher,
            "keep_labels": model.label_history.keep_labels,
        }
        for method, is_on in needs_rows.items():
            is_refused = is_on and isinstance(self.train_examples, Stream)
            require(not is_refused, f"{method} needs lists or arrays, not a dataset.")
        require(
            self.teacher or self.unlabelled is None,
            "unlabelled examples need a teacher, which labels them. Give `teacher`.",
        )
        is_open = isinstance(model.settings, SentenceSettings) and model.has_new_head
        if is_open and not self._is_todays and "max_seq_length" not in model.given_settings:
            length = min(Settings.max_seq_length, model.settings.max_seq_length)
            model.derive_settings(max_seq_length=length)
        if self.teacher:
            distillation.prepare_student(model, self.teacher)
            if self.defaults_of is not DefaultsOf.THE_PAPER:
                distillation.copy_teacher_windowing(model, self.teacher)
            row_sets = (rows for rows in (self._all_rows, self.unlabelled) if rows and rows.size)
            inputs = {frozenset(model.example_spec.names_in(rows.x)) for rows in row_sets}
            require(
                len(inputs) < 2 or self.learns_vectors,
                "the unlabelled examples must have the same inputs as x.",
            )
        if self._is_embedder and not self.learns_vectors:
            self._check_pairs()
        if self.calibrate:
            temperature_scaling.check(model)
        if self.solves_few_shot:
            few_shot.check(model, self._all_rows)
        if is_open and self._is_todays and new_head.is_untrained(model):
            self._choose_settings()

    # What is done.

    @property
    def _is_todays(self) -> bool:
        return self.defaults_of is DefaultsOf.TODAY

    @property
    def _finishes(self) -> bool:
        """Whether the weights that the steps end with may be replaced by better ones."""
        return self._is_todays and bool(self.model.recipe) and not self.ends_as_trained

    @property
    def _is_embedder(self) -> bool:
        return isinstance(self.model.settings, EmbedderSettings)

    @property
    def learns_vectors(self) -> bool:
        """Whether its teacher is an embedder."""
        return bool(self.teacher and self.teacher.task == "embedding")

    @property
    def softens(self) -> bool:
        """Whether a teacher is learnt at a temperature.

        That gains nothing among many labels, for each word, or where all rows are labelled.
        """
        model, settings = self.model, self.model.settings
        has_one_label = isinstance(settings, LabelledSentenceSettings) and model.link.is_exclusive
        is_ours = self._is_todays and model.recipe and not getattr(model, "loss", None)
        has_few = len(settings.labels) < new_head.MANY_LABELS
        is_fine_tuned = self.teacher and not self.teacher.entailment
        return bool(is_fine_tuned and self.unlabelled and has_one_label and has_few and is_ours)

    def augmented_rounds(self, epochs: float) -> int:
        """Among many labels, or for each word, new texts teach less than the real ones again."""
        rows, recipe = self.unlabelled, self.model.recipe
        is_wanted = self.softens and recipe and recipe.augment and self.order.shuffle
        if is_wanted and rows and rows.size and rows.x.keys() == {"text"}:
            return augmentation.rounds_for(int(self._row_count), epochs)
        return 0

    def _check_pairs(self) -> None:
        rows = self._all_rows
        require(
            rows.y is None or len({*np.ravel(rows.y)}) > 1 or not rows.size or not self._is_todays,
            "all pairs have one score, which is not above 0, so there is nothing to learn.",
        )
        if self.teacher:
            require(
                rows.y is None and self.unlabelled is None,
                "a reranker as teacher ranks each query's passages, so it takes neither scores nor "
                "unlabelled texts. Give pairs.",
            )

    @property
    def mines_negatives(self) -> bool:
        rows, recipe = self._all_rows, self.model.recipe
        is_plain = self._is_embedder and rows.y is None and rows.x.keys() == {"text", "text_pair"}
        is_plain &= not self.learns_vectors
        is_wanted = self._is_todays and recipe and recipe.mine_negatives
        if self.teacher and is_plain:
            require(is_wanted, "an embedder's teacher needs negatives. Give some, or mine them.")
        return bool(is_plain and is_wanted and (self.teacher or rows.size >= mining.FEWEST_PAIRS))

    @functools.cached_property
    def is_for_search(self) -> bool:
        """Whether it is an embedder, or a trained reranker, which can do its task already."""
        if self._is_embedder or not (self.continues_trained_head and self._all_rows.size):
            return self._is_embedder and self._is_todays and not self.learns_vectors
        is_ranked = ranking.rankable(*self.model.evaluator.queries_and_gains(self._all_rows))
        return bool(is_ranked) and self._is_todays

    def _choose_settings(self) -> None:
        model, explicit = self.model, self.model.given_settings
        if "pooling" not in explicit and defaults.takes_mean(model, self._input_names):
            model.set_pooling("mean")
        is_chosen = self.teacher or explicit & {"long_text", "max_seq_length"}
        if not (is_chosen or few_shot.is_on(model)) and defaults.takes_windows(self.workload):
            model.derive_settings(long_text="windows")
            del vars(self)["workload"]

    @property
    def _input_names(self) -> Sequence[str]:
        if isinstance(self.train_examples, Stream):
            return self.model.input_names(self.train_examples.x)
        return list(
            (self._all_rows if self.train_examples else self.unlabelled or self._all_rows).x
        )

    @functools.cached_property
    def replays(self) -> bool:
        """Whether a trained head's labels are guarded. Unless the user says, where they need it."""
        model, keep_labels = self.model, self.model.label_history.keep_labels
        if keep_labels is not None:
            return keep_labels
        is_ours_to_decide = model.recipe and not self.teacher and self._all_rows.y
        return bool(is_ours_to_decide) and replay.is_needed(model, self._all_rows)

    @property
    def solves_few_shot(self) -> bool:
        """Solving anew would forget the labels that replay is to keep."""
        return few_shot.is_on(self.model) and not self.replays

    @functools.cached_property
    def _has_head_to_solve(self) -> bool:
        """Whether a linear probe can set the head: with a custom optimizer, only on the mean."""
        model = self.model
        is_wanted = model.recipe.solve_head if model.recipe else pools_mean(model.settings)
        return is_wanted and new_head.is_untrained(model) and new_head.can_be_solved(model)

    @property
    def solves_head(self) -> bool:
        """Whether the head is initialized by a linear probe."""
        is_of_use = pools_mean(self.model.settings) or new_head.gains_from_solving(
            self.model, self.steps_per_epoch
        )
        return self.solves_few_shot or (self._has_head_to_solve and is_of_use)

    @functools.cached_property
    def solves_again(self) -> bool:
        """Whether the head is refitted after the last step.

        It takes the link's own loss, and one vector for each text.
        """
        model = self.model
        if self.solves_few_shot:
            return True
        is_wanted = self._finishes and self._has_head_to_solve and not getattr(model, "loss", None)
        return is_wanted and new_head.can_be_solved_again(model, self._row_count)

    @functools.cached_property
    def tunes_thresholds(self) -> bool:
        """A threshold or class weights of the user's say where a label begins."""
        model = self.model
        is_open = not ("threshold" in model.given_settings or self.class_weights or self.teacher)
        has_them = isinstance(model.settings, MultiLabelSettings)
        return bool(has_them and is_open and self._is_todays and model.recipe and not self.replays)

    @property
    def calibrates(self) -> bool:
        if self.calibrate is not None or not (self._is_todays and self.model.recipe):
            return bool(self.calibrate)
        model, rows = self.model, self._checking_rows
        is_ours_to_decide = "threshold" not in model.given_settings
        is_classifier = isinstance(model.settings, LabelledSentenceSettings)
        return is_ours_to_decide and is_classifier and temperature_scaling.are_enough(rows)

    @property
    def continues_trained_head(self) -> bool:
        """Whether the head is trained for all its labels. A student may have lost layers."""
        model = self.model
        is_from_names = few_shot.is_on(model) and not model.label_history.kept
        has_to_learn = self.teacher or model.label_history.added or is_from_names
        return not (has_to_learn or new_head.is_untrained(model))

    @property
    def starts_from_probe(self) -> bool:
        """Whether the first step begins at a probe on the mean, which is most of the way."""
        return self._is_todays and pools_mean(self.model.settings) and self.solves_head

    # The rows.

    @functools.cached_property
    def _all_rows(self) -> arrays.ExampleColumns:
        if not isinstance(rows := self.train_examples, arrays.ExampleColumns):
            return few_shot.NO_ROWS
        return embedding_scoring.as_learnt(rows) if self._is_embedder and self._is_todays else rows

    @functools.cached_property
    def _split(self) -> tuple[arrays.ExampleColumns, arrays.ExampleColumns | None]:
        """Thresholds are never tuned on validation rows, whose score they would flatter."""
        rows, model, seed = self._all_rows, self.model, self.order.seed
        has_use = pools_mean(model.settings) or (
            isinstance(model.settings, LabelledSentenceSettings) and self.calibrate is None
        )
        if self.tunes_thresholds:
            return held_out.set_aside(rows, thresholds.FEWEST_ROWS, thresholds.MOST_ROWS, seed)
        if self.validates_itself and has_use and self._has_head_to_solve and not self.teacher:
            return held_out.set_aside(rows, _FEWEST_ROWS, _MOST_ROWS, seed)
        return rows, None

    @property
    def set_aside(self) -> arrays.ExampleColumns | None:
        """Training rows that the encoder does not learn. A head that is solved again does."""
        return self._split[1]

    @property
    def _checking_rows(self) -> arrays.ExampleColumns | None:
        return self.validation or self.set_aside

    @property
    def _row_count(self) -> float:
        """The number of rows, which for a dataset follows from its steps.

        One whose steps are given may be endless.
        """
        if not isinstance(self.train_examples, Stream):
            return sum(rows.size for rows in self._sets)
        if self.order.steps_per_epoch:
            return math.inf
        return self.steps_per_epoch * self.order.batch_size * self.order.batches_per_step

    @property
    def _sets(self) -> Sequence[arrays.ExampleColumns]:
        sets = [rows for rows in (self._split[0], self.unlabelled) if rows and rows.size]
        return vector_teaching.single_texts(sets) if self.learns_vectors else sets

    @functools.cached_property
    def workload(self) -> Workload:
        return Workload.of(self.model, self._sets)

    @functools.cached_property
    def _stream_feed(self) -> feeds.Feed:
        assert isinstance(self.train_examples, Stream)
        x, y, weights = self.train_examples
        return self.model.feed(x, y, weights, self.order)

    # The schedule.

    @property
    def steps_per_epoch(self) -> int:
        """The number of steps, which for rows is an estimate that needs no pass over them all."""
        if isinstance(self.train_examples, Stream):
            return self._stream_feed.steps_per_epoch
        return self.order.steps_per_epoch or self.workload.steps_per_epoch(self.order)

    def schedule(self, learning_rate: float | None, epochs: float | None) -> Schedule:
        """Chooses whichever is None."""
        if self.model.recipe is None:  # the user's optimizer, and so Keras's one epoch
            return Schedule(None, epochs or 1)
        if epochs is None and self.order.steps_per_epoch:  # which says how long to train
            epochs = 1
        if self.is_for_search or self.learns_vectors:
            rate, usual_epochs = defaults.for_search(
                self.model, self.steps_per_epoch, self.learns_vectors
            )
            return Schedule(learning_rate or rate, epochs or usual_epochs)
        return Schedule(
            learning_rate or defaults.learning_rate(self.model),
            epochs
            or defaults.epochs(
                self.model,
                self.steps_per_epoch,
                self.continues_trained_head,
                self.starts_from_probe,
            ),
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
        trained = self.workload.tokens * schedule.epochs * (1 + self.mines_negatives)
        each = workload.seconds(self.model, trained, scored * scorings)
        of_sweep = f" for the {trials} trials" if trials > 1 else ""
        return f"{text} Expect roughly {workload.in_words(each * trials)}{of_sweep}."


def examples_of(
    model: TrainableModel, x: Any, y: Any, weights: Any
) -> arrays.ExampleColumns | Stream:
    """Checked rows, wherever the model takes raw examples and these are at hand."""
    if isinstance(x, tf.data.Dataset) or not model.trains_on_examples:
        return Stream(x, y, weights)
    return model.checked_examples(x, y, weights)
