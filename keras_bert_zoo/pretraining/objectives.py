"""The objectives of pre-training: masked or next tokens, and the next sentence beside them."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.inference.task_model import TaskModel
from keras_bert_zoo.pretraining import masking, records
from keras_bert_zoo.specs.settings import MaskSettings
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.batch import NO_TARGET, is_given
from keras_bert_zoo.training.losses import ItemLoss, Items
from keras_bert_zoo.training.objective import PER_ROW, LossSums, Objective


def objective(task: TaskModel, loss: ItemLoss) -> Objective:
    """The task has a `MaskedLmHead`, and settings that are a `Masking`."""

    def corrupt(element: Element, seed: tf.Tensor) -> Element:
        batch, targets, weights = element
        is_masked = is_given(batch.positions)  # in its record
        if task.encoder.config.causal:
            batch = records.unmasked(batch, targets) if is_masked else batch
            return Element(batch, masking.next_tokens(batch), weights)
        if is_masked:
            return element
        vocabulary, rule = task.tokenizer.vocabulary, task.settings.narrowed(MaskSettings)
        return Element(*masking.mask_tokens(batch, vocabulary, rule, seed), weights)

    def measure(element: Element, seed: Any, global_counts: Any) -> LossSums:
        states = task.head.states(element.batch, task.encoder, seed)
        return loss.measure(element, _items(task, element, states))

    return Objective(measure, corrupt=corrupt, finish=_finish)


def with_next_sentence(
    task: TaskModel, loss: ItemLoss, head: Callable[[tf.Tensor], tf.Tensor]
) -> Objective:
    def count(element: Element) -> tf.Tensor:
        masked = tf.math.count_nonzero(element.targets >= 0, dtype=tf.float32)
        return tf.stack([masked, tf.reduce_sum(element.batch.real_rows())])

    def measure(element: Element, seed: Any, global_counts: Any) -> LossSums:
        batch = element.batch
        positions = tf.pad(batch.positions, [[0, 0], [1, 0]])  # [CLS] first
        states = task.head.states(batch._replace(positions=positions), task.encoder, seed)
        loss_sums = loss.measure(element, _items(task, element, states[:, 1:]))
        logits = tf.cast(head(task.encoder.pool(states[:, 0])), tf.float32)
        labels, real = batch.next_sentence_labels, batch.real_rows()
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
        total = tf.reduce_sum(losses * element.weights * real)
        right = tf.cast(tf.argmax(logits, 1, tf.int32) == labels, tf.float32)
        # The step divides by the masked tokens, and this loss is to be a mean over rows.
        masked, rows = tf.unstack(
            tf.maximum(count(element) if global_counts is None else global_counts, 1), 2
        )
        sums = {
            "loss": loss_sums.sums["loss"] + total * masked / rows,
            "masked_lm_loss": loss_sums.sums["loss"],
            f"next_sentence_loss{PER_ROW}": total,
            f"next_sentence_accuracy{PER_ROW}": tf.reduce_sum(right * real),
        }
        return loss_sums._replace(sums=loss_sums.sums | sums)

    return objective(task, loss)._replace(measure=measure, global_counts=count)


def _items(task: TaskModel, element: Element, states: tf.Tensor) -> Items:
    """The vocabulary is scored only where there is a target, unless XLA needs a fixed count."""
    rows, slots = tf.shape(states)[0], tf.shape(states)[1]
    fitted = tf.pad(element.targets, [[0, 0], [0, slots]], constant_values=NO_TARGET)[:, :slots]
    targets, is_fixed = tf.reshape(fitted, [-1]), is_given(element.batch.capacity)
    kept = tf.range(rows * slots) if is_fixed else ragged.indices_of(targets >= 0)
    hidden = tf.gather(tf.reshape(states, [-1, task.encoder.config.hidden_size]), kept)
    return Items(tf.gather(targets, kept), task.head.score(hidden, task.encoder), kept // slots)


def _finish(scores: dict[str, Any]) -> dict[str, Any]:
    loss = scores.get("masked_lm_loss", scores["loss"])
    total = loss + scores.get("next_sentence_loss", 0.0)
    return scores | {"loss": total, "masked_lm_perplexity": math.exp(min(loss, 700))}
