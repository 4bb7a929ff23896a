"""Fine-tuning from start to end, for `Task.fit` and for `bert-zoo finetune` alike."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.errors import log
from keras_bert_zoo.finetuning import (
    distillation,
    few_shot,
    head_inputs,
    held_out,
    mining,
    new_head,
    new_labels,
    off_topic_fitting,
    replay,
    softening,
    temperature_scaling,
    thresholds,
    vector_teaching,
)
from keras_bert_zoo.finetuning.choices import Choices, Model, Stream
from keras_bert_zoo.finetuning.frozen_probe import FrozenProbe
from keras_bert_zoo.finetuning.head_inputs import HeadInputs
from keras_bert_zoo.finetuning.starting_point import StartingPoint, Validation
from keras_bert_zoo.inference import long_texts
from keras_bert_zoo.specs.settings import AnswerSettings
from keras_bert_zoo.training.objective import Objective

# Takes so many steps, with its caller's callbacks and checkpoints, and returns their record.
Train = Callable[[feeds.Feed, Objective, int], Any]


class Outcome(NamedTuple):
    record: Any  # what `train` returned
    temperature: float | None  # if one was fitted
    has_tuned_threshold: bool  # on the validation rows
    is_frozen_probe: bool  # since training did clearly worse
    is_as_trained: bool  # whether the model still predicts as `train` left it
    learnt: HeadInputs | None  # if the head was solved again, from what
    trained_share: float = 1.0  # of the way from the starting weights, where that scored worse


class FineTuning(Choices[Model]):
    """Starts the head, trains, and then makes the most of the head."""

    @functools.cached_property
    def _reader(self) -> head_inputs.Reader:
        return head_inputs.Reader(self.model)

    def run(
        self,
        epochs: float,
        train: Train,
        cached_targets: distillation.TeacherTargets | None = None,
        validation: Validation | None = None,
    ) -> Outcome:
        """`cached_targets` stands in for the teacher, where its predictions are cached."""
        model, known_labels = self.model, replay.learnt_labels(self.model)
        # What is decided by the head as it is now.
        solves_again, calibrates = self.solves_again, self.calibrates
        record = feed = probe = learnt = temperature = None
        trained_share = 1.0
        if self.train_examples or self.unlabelled:
            feed, augmented = self._feeds(epochs, cached_targets)
            softness = softening.temperature_for(feed) if self.softens else 1.0
            objective = self._objective(softness)
            had_off_topic, model.off_topic = bool(model.off_topic), None
            start = self._starting_point(validation)  # before a probe makes a new head seem trained
            probe = self._start_head(feed, softness)
            record = train(augmented, objective, feed.steps_in(epochs))
            trained_share = start.go_back_while_worse() if start else 1.0
        if solves_again:
            learnt = self._solve_again(self._training_inputs(feed))
        is_frozen_probe = bool(probe and probe.take_over_if_better())
        if is_frozen_probe and solves_again:
            learnt = self._solve_again(self._training_inputs(feed))
        replay.note_learnt(model, self._all_rows, known_labels)

        if calibrates and (rows := self._checking_rows):
            temperature = temperature_scaling.fit(model, rows, self.eval_batch_size)
        if self.tunes_thresholds and self.set_aside:
            thresholds.tune(model, self.set_aside, self.eval_batch_size)
        if feed:
            self._fit_off_topic(feed, learnt, had_off_topic)
        has_tuned = self._tune_threshold()
        has_changed = solves_again or is_frozen_probe or temperature or has_tuned or self.set_aside
        is_as_trained = not has_changed and trained_share == 1
        outcome = Outcome(
            record, temperature, has_tuned, is_frozen_probe, is_as_trained, learnt, trained_share
        )
        return self.learn_too(self.set_aside, outcome) if self.set_aside else outcome

    def learn_too(self, rows: arrays.ExampleColumns, outcome: Outcome) -> Outcome:
        """A head that is solved again learns held-out rows too, once they have had their say."""
        if outcome.learnt is None:
            return outcome
        learnt = self._solve_again(HeadInputs.joined(outcome.learnt, self._reader.of_rows(rows)))
        temperature_scaling.fold(self.model, outcome.temperature or 1.0)
        return outcome._replace(learnt=learnt)

    def _starting_point(self, validation: Validation | None) -> StartingPoint | None:
        """Gives what the training has to match, if the model can do its task already."""
        model, rows = self.model, self.validation
        goes_on = self._finishes and model.needs_labels and self.continues_trained_head
        if not (rows and model.recipe and (self.is_for_search or goes_on)):
            return None
        # Eval rows seldom show what corrections gain, so noise must not undo those.
        margin = 0.0 if self.is_for_search else held_out.clear_gap(rows)
        return StartingPoint(model, validation or self._validation_on(rows), margin)

    def _validation_on(self, rows: arrays.ExampleColumns) -> Validation:
        metric = self.model.evaluator.metrics_for(rows)[0]
        return Validation(
            metric, lambda _: self.model.inference.evaluate(*rows, self.eval_batch_size)[0]
        )

    def _feeds(
        self, epochs: float, cached_targets: distillation.TeacherTargets | None
    ) -> tuple[feeds.Feed, feeds.Feed]:
        """Returns that of the given rows, and that of the steps, which may have more."""
        model, rows = self.model, self._split[0]
        if self.mines_negatives:
            rows = mining.with_negatives(model, rows)
        if self.teacher:
            targets = cached_targets or distillation.teacher_targets(
                model.teacher_from(self.teacher), model
            )
            sets = [rows] if self.mines_negatives else self._sets
            if rounds := self.augmented_rounds(epochs):
                return distillation.augmented_feeds(model, sets, targets, self.order, rounds)
            feed = distillation.feed(model, sets, targets, self.order)
        elif isinstance(self.train_examples, Stream):
            feed = self._stream_feed
        else:
            replayed = self.replays and replay.feed(model, rows, self.order)
            feed = replayed or model.feed(*rows, self.order)
        return feed, feed

    def _objective(self, softness: float) -> Objective:
        if self.learns_vectors:
            return vector_teaching.objective(self.model)
        if softness > 1:
            return softening.objective(self.model, self.class_weights, softness)
        return self.model.objective(self.class_weights)

    def _start_head(self, feed: feeds.Feed, softness: float) -> FrozenProbe | None:
        """Gives the probe that the training has to beat, if there are rows to tell by."""
        model, probe = self.model, None
        if not self.solves_head:
            new_labels.start(model, feed, self.class_weights)
            return None
        starts_from_probe = self.starts_from_probe
        inputs = new_head.first_inputs(self._reader, feed)
        is_comparable = (
            starts_from_probe and self._finishes and not long_texts.has_windows(model.settings)
        )
        if is_comparable and self._checking_rows and model.encoder.trainable_weights:
            new_head.solve(model, inputs, self.class_weights)
            probe = FrozenProbe(self._reader, self._checking_rows)
        leaves_room = starts_from_probe and bool(model.encoder.trainable_weights)
        if softness > 1:  # the penalty would hold the head far below its teacher's logits
            inputs = inputs._replace(targets=softening.softened(inputs.targets, softness).numpy())
        new_head.solve(model, inputs, self.class_weights, leaves_room)
        temperature_scaling.fold(model, 1 / softness)
        model.label_history = model.label_history._replace(added=())
        return probe

    def _training_inputs(self, feed: feeds.Feed | None) -> HeadInputs:
        """Reads the head's inputs. Only the feed has a teacher's targets, or a dataset's rows."""
        if feed and (self.teacher or isinstance(self.train_examples, Stream)):
            return self._reader.collect(feed, new_head.MOST_ROWS)
        return self._reader.of_rows(self._split[0])

    def _solve_again(self, inputs: HeadInputs) -> HeadInputs:
        if self.solves_few_shot:
            few_shot.solve_head(self._reader, inputs, self.class_weights)
        else:
            # A student's labels mean what its teacher says, and not what their names do.
            named = inputs if self.teacher else new_head.with_names(self._reader, inputs)
            new_head.solve(self.model, named, self.class_weights)
        self.model.label_history = self.model.label_history._replace(added=())
        return inputs

    def _fit_off_topic(self, feed: feeds.Feed, learnt: HeadInputs | None, had_one: bool) -> None:
        model = self.model
        is_plain_keras = model.recipe is None and isinstance(self.train_examples, Stream)
        if not off_topic_fitting.applies_to(model):
            return
        # The texts of an old label that has no real rows here would all seem off topic.
        kept = {*model.label_history.kept}
        counts = model.evaluator.count_labels(self._all_rows.y or []) if kept else {}
        lacks_rows = self.replays or (counts and not self.teacher and kept - {*counts})
        if not (is_plain_keras or lacks_rows):
            model.off_topic = off_topic_fitting.fitted(
                self._reader, learnt or feed, self._checking_rows
            )
        elif had_one:
            log.warning(
                "The model no longer has the off_topic output, since fitting it needs "
                "training rows of every label."
            )

    def _tune_threshold(self) -> bool:
        """Tunes the no-answer threshold of a question-answering model, and says whether it did."""
        model = self.model
        may_abstain = (
            isinstance(model.settings, AnswerSettings) and model.settings.version_2_with_negative
        )
        if not (may_abstain and self.validation and self.tunes_threshold):
            return False
        _, predictions = model.inference.evaluate(*self.validation, self.eval_batch_size)
        return model.tune_threshold(self.validation, predictions)
