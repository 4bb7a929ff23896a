"""The byte-level BPE of RoBERTa and ModernBERT, with the ids and offsets of Hugging Face's.

TF-Serving has no such op, but it has SentencePiece. That merges in the same order when each byte is
spelled as its stand-in character and each merge scores minus its rank.
"""

import tensorflow as tf

from keras_bert_zoo.errors import require
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.text import characters, ragged, sentencepiece_op
from keras_bert_zoo.text.pieces import Pieces
from keras_bert_zoo.text.splitter import Splitter

_CONTRACTIONS = ("s", "t", "m", "d", "re", "ve", "ll")
_BLANK = ord(" ")


def _stand_ins() -> list[str]:
    """Returns the character for each byte: itself if visible, else one from Ā on."""
    spare = iter(range(0x100, 0x200))
    visible = [chr(byte).isprintable() and byte != _BLANK for byte in range(256)]
    return [chr(byte if visible[byte] else next(spare)) for byte in range(256)]


STAND_INS = _stand_ins()


class ByteBpe(Splitter):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        merged = [merge.replace(" ", "") for merge in vocabulary.merges or ()]
        pieces = list(dict.fromkeys([*merged, *STAND_INS]))
        for piece in merged:
            require(piece in vocabulary.ids, f'the merge "{piece}" is not in the vocabulary.')
        self._merger = sentencepiece_op.tokenizer("BPE", ((p, -n) for n, p in enumerate(pieces)))
        self.resources.append(self._merger)

        unknown, blank = vocabulary.ids[vocabulary.unk_token], STAND_INS[_BLANK]
        self._ids = tf.constant([unknown, *(vocabulary.ids.get(p, unknown) for p in pieces)])
        # For each piece: its bytes, and how many blanks it begins and ends with.
        sizes = [
            (len(p), len(p) - len(p.lstrip(blank)), len(p) - len(p.rstrip(blank))) for p in pieces
        ]
        self._sizes = tf.constant([(1, 0, 0), *sizes])
        self._stand_ins = tf.constant([ord(character) for character in STAND_INS])
        self._kinds = tf.constant(characters.byte_bpe_kinds())

    def readable_tokens(self) -> list[str]:
        byte_of = {character: byte for byte, character in enumerate(STAND_INS)}
        return [
            bytes(byte_of[character] for character in token).decode(errors="replace")
            if all(character in byte_of for character in token)
            else token
            for token in self.vocabulary.tokens
        ]

    def _split_plain(self, points: tf.Tensor, splits: tf.Tensor) -> Pieces:
        texts, text_splits = ragged.encode(points, splits), splits
        if self.vocabulary.add_prefix_space:
            is_bare = (texts != "") & (tf.strings.substr(texts, 0, 1) != " ")
            texts = tf.where(is_bare, " " + texts, texts)
            points, text_splits = ragged.decode(texts)
        opens_word = self._find_words(points, ragged.openings(text_splits, tf.size(points)) > 0)

        byte_splits = ragged.splits_of(ragged.byte_counts(points))
        all_bytes = tf.io.decode_raw(tf.strings.reduce_join(texts), tf.uint8)
        spelled = tf.gather(self._stand_ins, tf.cast(all_bytes, tf.int32))
        word_splits = tf.gather(byte_splits, ragged.splits_at(opens_word))
        merged = self._merger.tokenize(ragged.encode(spelled, word_splits)).values

        lengths, leading, trailing = tf.unstack(tf.gather(self._sizes, merged), 3, axis=1)
        bounds = ragged.splits_of(lengths)  # the pieces tile the bytes
        first, last = bounds[:-1], bounds[1:] - 1
        by_text = ragged.search(first, tf.gather(byte_splits, text_splits))
        point_of_byte = ragged.rows_of(byte_splits)
        starts, ends = tf.gather(point_of_byte, first), tf.gather(point_of_byte, last) + 1
        if self.vocabulary.trims_offsets:  # so a piece that is all blanks covers nothing
            starts += leading
            ends = tf.maximum(ends - trailing, starts)
        if self.vocabulary.add_prefix_space:
            text = ragged.rows_of(by_text)
            added, begins = tf.gather((text_splits - splits)[1:], text), tf.gather(splits, text)
            least = 0 if self.vocabulary.trims_offsets else 1
            starts = tf.maximum(starts - added, begins)
            ends = tf.maximum(ends - added, begins + least)
        opens = tf.gather(word_splits, ragged.search(word_splits, first)) == first
        return Pieces(tf.gather(self._ids, merged), starts, ends, opens, by_text)

    def _find_words(self, points: tf.Tensor, opens_text: tf.Tensor) -> tf.Tensor:
        """Finds where GPT-2's pattern begins a match.

        RE2 lacks its look-ahead and newer Unicode.
        """

        def ahead(values: tf.Tensor, fill: object) -> tf.Tensor:
            return ragged.following(tf.where(opens_text, fill, values), fill)

        kinds = tf.cast(tf.gather(self._kinds, points), tf.int32)
        is_space = kinds == characters.SPACE
        after_blank = ragged.previous(points == _BLANK, False)
        opens = (kinds != ragged.previous(kinds, -1)) & ~(after_blank & ~is_space)
        # The last space before a word parts from the others, and joins the word if it is a blank.
        opens |= opens_text | (is_space & ahead(~is_space, False))

        apostrophe = opens & (points == ord("'"))
        next_points = [ahead(points, 0), ahead(ahead(points, 0), 0)]
        for ending in _CONTRACTIONS:
            matches = apostrophe
            for letter, candidates in zip(ending, next_points, strict=False):
                matches &= candidates == ord(letter)
            opens &= ~ragged.previous(matches, False)
            for _ in range(1 + len(ending)):
                matches = ragged.previous(matches, False)
            opens |= matches
        return opens
