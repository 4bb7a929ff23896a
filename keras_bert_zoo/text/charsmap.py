"""SentencePiece's normalization table, applied as the `tokenizers` package applies it.

That looks up a grapheme whole if it has under 6 bytes, where the shortest key at its start replaces
all of it. Any other is looked up code point by code point.
"""

import base64
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.text import characters, ragged
from keras_bert_zoo.text.characters import CONTROL, EXTENDS, PREPENDS
from keras_bert_zoo.text.normalizing import Normalized, Replacing

_MOST_BYTES = 5
_MOST_KEYS = 2_000_000


def _rules(charsmap: bytes) -> Iterator[tuple[str, str]]:
    """Yields the rules with short keys.

    The table is a double-array trie, and then its replacements.
    """
    size = int.from_bytes(charsmap[:4], "little")
    units, texts = np.frombuffer(charsmap, "<u4", size // 4, 4), charsmap[4 + size :]
    offsets = (units >> 10) << ((units & 0x200) >> 6)
    labels, has_value = units & 0x800000FF, (units & 0x100) > 0
    next_bytes = np.arange(1, 256, dtype=np.uint32)
    bases, keys = offsets[:1], np.zeros((1, 0), np.uint8)
    for _ in range(_MOST_BYTES):
        require(len(bases) <= _MOST_KEYS // 10, "the tokenizer's charsmap is too large.")
        places = bases[:, None] ^ next_bytes
        parents, chosen = np.nonzero(labels.take(places, mode="clip") == next_bytes)
        places = places[parents, chosen]
        keys = np.column_stack([keys[parents], next_bytes[chosen].astype(np.uint8)])
        bases, ends = places ^ offsets[places], has_value[places]
        for key, begin in zip(keys[ends], units[bases[ends]] & 0x7FFFFFFF, strict=True):
            yield key.tobytes().decode(), texts[begin : texts.index(0, begin)].decode()
        bases, keys = bases[~ends], keys[~ends]  # a longer key would never be the shortest


class Charsmap:
    def __init__(self, encoded: str) -> None:
        try:
            rules = dict(_rules(base64.b64decode(encoded)))
        except (ValueError, IndexError) as error:
            raise InputError(f"the tokenizer's charsmap is damaged ({error}).") from None
        rule_entries, expansions = characters.entries_for(list(rules.values()))
        keys = np.array([[*map(ord, key.rjust(3, "\0")[-3:])] for key in rules]).reshape(-1, 3)
        is_single = np.array([len(key) == 1 for key in rules], bool)
        entries = np.arange(characters.CODE_POINTS, dtype=np.int32) << characters.COUNT_BITS | 1
        entries[keys[is_single, 2]] = rule_entries[is_single]
        self._replacing = Replacing({"entries": entries, "expansions": expansions})
        self._keys = ragged.Lookup(keys @ [1 << 42, 1 << 21, 1], rule_entries)
        self._kinds = tf.constant(characters.grapheme_kinds())

    def __call__(self, points: tf.Tensor, splits: tf.Tensor) -> Normalized:
        size, kinds = tf.size(points), tf.gather(self._kinds, points)
        before = ragged.previous(kinds, CONTROL)
        joins = (kinds == EXTENDS) & (before != CONTROL) | (before == PREPENDS) & (kinds != CONTROL)
        joins |= (points == ord("\n")) & (ragged.previous(points, 0) == ord("\r"))
        joins &= ragged.openings(splits, size) == 0

        # The graphemes of two or three code points. One of four has too many bytes.
        firsts = ragged.indices_of(~joins & ragged.following(joins, False))
        places = firsts + tf.range(4)[:, None]
        has_third, has_fourth = tf.unstack(tf.gather(tf.pad(joins, [[0, 2]]), places[2:]), 2)
        one, two, three = tf.unstack(tf.gather(tf.pad(points, [[0, 1]]), places[:3]), 3)
        sizes = ragged.byte_counts(one) + ragged.byte_counts(two)
        sizes += tf.where(has_third, ragged.byte_counts(three), 0)
        # No key begins with another, so at most one of these is found.
        rule = tf.maximum(self._keys(ragged.key(one)), self._keys(ragged.key(one, two)))
        rule = tf.maximum(rule, tf.where(has_third, self._keys(ragged.key(one, two, three)), -1))
        whole = ragged.indices_of((rule >= 0) & (sizes <= _MOST_BYTES) & ~(has_third & has_fourth))
        firsts = tf.gather(firsts, whole)
        others = 1 + tf.cast(tf.gather(has_third, whole), tf.int32)

        gone = ragged.ranges(firsts + 1, others)
        entries = tf.tensor_scatter_nd_update(
            tf.gather(self._replacing.entries, points),
            tf.concat([firsts, gone], axis=0)[:, None],
            tf.concat([tf.gather(rule, whole), tf.zeros_like(gone)], axis=0),
        )
        absorbed = tf.scatter_nd(firsts[:, None], others, [size + 1])
        return self._replacing.expand(entries, splits, absorbed)
