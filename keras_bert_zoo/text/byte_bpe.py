"""RoBERTa's byte-level BPE, with the ids and offsets of Hugging Face's.

TF-Serving has no such op, but it has SentencePiece. That merges in the same order when each byte is
spelled as its stand-in character and each merge scores minus its rank.
"""

import tensorflow as tf
import tensorflow_text as tf_text
from sentencepiece import sentencepiece_model_pb2

from keras_bert_zoo.backend.startup import silenced_stderr
from keras_bert_zoo.errors import require
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.text import characters, ragged
from keras_bert_zoo.text.splitter import Pieces, Splitter

_CONTRACTIONS = ("s", "t", "m", "d", "re", "ve", "ll")
_BLANK = ord(" ")


def _stand_ins() -> list[str]:
    """How a vocabulary spells each byte: itself if visible, else one from Ā on."""
    spare = iter(range(0x100, 0x200))
    visible = [chr(byte).isprintable() and byte != _BLANK for byte in range(256)]
    return [chr(byte if visible[byte] else next(spare)) for byte in range(256)]


STAND_INS = _stand_ins()


def _sentencepiece_model(pieces: list[str]) -> bytes:
    """A BPE model that prefers earlier pieces. Its id 0 is the unknown piece, which it demands."""
    model = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    model.trainer_spec.model_type = model.trainer_spec.BPE
    model.normalizer_spec.name = "identity"
    model.normalizer_spec.add_dummy_prefix = False
    model.normalizer_spec.remove_extra_whitespaces = False
    model.pieces.add(piece="\u2047", type=model.SentencePiece.UNKNOWN)
    for rank, piece in enumerate(pieces):
        model.pieces.add(piece=piece, score=-rank)
    return model.SerializeToString()


class ByteBpe(Splitter):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        merged = [merge.replace(" ", "") for merge in vocabulary.merges or ()]
        pieces = list(dict.fromkeys([*merged, *STAND_INS]))
        for piece in merged:
            require(piece in vocabulary.ids, f'the merge "{piece}" is not in the vocabulary.')
        with silenced_stderr():  # it announces that it does not normalize
            self._merger = tf_text.SentencepieceTokenizer(_sentencepiece_model(pieces))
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

    def _split_plain(self, points: tf.Tensor, text_splits: tf.Tensor) -> Pieces:
        texts = ragged.encode(points, text_splits)
        prefixed = tf.zeros_like(texts, tf.bool)
        if self.vocabulary.add_prefix_space:
            prefixed = (texts != "") & (tf.strings.substr(texts, 0, 1) != " ")
            texts = tf.where(prefixed, " " + texts, texts)
            points, text_splits = ragged.decode(texts)
        text = ragged.rows_of(text_splits)
        places = ragged.places_of(text_splits, text)
        opens_word = self._find_words(points, opens_text=places == 0)

        byte_counts = 1 + sum(tf.cast(points >= step, tf.int32) for step in (0x80, 0x800, 0x10000))
        byte_splits = ragged.splits_of(byte_counts)
        all_bytes = tf.io.decode_raw(tf.strings.reduce_join(texts), tf.uint8)
        spelled = tf.gather(self._stand_ins, tf.cast(all_bytes, tf.int32))
        word_splits = tf.gather(byte_splits, ragged.splits_at(opens_word))
        merged = self._merger.tokenize(ragged.encode(spelled, word_splits)).values

        lengths, leading, trailing = tf.unstack(tf.gather(self._sizes, merged), 3, axis=1)
        bounds = ragged.splits_of(lengths)  # the pieces tile the bytes
        first, last = bounds[:-1], bounds[1:] - 1
        point_of_byte = ragged.rows_of(byte_splits)
        offsets = tf.gather(places - tf.cast(tf.gather(prefixed, text), tf.int32), point_of_byte)
        # Offsets leave out a piece's blanks, so one that is all blanks covers nothing.
        ends = tf.gather(offsets, last) + 1
        starts = tf.gather(offsets, first) + leading
        opens = tf.gather(word_splits, ragged.search(word_splits, first)) == first
        return Pieces(
            ids=tf.gather(self._ids, merged),
            starts=starts,
            ends=tf.maximum(ends - trailing, starts),
            opens_word=opens,
            splits=ragged.search(first, tf.gather(byte_splits, text_splits)),
        )

    def _find_words(self, points: tf.Tensor, opens_text: tf.Tensor) -> tf.Tensor:
        """Where GPT-2's pattern begins a match. RE2 lacks its look-ahead and newer Unicode."""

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
            found = apostrophe
            for letter, candidates in zip(ending, next_points, strict=False):
                found &= candidates == ord(letter)
            opens &= ~ragged.previous(found, False)
            for _ in range(1 + len(ending)):
                found = ragged.previous(found, False)
            opens |= found
        return opens
