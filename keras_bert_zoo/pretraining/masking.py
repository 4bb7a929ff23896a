"""Chooses and corrupts the positions that a masked language model has to predict."""

import tensorflow as tf

from keras_bert_zoo.specs.training import Masking
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.text.batch import NO_TARGET, Batch

_BPE_SPACES = ("Ġ", "Ċ")  # how byte BPE spells a blank and a line end


def mask_tokens(
    batch: Batch, vocabulary: Vocabulary, rule: Masking, seed: tf.Tensor
) -> tuple[Batch, tf.Tensor]:
    """The corrupted batch with its `positions` [rows, n], and the ids that stood there, or -1.

    Of the chosen tokens, 80% become `[MASK]`, 10% a random token, and 10% stay. `seed[1]` is the
    number of the first row. A row's masks depend on its own number, and not on its batch.
    """
    ids, lengths = batch.input_ids, batch.lengths
    rows, width = tf.shape(ids)[0], tf.shape(ids)[1]
    special_ids = vocabulary.special_ids
    maskable = tf.sequence_mask(lengths, width) & tf.reduce_all(ids[..., None] != special_ids, -1)
    wanted = tf.cast(tf.round(rule.masked_lm_prob * tf.cast(lengths, tf.float64)), tf.int32)
    wanted = tf.clip_by_value(wanted, 1, rule.max_predictions_per_seq or width)

    def draw(row: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_uniform([width, 3], seed + tf.stack([0, row]))

    seed = tf.cast(seed, tf.int64)
    numbers = tf.range(tf.cast(tf.maximum(rows, 1), tf.int64))  # map_fn cannot do with none
    draws = tf.map_fn(draw, numbers, fn_output_signature=tf.float32)[:rows]
    noise, fate, token = tf.unstack(tf.reshape(draws, [rows, width, 3]), 3, axis=2)
    if rule.do_whole_word_mask:
        continues = tf.gather(_continues_word(vocabulary), ids)
        chosen = _choose_words(maskable, continues, wanted, noise)
    else:
        ranks = tf.argsort(tf.argsort(tf.where(maskable, noise, 2.0)))
        chosen = maskable & (ranks < wanted[:, None])

    random_ids = tf.cast(tf.cast(token, tf.float64) * len(vocabulary.tokens), tf.int32)
    mask_id = vocabulary.ids[vocabulary.mask_token]
    replaced = tf.where(fate < 0.8, mask_id, tf.where(fate < 0.9, random_ids, ids))

    most = tf.maximum(tf.reduce_max(tf.math.count_nonzero(chosen, 1, dtype=tf.int32)), 1)
    if ids.shape[1] is not None:  # a static shape stays so
        most = rule.most_of(ids.shape[1])
    earliest = tf.math.top_k(tf.where(chosen, width - tf.range(width), 0), most)
    used = earliest.values > 0
    positions = tf.where(used, earliest.indices, 0)
    corrupted = batch._replace(input_ids=tf.where(chosen, replaced, ids), positions=positions)
    return corrupted, tf.where(used, tf.gather(ids, positions, batch_dims=1), NO_TARGET)


def _continues_word(vocabulary: Vocabulary) -> list[bool]:
    if vocabulary.is_byte_bpe:
        return [t[:1].isalnum() and not t.startswith(_BPE_SPACES) for t in vocabulary.tokens]
    if not vocabulary.is_wordpiece:
        return [token[:1].isalnum() for token in vocabulary.tokens]
    return [token.startswith("##") for token in vocabulary.tokens]


def _choose_words(
    maskable: tf.Tensor, continues: tf.Tensor, wanted: tf.Tensor, noise: tf.Tensor
) -> tf.Tensor:
    """Goes through each row's words in a random order, and takes each that still fits."""
    rows, width = tf.shape(maskable)[0], tf.shape(maskable)[1]
    after_maskable = tf.pad(maskable, [[0, 0], [1, 0]])[:, :-1]
    word = tf.cumsum(tf.cast(~(continues & after_maskable), tf.int32), axis=1) - 1
    slots = word + width * tf.range(rows)[:, None]
    sizes = tf.math.unsorted_segment_sum(tf.cast(maskable, tf.int32), slots, rows * width)
    order = tf.argsort(noise)
    in_turn = tf.gather(tf.reshape(sizes, [rows, width]), order, batch_dims=1)
    left = tf.scan(
        lambda room, size: tf.where(size <= room, room - size, room), tf.transpose(in_turn), wanted
    )
    taken = tf.transpose(left < tf.concat([wanted[None], left[:-1]], axis=0))
    turn_of_word = tf.gather(tf.argsort(order), word, batch_dims=1)
    return maskable & tf.gather(taken, turn_of_word, batch_dims=1)


def next_tokens(batch: Batch) -> tf.Tensor:
    """[rows, width]: what a left-to-right model has to predict at each position, or -1."""
    ids = batch.input_ids
    has_next = tf.range(tf.shape(ids)[1]) < batch.lengths[:, None] - 1
    return tf.where(has_next, tf.roll(ids, -1, axis=1), NO_TARGET)
