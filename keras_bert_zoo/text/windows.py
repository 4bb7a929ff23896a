"""Lays pieces out as the encoder sees them: one text, a pair, or a long text in several windows."""

from typing import NamedTuple

import tensorflow as tf

from keras_bert_zoo.settings import Vocabulary
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.splitter import Pieces

Batch = dict[str, tf.Tensor]
ENCODER_INPUTS = ("input_ids", "segment_ids", "lengths")


class Runs(NamedTuple):
    """For each row, `counts[i]` consecutive pieces from the index `begins[i]` on."""

    pieces: Pieces
    begins: tf.Tensor
    counts: tf.Tensor

    @classmethod
    def whole(cls, pieces: Pieces) -> "Runs":
        return cls(pieces, pieces.splits[:-1], ragged.counts_of(pieces.splits))

    def at_most(self, counts: tf.Tensor | int) -> "Runs":
        return self._replace(counts=tf.minimum(self.counts, counts))

    def select(self, rows: tf.Tensor) -> "Runs":
        return Runs(self.pieces, tf.gather(self.begins, rows), tf.gather(self.counts, rows))


def special_count(vocabulary: Vocabulary, pair: bool) -> int:
    """`[CLS] A [SEP] B [SEP]`; RoBERTa doubles the separator between the two."""
    return 3 + vocabulary.is_byte_bpe if pair else 2


def join(vocabulary: Vocabulary, first: Runs, second: Runs | None = None) -> Batch:
    """The padded rows, with `starts` and `ends`, and `piece`: the index into the last runs' pieces.

    A special token and padding have offsets of 0. `piece` is -1 outside the last runs.
    """
    lengths = first.counts + special_count(vocabulary, second is not None)
    placed = [(first, tf.ones_like(lengths))]
    if second is not None:
        placed.append((second, lengths - 1))
        lengths += second.counts
    positions = tf.range(tf.maximum(tf.reduce_max(lengths), 1))
    real = positions < lengths[:, None]

    cls, sep, pad = (
        vocabulary.ids[token]
        for token in (vocabulary.cls_token, vocabulary.sep_token, vocabulary.pad_token)
    )
    input_ids = tf.where(real, tf.where(positions == 0, cls, sep), pad)
    starts = ends = tf.zeros_like(input_ids)
    for runs, first_position in placed:
        places = positions - first_position[:, None]
        inside = (places >= 0) & (places < runs.counts[:, None])
        piece = tf.where(inside, runs.begins[:, None] + places, -1)
        input_ids = tf.where(inside, ragged.take(runs.pieces.ids, piece), input_ids)
        starts += ragged.take(runs.pieces.starts, piece)
        ends += ragged.take(runs.pieces.ends, piece)

    in_second = real & (positions >= first.counts[:, None] + 2) & (not vocabulary.is_byte_bpe)
    return {
        "input_ids": input_ids,
        "segment_ids": tf.cast(in_second, tf.int32),
        "lengths": lengths,
        "starts": starts,
        "ends": ends,
        "piece": piece,
    }


def fit(vocabulary: Vocabulary, max_length: int, first: Runs, second: Runs | None = None) -> Batch:
    """`join`, after cutting each row to the length. `truncated` says which rows were cut."""
    room = max_length - special_count(vocabulary, second is not None)
    if second is None:
        return join(vocabulary, first.at_most(room)) | {"truncated": first.counts > room}
    # The same as taking pieces one at a time from the longer side, and from B on a tie.
    kept = first.at_most(tf.maximum((room + 1) // 2, room - second.counts))
    batch = join(vocabulary, kept, second.at_most(room - kept.counts))
    return batch | {"truncated": first.counts + second.counts > room}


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


def slide(runs: Runs, sizes: tf.Tensor, stride: int, max_windows: int | None) -> Slides:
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
