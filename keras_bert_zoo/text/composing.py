"""Unicode's NFC. TF-Serving has no op for it, and a SentencePiece table cannot reorder marks."""

import tensorflow as tf

from keras_bert_zoo.text import characters, ragged
from keras_bert_zoo.text.normalizing import Normalized, Replacing

_MOST_COMPOSITIONS = 3  # that one character is made by


class Composing:
    def __init__(self) -> None:
        tables = characters.compositions()
        self._decompose = Replacing(tables)
        self._classes = tf.constant(tables["classes"])
        self._may_change = tf.constant(tables["may_change"])
        self._pairs = ragged.Lookup(tables["pairs"], tables["composites"])

    def __call__(self, points: tf.Tensor, splits: tf.Tensor) -> Normalized:
        return tf.cond(
            tf.reduce_any(tf.gather(self._may_change, points)),
            lambda: self._normalize(points, splits),
            lambda: Normalized(points, splits, tf.range(tf.size(points))),
        )

    def _normalize(self, points: tf.Tensor, begins: tf.Tensor) -> Normalized:
        points, splits, sources = self._decompose(points, begins)
        counts = tf.cast(sources != ragged.previous(sources, -1), tf.int32)  # of old characters
        order = self._canonical_order(points, splits)
        points, counts, splits = tf.while_loop(
            lambda *_: True,
            self._compose_once,
            (tf.gather(points, order), tf.gather(counts, order), splits),
            shape_invariants=(tf.TensorShape([None]),) * 3,
            maximum_iterations=_MOST_COMPOSITIONS,
        )
        # As in `tokenizers`, a character stands for the next old one that is not yet spoken for.
        sources = tf.cumsum(counts, exclusive=True) + tf.minimum(counts, 1) - 1
        return Normalized(
            points, splits, tf.maximum(sources, tf.gather(begins, ragged.rows_of(splits)))
        )

    def _classes_and_runs(self, points: tf.Tensor, splits: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Combining classes, where a text begins, and where a letter with its marks does."""
        classes = tf.cast(tf.gather(self._classes, points), tf.int32)
        opens_text = ragged.openings(splits, tf.size(points)) > 0
        return classes, opens_text, opens_text | (classes == 0)

    def _canonical_order(self, points: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
        classes, _, opens_run = self._classes_and_runs(points, splits)
        marks = ragged.indices_of(classes > 0)
        keys = tf.cumsum(tf.cast(opens_run, tf.int64)) * 256 + tf.cast(classes, tf.int64)
        in_order = tf.gather(marks, tf.argsort(tf.gather(keys, marks), stable=True))
        return tf.tensor_scatter_nd_update(tf.range(tf.size(points)), marks[:, None], in_order)

    def _compose_once(
        self, points: tf.Tensor, counts: tf.Tensor, splits: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """Each letter takes in the first character after it that it can."""
        classes, opens_text, opens_run = self._classes_and_runs(points, splits)
        run = tf.cumsum(tf.cast(opens_run, tf.int32)) - 1
        letters = ragged.previous(tf.gather(ragged.indices_of(opens_run), run), 0)
        before = ragged.previous(classes, 0)
        is_free = ~opens_text & ((before == 0) | (before < classes))
        tried = ragged.indices_of(is_free & tf.gather(self._may_change, points))
        letters = tf.gather(letters, tried)
        made = self._pairs(ragged.key(tf.gather(points, letters), tf.gather(points, tried)))
        fitting = ragged.indices_of(made >= 0)
        their_letters = tf.gather(letters, fitting)
        firsts = tf.boolean_mask(fitting, their_letters != ragged.previous(their_letters, -1))
        letters, taken, made = (tf.gather(values, firsts) for values in (letters, tried, made))

        points = tf.tensor_scatter_nd_update(points, letters[:, None], made)
        counts = tf.tensor_scatter_nd_add(counts, letters[:, None], tf.gather(counts, taken))
        kept = ragged.indices_of(ragged.openings(taken, tf.size(points)) == 0)
        return tf.gather(points, kept), tf.gather(counts, kept), ragged.search(kept, splits)
