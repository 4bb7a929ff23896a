"""XLM-RoBERTa's unigram tokenizer, with the ids and offsets of Hugging Face's."""

import tensorflow as tf

from keras_bert_zoo.specs.vocabulary import WORD_MARK, Vocabulary
from keras_bert_zoo.text import characters, ragged, sentencepiece_op
from keras_bert_zoo.text.pieces import Pieces
from keras_bert_zoo.text.splitter import Splitter

_MARK = ord(WORD_MARK)
# The op adds scores in float32. Multiples of this add up exactly, so ties break as in float64.
_GRAIN = 2.0**-14


class Unigram(Splitter):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        scores = dict(zip(vocabulary.tokens, vocabulary.scores, strict=False))
        scores.pop("", None)
        rounded = ((piece, round(score / _GRAIN) * _GRAIN) for piece, score in scores.items())
        self._matcher = sentencepiece_op.tokenizer("UNIGRAM", rounded)
        self.resources.append(self._matcher)
        unknown = vocabulary.tokens.index(vocabulary.unk_token)  # CamemBERT lists it twice
        self._ids = tf.constant([unknown, *map(vocabulary.ids.get, scores)])
        self._kinds = tf.constant(characters.wordpiece_kinds())

    def readable_tokens(self) -> list[str]:
        return [token.replace(WORD_MARK, " ") for token in self.vocabulary.tokens]

    def _split_plain(self, points: tf.Tensor, splits: tf.Tensor) -> Pieces:
        kinds = tf.gather(self._kinds, points)
        is_space = kinds == characters.SPACE
        opens = ragged.previous(is_space, True) | (ragged.openings(splits, tf.size(points)) > 0)
        kept = ragged.indices_of(~is_space)
        spelled = tf.maximum(tf.gather(points, kept), 1)  # the op would stop at a NUL
        word_splits = ragged.splits_at(tf.gather(opens, kept) | (spelled == _MARK))
        words = ragged.encode(spelled, word_splits)
        is_marked = tf.gather(spelled, word_splits[:-1]) == _MARK
        if self.vocabulary.add_prefix_space:
            words = tf.where(is_marked, words, WORD_MARK + words)

        # Most words come many times, and the op's work on each is most of the time.
        distinct, numbers = tf.unique(words)
        ids, ends, by_word = self._match(distinct)
        counts = tf.gather(ragged.counts_of(by_word), numbers)
        chosen = ragged.ranges(tf.gather(by_word, numbers), counts)
        word = ragged.rows_of(ragged.splits_of(counts))
        opens_word = word != ragged.previous(word, -1)

        # A mark that was added covers nothing, and on its own it stands for the next character.
        ends = tf.gather(word_splits[1:], word) - tf.gather(ends, chosen)
        starts = ragged.previous(ends, 0)
        first, last = tf.gather(kept, starts), tf.gather(kept, tf.maximum(ends - 1, starts))
        # As in BERT, punctuation parts words: a tagger must tell "Paris" from "Paris,".
        at_start, at_end = (tf.gather(kinds, at) == characters.PUNCTUATION for at in (first, last))
        is_parted = (at_start | ragged.previous(at_end, False)) & (
            first != ragged.previous(first, -1)
        )
        ids = tf.gather(self._ids, tf.gather(ids, chosen))
        return Pieces(ids, first, last + 1, opens_word | is_parted, ragged.search(first, splits))

    def _match(self, words: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The op's pieces, how many characters of its word follow each, and their splits."""
        pieces, _, byte_ends = self._matcher.tokenize_with_offsets(words)
        by_word = tf.cast(pieces.row_splits, tf.int32)
        word = ragged.rows_of(by_word)
        points, word_splits = ragged.decode(words)
        byte_splits = ragged.splits_of(ragged.byte_counts(points))
        word_bytes = tf.gather(byte_splits, tf.gather(word_splits, word))
        ends = ragged.search(byte_splits, word_bytes + tf.cast(byte_ends.values, tf.int32))
        return pieces.values, tf.gather(word_splits[1:], word) - ends, by_word
