"""Distillation: a teacher's predictions become soft targets, for the ordinary objective."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo import progress
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.finetuning import augmentation, few_shot, vector_teaching
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.specs import labels
from keras_bert_zoo.specs.settings import (
    AnswerSettings,
    EmbedderSettings,
    RegressorSettings,
    SentenceSettings,
    SlidingSettings,
    TaggerSettings,
)
from keras_bert_zoo.specs.tasks import as_stored, spec_of
from keras_bert_zoo.training import soft_labels

_ROWS_AT_ONCE = 1024
_SLICE_TOKENS = 4096

# Gives the soft targets for the student's windows of some rows.
TeacherTargets = Callable[[arrays.ExampleColumns], np.ndarray]


def check_task(teacher: Checkpoint, task: str | None) -> None:
    if (task or teacher.task) == "embedding":
        require(
            teacher.task in ("embedding", "regression"),
            f"{teacher.source}: an embedder's teacher must be an embedder or a reranker, and this "
            f"one is {teacher.task or 'an encoder with no head'}.",
        )
        return
    has_head = teacher.task and issubclass(
        spec_of(teacher.task).settings, SentenceSettings | SlidingSettings
    )
    require(
        has_head,
        f"{teacher.source}: a teacher must be trained for classification, regression, token "
        "classification or question answering, and this one is "
        f"{teacher.task or 'an encoder with no head'}.",
    )
    require(
        as_stored(task) in (None, teacher.task),
        f"the teacher is for {teacher.task}, not for {task}.",
    )


def prepare_student(student: TrainableModel, teacher: Checkpoint) -> None:
    """Checks that the two fit, and has the student's outputs mean what the teacher's do."""
    check_task(teacher, student.task_name)
    require(
        not few_shot.is_on(student),
        "few_shot fits its head to the labels, and takes no teacher. Give only one of the two.",
    )
    require(
        not student.label_history.keep_labels,
        "a student has its teacher's labels, so leave out keep_labels.",
    )
    settings, theirs = student.settings, teacher.settings
    if teacher.task == "embedding":
        vector_teaching.prepare_student(student, teacher)
    if student_labels := settings.labels:
        require(
            len(student_labels) == len(theirs["labels"])
            and not labels.lacking(student_labels, theirs["labels"]),
            f"the teacher has the labels {listing(theirs['labels'])}, and the student "
            f"{listing(student_labels)}. They must be the same; `convert --rename_labels` changes "
            "names.",
        )
    if isinstance(settings, RegressorSettings) and settings.score_activation == "identity":
        student.configure(score_activation=theirs.get("score_activation", "identity"))
    if isinstance(settings, AnswerSettings) and theirs.get("version_2_with_negative"):
        student.configure(version_2_with_negative=True)
    if theirs.get("thresholds") and "threshold" not in student.given_settings:
        student.derive_settings(threshold=theirs["threshold"], thresholds=theirs["thresholds"])
    if settings.slides:
        _check_windows(student, teacher, theirs)


def copy_teacher_windowing(student: TrainableModel, teacher: Checkpoint) -> None:
    """A student that saw less of a text could not learn why the teacher predicts as it does."""
    if not isinstance(student.settings, SentenceSettings):
        return
    theirs, explicit = teacher.settings, student.given_settings
    mode = theirs.get("long_text", "cut")
    if "long_text" in explicit and student.settings.long_text != mode:
        return  # the teacher's lengths were chosen for its own way
    length = theirs.get("max_seq_length", teacher.config.max_length)
    reading = {
        "long_text": mode,
        "max_seq_length": min(length, student.encoder.config.max_length),
        "max_windows": theirs.get("max_windows") if mode == "windows" else None,
        "doc_stride": theirs.get("doc_stride") if mode == "windows" else None,
    }
    student.derive_settings(**{name: reading[name] for name in reading if name not in explicit})


def _check_windows(student: TrainableModel, teacher: Checkpoint, theirs: Mapping[str, Any]) -> None:
    vocabulary, other = student.tokenizer.vocabulary, teacher.vocabulary
    deciding = ("tokens", "merges", "lowercase", "strip_accents", "template")
    require(
        all(getattr(vocabulary, name) == getattr(other, name) for name in deciding),
        f"the teacher has another tokenizer, and {student.task_name} is taught token by token. "
        "Choose a student with the same one, or give num_layers to make it from the teacher.",
    )
    most = teacher.config.max_length
    require(student.settings.max_seq_length <= most, f"the teacher takes only {most} tokens.")
    if isinstance(student.settings, TaggerSettings):
        unit = "piece" if theirs.get("tag_unit") == "piece" else "word"
        require(student.settings.tag_unit in ("auto", unit), f"the teacher tags each {unit}.")
        student.configure(tag_unit=unit)


def teacher_targets(teacher: TrainableModel, student: TrainableModel) -> TeacherTargets:
    """A sentence is read in the teacher's own way, and tokens in the student's windows."""
    reader = student if student.settings.slides else teacher
    windows_of = Traced(reader.windows)
    logits_of = Traced(lambda batch: teacher.sliced_logits(batch, _SLICE_TOKENS))

    def teacher_predicts(rows: arrays.ExampleColumns) -> np.ndarray:
        windows = windows_of(reader.features(rows.x))
        return student.soft_targets(windows, logits_of(windows.batch)).numpy()

    def teacher_ranks(rows: arrays.ExampleColumns) -> np.ndarray:
        pairs = (
            {"text": rows.x["text"], "text_pair": rows.x[n]} for n in ("text_pair", "negative")
        )
        each = [windows_of(teacher.features(x)) for x in pairs]
        logits = tf.concat([logits_of(windows.batch) for windows in each], axis=1)
        return student.soft_targets(each[0], logits).numpy()

    def teacher_embeds(rows: arrays.ExampleColumns) -> np.ndarray:
        return logits_of(windows_of(teacher.features(rows.x)).batch).numpy()

    if isinstance(teacher.settings, EmbedderSettings):
        return teacher_embeds
    return teacher_ranks if isinstance(student.settings, EmbedderSettings) else teacher_predicts


def feed(
    student: TrainableModel,
    sets: Sequence[arrays.ExampleColumns],
    teacher_predicts: TeacherTargets,
    order: feeds.Order,
) -> feeds.Feed:
    """Returns a feed of labelled and unlabelled rows, each of which the teacher predicts once."""
    taught = (element for _, element in _taught(student, sets, teacher_predicts))
    return feeds.from_windows(taught, student.settings.max_seq_length, order)


def augmented_feeds(
    student: TrainableModel,
    sets: Sequence[arrays.ExampleColumns],
    teacher_predicts: TeacherTargets,
    order: feeds.Order,
    rounds: int,
) -> tuple[feeds.Feed, feeds.Feed]:
    """Returns that feed, and one that has new texts where it would repeat the unlabelled set.

    That is the last of `sets`. An epoch has as many steps in both.
    """
    width, given = student.settings.max_seq_length, [*_taught(student, sets, teacher_predicts)]
    plain = feeds.from_windows((element for _, element in given), width, order)
    labelled = [(rows, element) for rows, element in given if rows.y is not None]
    new_sets = augmentation.varied(sets[-1].x["text"], rounds)
    new = _taught(student, new_sets, teacher_predicts, "Asking the teacher about augmented texts")
    every = (element for _, element in itertools.chain(given, labelled * rounds, new))
    same_epochs = order._replace(steps_per_epoch=plain.steps_per_epoch)
    return plain, feeds.from_windows(every, width, same_epochs)


def _taught(
    student: TrainableModel,
    sets: Sequence[arrays.ExampleColumns],
    teacher_predicts: TeacherTargets,
    shown_as: str = "Asking the teacher",
) -> Iterator[tuple[arrays.ExampleColumns, Element]]:
    non_empty = [rows for rows in sets if rows.size]
    require(non_empty, "there is no example to train on.")
    student.adapt(next(non_empty[0].chunks(_ROWS_AT_ONCE)))
    answered = targets_by_chunk(teacher_predicts, non_empty, shown_as)
    return ((rows, _element(student, rows, soft)) for rows, soft in answered)


def targets_by_chunk(
    teacher_predicts: TeacherTargets, sets: Sequence[arrays.ExampleColumns], shown_as: str
) -> Iterator[tuple[arrays.ExampleColumns, np.ndarray]]:
    """Chunk by chunk."""
    total, held, done = sum(rows.size for rows in sets), 0, 0
    with progress.bar(shown_as, total) as bar:
        for chunk in (chunk for rows in sets for chunk in rows.chunks(_ROWS_AT_ONCE)):
            targets = teacher_predicts(chunk)
            held, done = held + targets.size, done + chunk.size
            soft_labels.check_size(total, held / done)
            bar.update(chunk.size)
            yield chunk, targets


def _element(student: TrainableModel, rows: arrays.ExampleColumns, soft: np.ndarray) -> Element:
    """Makes an element whose target is the mean of the teacher's prediction and any label."""
    element = student.element(rows)
    if rows.y is not None:
        right = soft_labels.dense(element.targets, soft.shape[-1])
        are_indices = element.targets.dtype.is_integer
        is_known = right.any(axis=-1, keepdims=True) if are_indices else True
        soft = np.where(is_known, (right + soft) / 2, soft)
    return element._replace(targets=tf.constant(soft))
