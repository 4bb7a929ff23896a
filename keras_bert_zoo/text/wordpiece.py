"""BERT's tokenizer, with the ids and offsets of Hugging Face's.

tensorflow-text's own BERT tokenizers normalize differently, so only their last step is used.
"""

import tensorflow as tf
import tensorflow_text as tf_text

from keras_bert_zoo.backend import private
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.text import characters, ragged
from keras_bert_zoo.text.pieces import Pieces
from keras_bert_zoo.text.splitter import Splitter

_CONTINUES = "##"
_IN_NO_VOCABULARY = "\x01"  # normalization drops control characters


class WordPiece(Splitter):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self._kinds = tf.constant(characters.wordpiece_kinds())

        # The matcher refuses blank and repeated tokens. Of a repeated one, the last id counts.
        added = {t.text for t in vocabulary.whole_tokens if not t.is_piece} - {vocabulary.unk_token}
        tokens = [
            token
            if vocabulary.ids[token] == index
            and token.removeprefix(_CONTINUES)
            and token not in added
            else f"\x02{index}"
            for index, token in enumerate(vocabulary.tokens)
        ]
        max_bytes = 4 * vocabulary.max_word_length
        model = private.fast_wordpiece_builder()(
            tokens, max_bytes, _CONTINUES, vocabulary.unk_token, True, False
        )
        # As a tensor, the model is stored once however many signatures use it.
        self._matcher = tf_text.FastWordpieceTokenizer(
            model_buffer=tf.io.decode_raw(model, tf.uint8), token_out_type=tf.int32
        )
        self._piece_lengths = tf.constant([len(t.removeprefix(_CONTINUES)) for t in tokens])

    def readable_tokens(self) -> list[str]:
        return list(self.vocabulary.tokens)

    def _split_plain(self, points: tf.Tensor, splits: tf.Tensor) -> Pieces:
        # Work on every character is most of the time, so what can wait is done on the pieces.
        opens_text = ragged.openings(splits, tf.size(points)) > 0
        kinds = tf.cast(tf.gather(self._kinds, points), tf.int32)
        is_letter = kinds == characters.LETTER
        opens_word = opens_text | ~(is_letter & ragged.previous(is_letter, False))
        kept = ragged.indices_of(kinds != characters.SPACE)
        points, opens_word = tf.gather(points, kept), tf.gather(opens_word, kept)

        ids, lengths = self._match(points, ragged.splits_at(opens_word))
        bounds = ragged.splits_of(lengths)  # the pieces tile the kept characters
        first, last = tf.gather(kept, bounds[:-1]), tf.gather(kept, bounds[1:] - 1)
        opens_word = tf.gather(opens_word, bounds[:-1])
        return Pieces(ids, first, last + 1, opens_word, ragged.search(first, splits))

    def _match(self, points: tf.Tensor, word_splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The ids of the words' pieces, and how many characters each covers."""
        word_lengths = ragged.counts_of(word_splits)
        # The matcher's own limit counts bytes, where BERT's counts characters.
        too_long = word_lengths > self.vocabulary.max_word_length
        words = tf.where(too_long, _IN_NO_VOCABULARY, ragged.encode(points, word_splits))
        by_word = self._matcher.tokenize(words)
        ids, word = by_word.values, ragged.rows_of(tf.cast(by_word.row_splits, tf.int32))
        unknown = ids == self.vocabulary.ids[self.vocabulary.unk_token]
        return ids, tf.where(
            unknown, tf.gather(word_lengths, word), tf.gather(self._piece_lengths, ids)
        )
