"""`long_text`: how a classifier or a regression reads a text that is longer than a window.

Under `windows` a batch is [examples, windows, width], and the windows' logits are pooled into the
example's before any loss or score, since the evidence may be in one of them alone.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from keras_bert_zoo.backend import as_tensors
from keras_bert_zoo.inference.predictions import Features
from keras_bert_zoo.inference.task_model import TaskModel
from keras_bert_zoo.specs.settings import DOCUMENT_WINDOWS, SentenceSettings, Settings
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.batch import Batch, is_given
from keras_bert_zoo.text.tokenizer import Tokenizer
from keras_bert_zoo.text.windows import Runs, Windows, fit, in_slots, join, slide

_END_CHARACTERS = 2**19  # the most that are read at each end, under head_tail


def has_windows(settings: Settings) -> bool:
    return settings.long_text == "windows"


def most_windows(settings: Settings) -> int:
    return (settings.max_windows or DOCUMENT_WINDOWS) if has_windows(settings) else 1


def readable(tokenizer: Tokenizer, settings: Settings, texts: Sequence[str]) -> tf.Tensor:
    """Enough of each text to give the same windows as all of it."""
    if settings.long_text != "head_tail":
        return tokenizer.starts(texts, settings.max_seq_length * most_windows(settings))
    size = _END_CHARACTERS
    return as_tensors.strings(t if len(t) <= 2 * size else t[:size] + t[-size:] for t in texts)


def windows(tokenizer: Tokenizer, settings: Settings, features: Features) -> Windows:
    texts, vocabulary = tokenizer.runs(features), tokenizer.vocabulary
    if has_windows(settings):
        return _slid(vocabulary, settings.narrowed(SentenceSettings), *texts)
    keeps_ends = settings.long_text == "head_tail"
    return fit(vocabulary, settings.max_seq_length, *texts, keeps_ends=keeps_ends)


def _slid(
    vocabulary: Vocabulary, settings: SentenceSettings, first: Runs, second: Runs | None
) -> Windows:
    """Slides a window over the longer text. The other text of a pair gets at most half of each."""
    room = settings.max_seq_length - vocabulary.template.special_count(pair=second is not None)
    most, held, long = most_windows(settings), tf.zeros_like(first.counts), first
    if second is not None:
        first_slides = first.counts > second.counts
        first_slides &= second.counts < room * most  # past that, `readable` may have cut either
        long = _either(first_slides, first, second)
        held = tf.minimum(tf.where(first_slides, second.counts, first.counts), room // 2)
    sizes = room - held
    strides = tf.minimum(settings.doc_stride or sizes - sizes // 4, sizes)
    read = long.at_most(sizes + (most - 1) * strides, vocabulary.cuts_start)
    slides = slide(read, sizes, strides, None)
    texts, counts = [slides.runs], first.counts
    if second is not None:
        short = _either(first_slides, second, first).at_most(held, vocabulary.cuts_start)
        short, is_first = short.select(slides.example), tf.gather(first_slides, slides.example)
        texts = [
            _either(is_first, slides.runs, short)._replace(pieces=first.pieces),
            _either(is_first, short, slides.runs)._replace(pieces=second.pieces),
        ]
        counts += second.counts
    truncated = tf.gather(read.counts + held < counts, slides.example)
    slots = tf.maximum(tf.reduce_max(ragged.counts_of(slides.splits)), 1)
    return in_slots(join(vocabulary, truncated, *texts), slides.splits, slots)


def _either(condition: tf.Tensor, one: Runs, other: Runs) -> Runs:
    """Row by row. Only the indices are chosen."""
    begins = tf.where(condition, one.begins, other.begins)
    return Runs(one.pieces, begins, tf.where(condition, one.counts, other.counts))


def pooled(
    task: TaskModel, logits_of: Callable[[Batch], tf.Tensor], batch: Batch, real: Any = ()
) -> tf.Tensor:
    """One row of logits for each example. `real` is the windows that have tokens, if at hand."""
    if not has_windows(task.settings) or batch.lengths.shape.rank == 1:
        return logits_of(batch)
    count = tf.shape(batch.lengths)[0]
    owners = tf.reshape(tf.where(batch.lengths > 0, tf.range(count)[:, None], -1), [-1])
    flat = batch.flat()
    if not is_given(batch.capacity):  # else the shapes must stay as they are
        places = ragged.indices_of(owners >= 0)
        owners = tf.gather(owners, places)
        flat = real or tf.nest.map_structure(lambda values: tf.gather(values, places), flat)
    logits = logits_of(flat)
    if task.item_loss().link.averages_windows:
        return tf.math.unsorted_segment_mean(logits, owners, count)
    # A soft maximum, so that every window learns while none stands out.
    is_real = batch.real_rows()[:, None] > 0
    best = tf.math.unsorted_segment_max(tf.stop_gradient(logits), owners, count)
    below = tf.minimum(logits - tf.gather(best, tf.maximum(owners, 0)), 0.0)
    totals = tf.math.unsorted_segment_sum(tf.exp(below), owners, count)
    return tf.where(is_real, best + tf.math.log(tf.maximum(totals, 1.0)), 0.0)
