"""One record: a `tf.train.Example` with the features of google-research/bert, all of fixed length.

Records for dynamic masking lack the three `masked_lm_*`, and those without pairs the label.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.specs.training import Preparation
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.text.batch import ABSENT, NO_TARGET, Batch

_ALWAYS = ("input_ids", "input_mask", "segment_ids")
_MASKS = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
LABEL = "next_sentence_labels"


def default_slots(preparation: Preparation) -> int:
    """20 at length 128, as in the original."""
    return math.ceil(preparation.rule.masked_lm_prob * preparation.max_seq_length)


def serialize(features: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    columns = {name: values.tolist() for name, values in features.items()}
    for row in zip(*columns.values(), strict=True):
        example = tf.train.Example()
        for name, values in zip(columns, row, strict=True):
            feature = example.features.feature[name]
            kind = feature.float_list if name == "masked_lm_weights" else feature.int64_list
            kind.value.extend(values)
        yield example.SerializeToString(deterministic=True)


class RecordShape(NamedTuple):
    width: int
    slots: int  # for static masks; 0 for none
    has_pairs: bool

    @classmethod
    def of(cls, record: bytes) -> "RecordShape":
        try:
            features = tf.train.Example.FromString(record).features.feature
        except DecodeError:
            raise InputError("these are not records. Make some with `bert-zoo prepare`.") from None
        needed = _ALWAYS + (_MASKS if any(name in features for name in _MASKS) else ())
        missing = [name for name in needed if name not in features]
        require(not missing, f"the records lack {listing(missing)}, so they are not BERT's.")
        sizes = {name: len(feature.int64_list.value) for name, feature in features.items()}
        return cls(sizes["input_ids"], sizes.get(_MASKS[0], 0), LABEL in sizes)

    @tf.autograph.experimental.do_not_convert
    def parse(self, serialized: tf.Tensor, vocabulary: Vocabulary, source: str) -> Element:
        """Static masks come as the batch's `positions` and the targets."""
        names = _ALWAYS + (_MASKS if self.slots else ()) + ((LABEL,) if self.has_pairs else ())
        kinds = {name: tf.float32 if name == _MASKS[2] else tf.int64 for name in names}
        # Of any length, since several corpora may differ in it.
        specs = {name: tf.io.FixedLenSequenceFeature([], kinds[name], True) for name in names}
        parsed = tf.io.parse_example(serialized, specs)
        columns = {name: tf.cast(parsed[name], tf.int32) for name in names}
        ids, lengths = columns["input_ids"], tf.reduce_sum(columns["input_mask"], axis=1)
        with tf.control_dependencies([_check_ids(columns, lengths, vocabulary, source)]):
            batch = Batch(ids, columns["segment_ids"], lengths)
            batch = batch.map_tokens(lambda values: _padded(values, self.width, is_static=False))
        if self.has_pairs:
            batch = batch._replace(next_sentence_labels=tf.reduce_sum(columns[LABEL], axis=1))
        if not self.slots:
            return Element.of(batch)
        positions, targets, used = (_padded(columns[name], self.slots) for name in _MASKS)
        targets = tf.where(used > 0, targets, NO_TARGET)
        return Element.of(batch._replace(positions=positions), targets)


def _padded(values: tf.Tensor, width: int, is_static: bool = True) -> tf.Tensor:
    padded = tf.pad(values, [[0, 0], [0, width - tf.shape(values)[1]]])
    return tf.ensure_shape(padded, [None, width]) if is_static else padded


def _check_ids(
    columns: Mapping[str, tf.Tensor], lengths: tf.Tensor, vocabulary: Vocabulary, source: str
) -> tf.Operation:
    """Checks ids on the host, since XLA would silently clamp one that is out of range."""
    ids = columns["input_ids"]
    every = tf.concat([ids, columns.get("masked_lm_ids", ids)], axis=1)
    places = tf.range(tf.shape(ids)[1])
    first, last = ([vocabulary.ids[p[end][0]] for p in vocabulary.template] for end in (0, -1))
    fits = [
        (every >= 0) & (every < len(vocabulary.tokens)),
        (places != 0) | (ids == first[0]) | (ids == first[1]),
        (places != lengths[:, None] - 1) | (ids == last[0]) | (ids == last[1]),
    ]
    return tf.debugging.Assert(tf.reduce_all(list(map(tf.reduce_all, fits))), [foreign(source)])


def foreign(source: object) -> str:
    return (
        f"{source}: the records were made with another vocabulary than the model's. Prepare them "
        "again, with the model as --tokenizer."
    )


def unmasked(batch: Batch, targets: tf.Tensor) -> Batch:
    """A batch with static masks, as it was before them."""
    at = batch.positions[..., None] == tf.range(tf.shape(batch.input_ids)[1])
    original = tf.reduce_max(tf.where(at, targets[..., None], NO_TARGET), axis=1)
    restored = tf.where(original >= 0, original, batch.input_ids)
    return batch._replace(input_ids=restored, positions=ABSENT)
