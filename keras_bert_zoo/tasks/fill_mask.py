"""Predicts the tokens behind `[MASK]`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.data import arrays, sentences
from keras_bert_zoo.data.batches import NO_TARGET
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.layers import heads
from keras_bert_zoo.pretraining import masking
from keras_bert_zoo.settings import Masking
from keras_bert_zoo.tasks import objective
from keras_bert_zoo.tasks.base import Features, Items, Outputs, Row, Settings, Windows
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.windows import Batch
from keras_bert_zoo.training.objectives import Measured, Objective


@dataclass(frozen=True)
class MaskSettings(Settings):
    top_k: int = 5
    max_masks: int = 64  # per text; each costs a softmax over the vocabulary
    masked_lm_prob: float = Masking.masked_lm_prob
    max_predictions_per_seq: int | None = None
    do_whole_word_mask: bool = False

    def __post_init__(self) -> None:
        require(self.top_k > 0 and self.max_masks > 0, "top_k and max_masks must be positive.")
        assert self.masking  # which checks its numbers

    @property
    def masking(self) -> Masking:
        return Masking(self.masked_lm_prob, self.max_predictions_per_seq, self.do_whole_word_mask)


@keras.saving.register_keras_serializable("keras_bert_zoo")
class MaskedLM(Task):
    """`predict` gives, per text and mask, the likeliest tokens. `fit` masks the texts by itself.

    >>> model = zoo.MaskedLM.from_pretrained("bert-tiny", top_k=3)
    >>> [sorted(guess) for guess in model.predict(["It is [MASK] today."])[0][0]]
    [['score', 'token'], ['score', 'token'], ['score', 'token']]
    """

    task_name = "fill-mask"
    settings_class = MaskSettings
    reader = sentences.read_texts
    metric_names: Any = ("masked_lm_perplexity", "masked_lm_accuracy")
    item_accuracy = "masked_lm_accuracy"
    needs_answers = False

    def make_head(self) -> heads.Head:
        return heads.MaskedLmHead(self.encoder.config)

    def sample_inputs(self) -> dict[str, list[Any]]:
        return {"text": ["The café is in [MASK].", "That was a [MASK] [MASK] day."]}

    def windows(self, features: Features) -> Windows:
        vocabulary = self.tokenizer.vocabulary
        texts = tf.strings.regex_replace(features["text"], r"\[MASK\]", vocabulary.mask_token)
        batch = super().windows({"text": texts})
        is_mask = batch["input_ids"] == vocabulary.ids[vocabulary.mask_token]
        found = tf.math.count_nonzero(is_mask, axis=1, dtype=tf.int32)
        counts = tf.minimum(found, self.settings.max_masks)
        grid = ragged.grid(ragged.splits_of(found))[:, : self.settings.max_masks]
        # A left-to-right model predicts a token from the one before it.
        positions = tf.cast(tf.where(is_mask)[:, 1], tf.int32) - int(self.encoder.config.causal)
        return batch | {
            "positions": ragged.take(positions, grid),
            "mask_count": counts,
            "truncated": batch["truncated"] | (counts < found),
        }

    def answers(self, rows: arrays.Rows, strict: bool) -> Any:
        raise InputError("MaskedLM takes no y: it masks the texts by itself.")

    def symbolic_answers(self, y: Any) -> Any:
        return self.answers(y, strict=True)

    def corrupt(self, batch: Batch, targets: tf.Tensor, seed: tf.Tensor) -> tuple[Batch, tf.Tensor]:
        if self.encoder.config.causal:
            return batch, masking.next_tokens(batch)
        return masking.mask_tokens(batch, self.tokenizer.vocabulary, self.settings.masking, seed)

    def objective(self, class_weights: tf.Tensor | None = None) -> Objective:
        def measure(batch: Batch, targets: tf.Tensor, weights: tf.Tensor, seed: Any) -> Measured:
            states = self.states_at(batch, batch.get("positions"), seed)
            return self.measure_states(batch, states, targets, weights)

        return Objective(measure)

    def states_at(self, batch: Batch, positions: tf.Tensor | None, seed: Any) -> tf.Tensor:
        """The last layer's, [rows, n, hidden]; without `positions`, at every one."""
        states, layout = self.encoder.encode(batch, seed, positions)
        if positions is None:
            return layout.pad(states[-1])
        return tf.reshape(
            states[-1], [*keras.ops.shape(positions), self.encoder.config.hidden_size]
        )

    def measure_states(
        self, batch: Batch, states: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor
    ) -> Measured:
        """The vocabulary is scored only where there is a target, unless XLA needs a fixed count."""
        rows, slots = tf.shape(states)[0], tf.shape(states)[1]
        fitted = tf.pad(targets, [[0, 0], [0, slots]], constant_values=NO_TARGET)[:, :slots]
        targets = tf.reshape(fitted, [-1])
        kept = tf.range(rows * slots) if "capacity" in batch else ragged.indices_of(targets >= 0)
        hidden = tf.gather(tf.reshape(states, [-1, self.encoder.config.hidden_size]), kept)
        items = Items(tf.gather(targets, kept), self.head.score(hidden, self.encoder))
        return objective.measure_items(self, batch, items, kept // slots, weights)

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        tokens = [token.strip() or token for token in self.tokenizer.splitter.readable_tokens()]
        probabilities = tf.nn.softmax(logits)[..., : len(tokens)]
        scores, ids = tf.math.top_k(probabilities, min(self.settings.top_k, len(tokens)))
        used = tf.sequence_mask(windows["mask_count"], tf.shape(logits)[1])[:, :, None]
        return {
            "tokens": tf.where(used, tf.gather(arrays.strings(tokens), ids), ""),
            "scores": tf.where(used, scores, 0.0),
            "mask_count": windows["mask_count"],
        }

    @classmethod
    def rows(cls, outputs: Outputs) -> list[Row]:
        return [
            row | {name: row[name][: row["mask_count"]] for name in ("tokens", "scores")}
            for row in super().rows(outputs)
        ]

    def collect(self, rows: Sequence[Row]) -> list[list[list[dict[str, Any]]]]:
        return [
            [
                arrays.transpose({"token": tokens, "score": scores})
                for tokens, scores in zip(row["tokens"], row["scores"], strict=True)
            ]
            for row in rows
        ]

    def finish_scores(self, scores: dict[str, Any]) -> dict[str, Any]:
        return scores | {"masked_lm_perplexity": math.exp(min(scores["loss"], 700))}
