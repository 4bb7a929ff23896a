"""Losses that compare the vectors of a whole global batch: ranking in the batch, and CoSENT."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert_zoo.text.batch import Batch

SCALE = 20.0  # of a cosine, as a logit
_LEFT_OUT = -1e9
_FACTORS = np.random.default_rng(0).integers(0, 2**32, (8192, 2), np.uint32).view(np.int32) | 1


class Pairs(NamedTuple):
    """Each row has a query, its passage, and perhaps a negative."""

    vectors: tf.Tensor  # [rows, texts, width]
    keys: tf.Tensor  # [rows, texts, n]: equal for equal texts
    present: tf.Tensor  # [rows, texts]: 1.0, or 0.0 for filler and for a blank negative
    weights: tf.Tensor  # [rows]
    # [rows, 1] scores; or [rows, 2], a teacher's softmax over the passage and the negative; or
    # anything of whole numbers if there is neither.
    targets: tf.Tensor


def keys_of(batch: Batch, skipped: tf.Tensor) -> tf.Tensor:
    """A hash of each text's ids after the first `skipped` [texts], in any device's arithmetic."""
    places = tf.range(tf.shape(batch.input_ids)[-1])
    counted = places - skipped[:, None]
    ids = tf.where((counted >= 0) & (places < batch.lengths[..., None]), batch.input_ids + 1, 0)
    return tf.reduce_sum(ids[..., None] * tf.gather(_FACTORS, counted % len(_FACTORS)), axis=-2)


def sums(pairs: Pairs, prefixes: Sequence[int]) -> dict[str, tf.Tensor]:
    """The loss of the whole vectors, and of each of their prefixes."""
    count = tf.reduce_sum(pairs.present[:, 0])
    cuts = (pairs.vectors[..., :width] for width in (None, *prefixes))
    units = [tf.math.l2_normalize(vectors, axis=-1) for vectors in cuts]
    if pairs.targets.dtype.is_floating and not _are_taught(pairs):
        # Its loss is the batch's, and so is each row's
        losses = [_cosent(vectors, pairs) * count for vectors in units]
    else:
        bias = tf.where(_are_candidates(pairs), 0.0, _LEFT_OUT)
        losses = [_ranking(vectors, bias, pairs) for vectors in units]
    return {"loss": tf.add_n(losses), "items": count, "rows": count}


def sums_over_replicas(local: Pairs, prefixes: Sequence[int]) -> dict[str, tf.Tensor]:
    """This replica's share. Each takes the whole batch's loss, with a gradient for its own rows."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return sums(local, prefixes)
    replica, count = context.replica_id_in_sync_group, tf.size(local.weights)
    shared = [*map(tf.stop_gradient, local), tf.fill([count], tf.cast(replica, tf.float32))]
    *every, owners = context.all_gather(shared, axis=0)
    first = tf.reduce_sum(tf.cast(owners < tf.cast(replica, tf.float32), tf.int32))
    every[0] = tf.tensor_scatter_nd_update(
        every[0], first + tf.range(count)[:, None], local.vectors
    )
    others = 1 - 1 / context.num_replicas_in_sync
    totals = sums(Pairs(*every), prefixes)
    return {name: total - tf.stop_gradient(total) * others for name, total in totals.items()}


def _are_taught(pairs: Pairs) -> bool:
    return pairs.targets.dtype.is_floating and pairs.targets.shape[-1] == 2


def _passages(values: tf.Tensor) -> tf.Tensor:
    """[rows, texts, n] -> [candidates, n], of which the first are the rows' own."""
    return tf.reshape(tf.transpose(values[:, 1:], [1, 0, 2]), [-1, tf.shape(values)[2]])


def _are_candidates(pairs: Pairs) -> tf.Tensor:
    """[rows, candidates]. A passage that any row gives for the same query is no negative of it.

    Nor is the query's own text.
    """

    def same(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reduce_all(first[:, None] == second, axis=-1), tf.float32)

    queries = pairs.keys[:, 0]
    given_for_query = tf.matmul(
        same(queries, queries), same(pairs.keys[:, 1], _passages(pairs.keys))
    )
    given_for_query += same(queries, _passages(pairs.keys))
    is_positive = tf.eye(*tf.unstack(tf.shape(given_for_query), 2)) > 0
    return is_positive | ((given_for_query == 0) & (_passages(pairs.present[..., None])[:, 0] > 0))


def _ranking(vectors: tf.Tensor, bias: tf.Tensor, pairs: Pairs) -> tf.Tensor:
    logits = SCALE * tf.matmul(vectors[:, 0], _passages(vectors), transpose_b=True) + bias
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.range(tf.shape(logits)[0]), logits)
    if _are_taught(pairs):
        own = SCALE * tf.reduce_sum(vectors[:, :1] * vectors[:, 1:], axis=-1)
        taught = tf.nn.softmax_cross_entropy_with_logits(pairs.targets, own)
        losses += taught * pairs.present[:, 2]
    return tf.reduce_sum(losses * pairs.weights * pairs.present[:, 0])


def _cosent(vectors: tf.Tensor, pairs: Pairs) -> tf.Tensor:
    """Returns the CoSENT loss. Each pair of rows counts with the product of their weights."""
    cosines = SCALE * tf.reduce_sum(vectors[:, 0] * vectors[:, 1], axis=1)
    weights, scores = pairs.weights * pairs.present[:, 0], pairs.targets[:, 0]
    couples = tf.where(scores[:, None] < scores, weights[:, None] * weights, 0.0)
    # No exponent passes 40, which float32 holds.
    return tf.math.log1p(tf.reduce_sum(couples * tf.exp(cosines[:, None] - cosines)))
