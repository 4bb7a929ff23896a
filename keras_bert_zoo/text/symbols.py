"""Ends a token classifier's words at emoji and other symbols.

To BERT's tokenizer an emoji is a letter, so a name that touches one becomes a single unknown token.
"""

import functools

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend.placement import on_host
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.text import characters, normalizing, ragged
from keras_bert_zoo.text.characters import EMOJI, LETTER, PUNCTUATION, SYMBOL
from keras_bert_zoo.text.normalizing import Normalized
from keras_bert_zoo.text.pieces import Pieces
from keras_bert_zoo.text.splitter import Splitter

_ZERO_WIDTH_JOINER = 0x200D  # a part of an emoji, but also of words in several scripts


class SymbolBreaks:
    """Leaves emoji out of the texts, and puts a space between a word and any other symbol.

    With `keeps_emoji` they are symbols like the others, for a model that tags every word.
    """

    def __init__(self, vocabulary: Vocabulary, keeps_emoji: bool) -> None:
        kinds = characters.symbol_kinds().copy()
        if keeps_emoji:
            kinds[kinds == EMOJI] = SYMBOL
        if vocabulary.is_byte_bpe:  # whose words end at a symbol already
            kinds[kinds == SYMBOL] = PUNCTUATION
        added = np.array([ord(c) for token in vocabulary.whole_tokens for c in token.text], int)
        kinds[added[kinds[added] != LETTER]] = PUNCTUATION  # or an added token would not be found
        self._kinds = tf.constant(kinds)

    def pieces(self, splitter: Splitter, texts: tf.Tensor) -> Pieces:
        """Returns the splitter's pieces, with offsets into the texts as they were given."""
        points, splits = ragged.decode(texts)
        broken = self._broken(points, splits)
        pieces = splitter(ragged.encode(broken.points, broken.splits))
        row = ragged.rows_of(pieces.splits)
        pieces = normalizing.traced_back(pieces.shifted(tf.gather(broken.splits, row)), [broken])
        begins = tf.gather(splits, row)
        # An empty piece at a text's start has been traced to the text before it.
        starts, ends = (tf.maximum(offsets - begins, 0) for offsets in (pieces.starts, pieces.ends))
        return pieces._replace(starts=starts, ends=ends)

    def _broken(self, points: tf.Tensor, splits: tf.Tensor) -> Normalized:
        kinds = tf.cast(tf.gather(self._kinds, points), tf.int32)
        is_emoji = kinds == EMOJI
        is_emoji |= (points == _ZERO_WIDTH_JOINER) & ragged.previous(is_emoji, False)
        kept = ragged.indices_of(~is_emoji)
        kinds, splits = tf.gather(kinds, kept), ragged.search(kept, splits)

        earlier = ragged.previous(kinds, PUNCTUATION)
        follows_emoji = kept > ragged.previous(kept, -1) + 1
        would_join = (kinds != PUNCTUATION) & (earlier != PUNCTUATION)
        would_join &= ragged.openings(splits, tf.size(kept)) == 0
        gets_space = would_join & (follows_emoji | (kinds != earlier))

        bounds = ragged.splits_of(1 + tf.cast(gets_space, tf.int32))
        sources = tf.gather(kept, ragged.rows_of(bounds))
        is_space = sources == ragged.following(sources, -1)
        points = tf.where(is_space, ord(" "), tf.gather(points, sources))
        return Normalized(points, tf.gather(bounds, splits), sources)


@functools.lru_cache(maxsize=4)
@on_host
def breaks_for(vocabulary: Vocabulary, keeps_emoji: bool) -> SymbolBreaks:
    """Returns the one that all of an export's signatures share, so its table is stored once."""
    with tf.init_scope():
        return SymbolBreaks(vocabulary, keeps_emoji)
