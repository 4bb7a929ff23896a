"""Finds the tokens that are never split: special ones, and those added to a vocabulary."""

import re
from collections.abc import Callable, Mapping

import tensorflow as tf

from keras_bert_zoo.backend import private
from keras_bert_zoo.specs.vocabulary import Vocabulary, WholeToken
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.pieces import Pieces

_SPACES = r"[\t-\r\x{85}\pZ]*"
_OF_A_WORD = r"[\pL\pM\p{Nd}\p{Nl}\p{Pc}\x{200c}\x{200d}]"


def _pattern(text: str, token: WholeToken) -> str:
    return _SPACES * token.takes_space_before + re.escape(text) + _SPACES * token.takes_space_after


class WholeTokens:
    """`tokens` are by the text that is looked for."""

    def __init__(self, tokens: Mapping[str, WholeToken], vocabulary: Vocabulary) -> None:
        texts = sorted(tokens, key=len, reverse=True)
        self._pattern = "|".join(_pattern(t, tokens[t]) for t in texts) or r"[^\x00-\x{10FFFF}]"
        self._texts = tf.constant(texts, tf.string)
        self._ids = tf.constant([vocabulary.ids[tokens[text].text] for text in texts], tf.int32)
        alone = [tokens[text].is_single_word for text in texts]
        self._stands_alone = tf.constant(alone) if any(alone) else None
        self._trims = vocabulary.trims_offsets

    def split(
        self,
        texts: tf.Tensor,
        points: tf.Tensor,
        splits: tf.Tensor,
        split_rest: Callable[[tf.Tensor, tf.Tensor], Pieces],
    ) -> Pieces:
        """`points` and `splits` are those of `texts`. Offsets are indices into `points`."""
        segments, by_text = self._segments(texts)
        text = ragged.rows_of(by_text)
        passed = ragged.splits_of(ragged.length(segments))[:-1]
        begins = passed + tf.gather(splits[:-1] - tf.gather(passed, by_text[:-1]), text)
        matched = ragged.indices_of(tf.strings.regex_full_match(segments, self._pattern))
        numbers, starts, ends = self._look_up(tf.gather(segments, matched))
        if self._stands_alone is not None:
            kept = ragged.indices_of(~self._is_within_word(segments, text, matched, numbers))
            matched, numbers, starts, ends = (
                tf.gather(v, kept) for v in (matched, numbers, starts, ends)
            )
            bounds = tf.concat([by_text[:-1], matched, matched + 1], axis=0)
            opening = ragged.indices_of(ragged.openings(bounds, tf.size(begins)) > 0)
            matched, by_text = ragged.search(opening, matched), ragged.search(opening, by_text)
            begins = tf.gather(begins, opening)
        shift, is_whole = tf.gather(begins, matched), ragged.openings(matched, tf.size(begins)) > 0
        whole = (tf.gather(self._ids, numbers), starts + shift, ends + shift, matched >= 0)

        # Whole tokens are split too, and their pieces passed over: cutting them out costs more.
        rest = split_rest(points, tf.concat([begins, splits[-1:]], axis=0))
        among_whole = tf.cumsum(tf.cast(is_whole, tf.int32), exclusive=True)
        firsts = tf.where(is_whole, rest.splits[-1] + among_whole, rest.splits[:-1])
        counts = tf.where(is_whole, 1, ragged.counts_of(rest.splits))
        chosen = ragged.ranges(firsts, counts)
        ids, starts, ends, opens_word = (
            tf.gather(tf.concat([rest[field], whole[field]], axis=0), chosen) for field in range(4)
        )
        return Pieces(ids, starts, ends, opens_word, tf.gather(ragged.splits_of(counts), by_text))

    def _segments(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The whole tokens and what lies between them, and their splits by text.

        A text's last segment only marks where its rest begins. So the many texts that hold no whole
        token are not worked on here.
        """
        has_one = tf.strings.regex_full_match(texts, rf"\C*(?:{self._pattern})\C*")
        marked = ragged.valid_utf8(tf.where(has_one, texts, "")) + "\x01"
        without_nul = tf.strings.regex_replace(marked, r"\x00", "\x01")  # the op would stop at one
        # The op's wrapper would add a hundred ops, to check its results.
        split = private.regex_split_op()(without_nul, *[f"({self._pattern})"] * 2)
        return split.tokens, tf.cast(split.row_splits, tf.int32)

    def _look_up(self, matches: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns which token each match is, and its offsets within the match."""
        unindented = tf.strings.regex_replace(matches, f"^{_SPACES}", "")
        bare = tf.strings.regex_replace(unindented, f"{_SPACES}$", "")
        count, lengths = tf.size(self._texts), ragged.length(matches)
        numbers = tf.unique(tf.concat([self._texts, matches, bare], axis=0)).idx[count:]
        as_it_is, without_spaces = tf.split(numbers, 2)
        numbers = tf.where(as_it_is < count, as_it_is, tf.minimum(without_spaces, count - 1))
        if not self._trims:
            return numbers, tf.zeros_like(lengths), lengths
        starts = lengths - ragged.length(unindented)
        return numbers, starts, starts + ragged.length(bare)

    def _is_within_word(
        self, segments: tf.Tensor, text: tf.Tensor, matched: tf.Tensor, numbers: tf.Tensor
    ) -> tf.Tensor:
        """Whether each match is of a token that must stand alone, and does not."""
        before = tf.where(text == ragged.previous(text, -1), ragged.previous(segments, ""), "")
        tokens, sides = tf.gather(segments, matched), []
        for neighbours, touching, spaced in (
            (tf.gather(before, matched), rf"\C*{_OF_A_WORD}", r"\s\C*"),
            (tf.gather(segments, matched + 1), rf"{_OF_A_WORD}\C*", r"\C*\s"),
        ):
            is_near = tf.strings.regex_full_match(neighbours, touching)
            sides.append(is_near & ~tf.strings.regex_full_match(tokens, spaced))
        return tf.gather(self._stands_alone, numbers) & (sides[0] | sides[1])
