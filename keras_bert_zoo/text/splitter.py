"""What WordPiece and byte BPE share: the result's form, and tokens that are never split."""

import abc
import re
from typing import NamedTuple

import tensorflow as tf
from tensorflow_text.python.ops.regex_split_ops import gen_regex_split_ops

from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.specs.vocabulary import Vocabulary, WholeToken
from keras_bert_zoo.text import ragged

_SPACES = r"[\t-\r\x{85}\pZ]*"


class Pieces(NamedTuple):
    """The pieces of several texts, end to end. Offsets count code points within each text."""

    ids: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor
    opens_word: tf.Tensor
    splits: tf.Tensor  # [texts + 1]


def _pattern(token: WholeToken) -> str:
    before = _SPACES if token.takes_space_before else ""
    after = _SPACES if token.takes_space_after else ""
    return before + re.escape(token.text) + after


class Splitter(abc.ABC):
    """Turns a batch of strings into `Pieces`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.traced = Traced(self._split)  # once for all the graphs that use it: it takes a second
        self.resources: list[object] = []  # what a SavedModel has to track
        whole = sorted(vocabulary.whole_tokens, key=lambda token: -len(token.text))
        self._whole_pattern = "|".join(map(_pattern, whole)) or r"[^\x00-\x{10FFFF}]"
        self._whole_texts = tf.constant([token.text for token in whole], tf.string)
        self._whole_ids = tf.constant([vocabulary.ids[token.text] for token in whole], tf.int32)

    @abc.abstractmethod
    def _split_plain(self, points: tf.Tensor, text_splits: tf.Tensor) -> Pieces:
        """Splits the code points of texts, with no regard for whole tokens."""

    @abc.abstractmethod
    def readable_tokens(self) -> list[str]:
        """Each token as the text that it stands for."""

    def __call__(self, texts: tf.Tensor) -> Pieces:
        return self._split(texts) if tf.executing_eagerly() else self.traced(texts)

    def _split(self, texts: tf.Tensor) -> Pieces:
        points, text_bounds = ragged.decode(texts)
        segments, text_splits = self._segments(texts)
        text = ragged.rows_of(text_splits)
        passed = ragged.splits_of(ragged.length(segments))[:-1]
        segment_starts = passed - tf.gather(passed, tf.gather(text_splits, text))
        begins = tf.gather(text_bounds, text) + segment_starts

        # Whole tokens are split too, and their pieces passed over: cutting them out costs more.
        plain = self._split_plain(points, tf.concat([begins, text_bounds[-1:]], axis=0))
        is_whole = tf.strings.regex_full_match(segments, self._whole_pattern)
        whole = self._look_up_whole(tf.boolean_mask(segments, is_whole))
        among_whole = tf.cumsum(tf.cast(is_whole, tf.int32), exclusive=True)
        firsts = tf.where(is_whole, plain.splits[-1] + among_whole, plain.splits[:-1])

        counts = tf.where(is_whole, 1, ragged.counts_of(plain.splits))
        splits, chosen = ragged.splits_of(counts), ragged.ranges(firsts, counts)
        ids, starts, ends, opens_word = (
            tf.gather(tf.concat([plain[field], whole[field]], axis=0), chosen) for field in range(4)
        )
        shift = tf.gather(segment_starts, ragged.rows_of(splits))
        return Pieces(ids, starts + shift, ends + shift, opens_word, tf.gather(splits, text_splits))

    def _segments(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The whole tokens and what lies between them, and their splits by text.

        A text's last segment only marks where its rest begins. So the many texts that hold no whole
        token are not worked on here.
        """
        pattern = self._whole_pattern
        has_one = tf.strings.regex_full_match(texts, rf"\C*(?:{pattern})\C*")
        marked = ragged.valid_utf8(tf.where(has_one, texts, "")) + "\x01"
        without_nul = tf.strings.regex_replace(marked, r"\x00", "\x01")  # the op would stop at one
        # The op's wrapper would add a hundred ops, to check its results.
        found = gen_regex_split_ops.regex_split_with_offsets(without_nul, *[f"({pattern})"] * 2)
        return found.tokens, tf.cast(found.row_splits, tf.int32)

    def _look_up_whole(self, segments: tf.Tensor) -> Pieces:
        """One piece for each segment. Its offsets leave out the spaces that the token took."""
        unindented = tf.strings.regex_replace(segments, f"^{_SPACES}", "")
        bare = tf.strings.regex_replace(unindented, f"{_SPACES}$", "")
        ids = tf.reduce_sum(tf.where(bare[:, None] == self._whole_texts, self._whole_ids, 0), 1)
        starts = ragged.length(segments) - ragged.length(unindented)
        ends = starts + ragged.length(bare)
        return Pieces(ids, starts, ends, tf.ones_like(ids, tf.bool), tf.range(tf.size(ids) + 1))
