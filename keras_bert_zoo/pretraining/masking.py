"""Chooses and corrupts the positions that a masked language model has to predict."""

from collections.abc import Mapping

import tensorflow as tf

from keras_bert_zoo.settings import Vocabulary


def mask_tokens(
    batch: Mapping[str, tf.Tensor], vocabulary: Vocabulary, rate: float, seed: tf.Tensor
) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """The corrupted batch with its `positions` [rows, n], and the ids that stood there, or -1.

    Of the chosen tokens, 80% become `[MASK]`, 10% a random token, and 10% stay.
    """
    ids, lengths = batch["input_ids"], batch["lengths"]
    shape = tf.shape(ids)
    specials = (vocabulary.cls_token, vocabulary.sep_token, vocabulary.pad_token)
    special_ids = [vocabulary.ids[token] for token in (*specials, vocabulary.mask_token)]
    maskable = tf.sequence_mask(lengths, shape[1]) & tf.reduce_all(
        ids[..., None] != special_ids, -1
    )
    wanted = tf.maximum(tf.cast(tf.round(rate * tf.cast(lengths, tf.float32)), tf.int32), 1)
    counts = tf.minimum(wanted, tf.math.count_nonzero(maskable, axis=1, dtype=tf.int32))

    # Stateless, so that the same seed draws the same masks.
    choice_seed, fate_seed, token_seed = tf.unstack(tf.random.split(seed, 3), 3)
    noise = tf.where(maskable, tf.random.stateless_uniform(shape, choice_seed), -1.0)
    most = tf.maximum(tf.reduce_max(counts), 1)
    positions = tf.math.top_k(noise, most).indices
    used = tf.sequence_mask(counts, most)
    chosen = tf.reduce_any(used[..., None] & (positions[..., None] == tf.range(shape[1])), axis=1)

    fate = tf.random.stateless_uniform(shape, fate_seed)
    random_ids = tf.random.stateless_uniform(shape, token_seed, 0, len(vocabulary.tokens), tf.int32)
    replaced = tf.where(fate < 0.8, special_ids[-1], tf.where(fate < 0.9, random_ids, ids))
    corrupted = {**batch, "input_ids": tf.where(chosen, replaced, ids), "positions": positions}
    return corrupted, tf.where(used, tf.gather(ids, positions, batch_dims=1), -1)
