"""Lays pieces out as the encoder sees them: one text, a pair, or a long text in several windows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from keras_bert_zoo.specs.vocabulary import FIRST, SECOND, Vocabulary
from keras_bert_zoo.text import ragged, truncation
from keras_bert_zoo.text.batch import ABSENT, Batch, is_given
from keras_bert_zoo.text.pieces import Pieces


class Runs(NamedTuple):
    """For each row, `counts[i]` consecutive pieces from the index `begins[i]` on."""

    pieces: Pieces
    begins: tf.Tensor
    counts: tf.Tensor

    @classmethod
    def whole(cls, pieces: Pieces) -> "Runs":
        return cls(pieces, pieces.splits[:-1], ragged.counts_of(pieces.splits))

    def at_most(self, counts: tf.Tensor | int, cuts_start: bool = False) -> "Runs":
        counts = tf.minimum(self.counts, counts)
        begins = self.begins + self.counts - counts if cuts_start else self.begins
        return Runs(self.pieces, begins, counts)

    def ends_only(self, counts: tf.Tensor) -> "Runs":
        """Keeps `counts` tokens: a quarter at the start, the rest at the end (Sun et al. 2019)."""
        counts = tf.minimum(self.counts, counts)
        head, splits = counts // 4, ragged.splits_of(counts)
        begins = ragged.interleave(self.begins, self.begins + self.counts - (counts - head))
        chosen = ragged.ranges(begins, ragged.interleave(head, counts - head))
        ids, starts, ends, opens_word = (tf.gather(values, chosen) for values in self.pieces[:-1])
        return Runs.whole(Pieces(ids, starts, ends, opens_word, splits))

    def select(self, rows: tf.Tensor) -> "Runs":
        return Runs(self.pieces, tf.gather(self.begins, rows), tf.gather(self.counts, rows))


class Windows(NamedTuple):
    """A batch, and what decoding needs beside it. A special token and padding have offsets of 0."""

    batch: Batch
    starts: tf.Tensor  # as `input_ids`, in characters
    ends: tf.Tensor
    piece: tf.Tensor  # the index into the last text's pieces, or -1 outside that text
    truncated: tf.Tensor  # [examples]
    slides: "Slides" = ABSENT  # if an example can have several windows
    task_data: Any = ABSENT  # what one task alone needs

    def by_window(self, values: tf.Tensor) -> tf.Tensor:
        """Repeats each example's value for each of its windows."""
        return tf.gather(values, self.slides.example) if is_given(self.slides) else values


def join(vocabulary: Vocabulary, truncated: tf.Tensor, *texts: Runs) -> Windows:
    """One text or a pair in each row, within the vocabulary's template."""
    parts = vocabulary.template[len(texts) - 1]
    runs = dict(zip((FIRST, SECOND), texts, strict=False))
    lengths = tf.add_n([run.counts for run in texts]) + (len(parts) - len(texts))
    positions = tf.range(tf.maximum(tf.reduce_max(lengths), 1))
    real = positions < lengths[:, None]

    closing = parts[-1][0]  # which most of the special tokens are
    ids = tf.where(real, vocabulary.ids[closing], vocabulary.ids[vocabulary.pad_token])
    starts = ends = segments = tf.zeros_like(ids)
    begin, earlier_segment = 0, 0  # of each part: a number, or [rows, 1]
    for token, segment in parts:
        if segment != earlier_segment:
            segments = tf.where(real & (positions >= begin), segment, segments)
            earlier_segment = segment
        if run := runs.get(token):
            places = positions - begin
            inside = (places >= 0) & (places < run.counts[:, None])
            piece = tf.where(inside, run.begins[:, None] + places, -1)
            ids = tf.where(inside, ragged.take(run.pieces.ids, piece), ids)
            starts += ragged.take(run.pieces.starts, piece)
            ends += ragged.take(run.pieces.ends, piece)
        elif token != closing:
            ids = tf.where(positions == begin, vocabulary.ids[token], ids)
        begin += run.counts[:, None] if run else 1
    return Windows(Batch(ids, segments, lengths), starts, ends, piece, truncated)


def fit(
    vocabulary: Vocabulary,
    max_length: int,
    first: Runs,
    second: Runs | None = None,
    keeps_ends: bool = False,
) -> Windows:
    """`join`, after cutting each row to the length."""

    def cut(runs: Runs, counts: Any) -> Runs:
        return runs.ends_only(counts) if keeps_ends else runs.at_most(counts, vocabulary.cuts_start)

    room = max_length - vocabulary.template.special_count(pair=second is not None)
    if second is None:
        return join(vocabulary, first.counts > room, cut(first, room))
    counts = truncation.kept_of_pair(first.counts, second.counts, room, tf.minimum, tf.maximum)
    truncated = first.counts + second.counts > room
    return join(vocabulary, truncated, *map(cut, (first, second), counts))


def in_slots(flat: Windows, splits: tf.Tensor, slots: tf.Tensor) -> Windows:
    """Arranges each example's windows as [examples, slots, width].

    A slot that is left has no tokens.

    Its `task_data` is the batch of the real ones alone, of which there may be far fewer.
    """
    example = ragged.rows_of(splits)
    places = tf.stack([example, ragged.places_of(splits, example)], axis=1)

    def placed(values: tf.Tensor) -> tf.Tensor:
        shape = tf.concat([[tf.size(splits) - 1, slots], tf.shape(values)[1:]], axis=0)
        scattered = tf.scatter_nd(places, tf.cast(values, tf.int32), shape)
        return tf.ensure_shape(scattered, [None] * (values.shape.rank + 1))

    slotted = tf.nest.map_structure(placed, flat)
    return slotted._replace(truncated=tf.reduce_any(slotted.truncated > 0, 1), task_data=flat.batch)


def side_by_side(each: Sequence[Windows]) -> Windows:
    """Several texts for each example, as [rows, texts, width]."""
    width = tf.reduce_max([tf.shape(windows.starts)[1] for windows in each])

    def stacked(*values: tf.Tensor) -> tf.Tensor:
        if values[0].shape.rank == 2:
            values = tuple(
                tf.pad(tensor, [[0, 0], [0, width - tf.shape(tensor)[1]]]) for tensor in values
            )
        return tf.stack(values, axis=1)

    fields = (Windows(Batch(*windows.batch[:3]), *windows[1:5]) for windows in each)
    joined = tf.nest.map_structure(stacked, *fields)
    return joined._replace(truncated=tf.reduce_any(joined.truncated, axis=1))


class Slides(NamedTuple):
    """Overlapping windows over each row's pieces."""

    runs: Runs  # one per window
    example: tf.Tensor  # [windows], the row of each
    splits: tf.Tensor  # [rows + 1], each row's windows
    owned: Runs  # the pieces that have more context in this window than in any other
    truncated: tf.Tensor  # [rows]

    def owns(self, piece: tf.Tensor) -> tf.Tensor:
        """Whether each window owns the pieces given for it. piece: [windows, width]."""
        places = piece - self.owned.begins[:, None]
        return (places >= 0) & (places < self.owned.counts[:, None])


def slide(runs: Runs, sizes: tf.Tensor, stride: Any, max_windows: int | None) -> Slides:
    """Windows of `sizes[row]` pieces, `stride` apart. Each row has one, even if it is empty."""
    strides = tf.minimum(sizes, stride)  # a longer step would skip pieces
    needed = 1 + (tf.maximum(runs.counts - sizes, 0) + strides - 1) // strides
    counts = needed if max_windows is None else tf.minimum(needed, max_windows)
    splits = ragged.splits_of(counts)
    example = ragged.rows_of(splits)
    number = ragged.places_of(splits, example)
    size, step, count = (tf.gather(values, example) for values in (sizes, strides, counts))
    row = runs.select(example)

    begins = row.begins + number * step
    ends = tf.minimum(begins + size, row.begins + row.counts)
    margin = (size - step + 1) // 2  # neighbours share their overlap half and half
    owned_begins = tf.where(number == 0, begins, begins + margin)
    owned_ends = tf.where(number == count - 1, ends, begins + step + margin)
    return Slides(
        runs=Runs(runs.pieces, begins, ends - begins),
        example=example,
        splits=splits,
        owned=Runs(runs.pieces, owned_begins, owned_ends - owned_begins),
        truncated=counts < needed,
    )
