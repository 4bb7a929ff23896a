"""The order of work that all kinds of tokenizer share, which is that of the `tokenizers` package.

Special tokens are found in the raw text. The rest is normalized, added tokens are found in it, and
what then remains is split.
"""

import abc
from collections.abc import Sequence

import tensorflow as tf

from keras_bert_zoo.backend.placement import on_host
from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.text import characters, ragged
from keras_bert_zoo.text.charsmap import Charsmap
from keras_bert_zoo.text.composing import Composing
from keras_bert_zoo.text.normalizing import Normalized, Normalizer, Replacing, traced_back
from keras_bert_zoo.text.pieces import Pieces
from keras_bert_zoo.text.whole_tokens import WholeTokens


def _normalizers(vocabulary: Vocabulary) -> list[Normalizer]:
    steps: list[Normalizer] = []
    if vocabulary.is_wordpiece:
        options = (vocabulary.lowercase, vocabulary.strip_accents, vocabulary.split_cjk)
        steps.append(Replacing(characters.replacements(*options)))
    elif vocabulary.lowercase:
        steps.append(Replacing(characters.lower_case()))
    if vocabulary.composes:
        steps.append(Composing())
    if vocabulary.charsmap:
        steps.append(Charsmap(vocabulary.charsmap))
    return steps


class Splitter(abc.ABC):
    """Turns a batch of strings into `Pieces`, whose offsets count within each text."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.traced = Traced(self._split)  # once for all the graphs that use it: it takes a second
        self.resources: list[object] = []  # what a SavedModel has to track
        self._normalizers = _normalizers(vocabulary)
        raw = {token.text: token for token in vocabulary.whole_tokens if not token.is_normalized}
        late = [token for token in reversed(vocabulary.whole_tokens) if token.is_normalized]
        by_text = dict(zip(self._normalized_texts([t.text for t in late]), late, strict=True))
        by_text.pop("", None)
        self._in_raw_text = WholeTokens(raw, vocabulary)
        self._in_normalized_text = WholeTokens(by_text, vocabulary) if by_text else None

    @abc.abstractmethod
    def _split_plain(self, points: tf.Tensor, splits: tf.Tensor) -> Pieces:
        """Splits normalized texts that have no whole token. Offsets are indices into `points`."""

    @abc.abstractmethod
    def readable_tokens(self) -> list[str]:
        """Returns each token as the text that it stands for."""

    @on_host
    def __call__(self, texts: tf.Tensor) -> Pieces:
        return self._split(texts) if tf.executing_eagerly() else self.traced(texts)

    @on_host
    def _split(self, texts: tf.Tensor) -> Pieces:
        points, splits = ragged.decode(texts)
        pieces = self._in_raw_text.split(texts, points, splits, self._split_raw)
        return pieces.shifted(-tf.gather(splits, ragged.rows_of(pieces.splits)))

    def _split_raw(self, points: tf.Tensor, splits: tf.Tensor) -> Pieces:
        steps = self._normalize(points, splits)
        points, splits = steps[-1][:2] if steps else (points, splits)
        if late := self._in_normalized_text:
            pieces = late.split(ragged.encode(points, splits), points, splits, self._split_plain)
        else:
            pieces = self._split_plain(points, splits)
        return traced_back(pieces, steps) if steps else pieces

    def _normalize(self, points: tf.Tensor, splits: tf.Tensor) -> list[Normalized]:
        steps = []
        for normalizer in self._normalizers:
            steps.append(normalizer(points, splits))
            points, splits, _ = steps[-1]
        return steps

    def _normalized_texts(self, texts: Sequence[str]) -> Sequence[str]:
        if not (texts and self._normalizers):
            return texts
        points, splits, _ = self._normalize(*ragged.decode(tf.constant(texts)))[-1]
        return [text.decode() for text in ragged.encode(points, splits).numpy()]
