"""Predicts the tokens behind `[MASK]`."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays, as_tensors
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.example_spec import ExampleSpec
from keras_bert_zoo.inference.predictions import Features, Outputs, Prediction
from keras_bert_zoo.layers import heads
from keras_bert_zoo.layers.micro_batches import in_slices
from keras_bert_zoo.metrics import intervals
from keras_bert_zoo.pretraining import objectives
from keras_bert_zoo.specs.settings import MaskSettings
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.windows import Windows
from keras_bert_zoo.training.objective import Objective

_INTERVAL_PARTS = 16


class MaskedLmEvaluator(Evaluator):
    """Its metrics come from the objective, since the masks are drawn there."""

    settings: MaskSettings

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("masked_lm_perplexity", "masked_lm_accuracy")

    def decision(self, prediction: Prediction) -> list[str]:
        return [tokens[0] for tokens in prediction["tokens"]]


@keras.saving.register_keras_serializable("keras_bert_zoo")
class MaskedLM(Task[list[list[list[dict[str, Any]]]]]):
    """Predicts the tokens behind each `[MASK]` in a text.

    Args:
        tokenizer: A `Tokenizer`. `from_pretrained` makes it and the encoder from a model's name.
        encoder: An `Encoder`, which gets a new head.
        **settings: `top_k`, `max_masks`, `masked_lm_prob` and `max_seq_length`, as the flags of
            those names.

    Inputs:
        x: Texts. `[MASK]` stands for the mask token in every family.
        y: None: `fit` masks the texts by itself.

    Returns:
        From `predict`, for each text and each of its masks, the likeliest tokens as `{"token",
        "score"}`.

    >>> model = zoo.MaskedLM.from_pretrained("bert-tiny", top_k=3)
    >>> [sorted(guess) for guess in model.predict(["It is [MASK] today."])[0][0]]
    [['score', 'token'], ['score', 'token'], ['score', 'token']]
    """

    settings: MaskSettings
    task_name = "fill-mask"
    example_spec = ExampleSpec(
        {"text": 1}, sample={"text": ["The café is in [MASK].", "A [MASK] [MASK] day."]}
    )
    item_accuracy = "masked_lm_accuracy"
    needs_labels = False
    evaluator_class = MaskedLmEvaluator

    def make_head(self) -> heads.Head:
        return heads.MaskedLmHead(self.encoder.config)

    def windows(self, features: Features) -> Windows:
        """Returns windows whose `task_data` is the number of masks in each."""
        vocabulary = self.tokenizer.vocabulary
        texts = tf.strings.regex_replace(features["text"], r"\[MASK\]", vocabulary.mask_token)
        cut = self.tokenizer.windows({"text": texts}, self.settings.max_seq_length)
        is_mask = cut.batch.input_ids == vocabulary.ids[vocabulary.mask_token]
        mask_counts = tf.math.count_nonzero(is_mask, axis=1, dtype=tf.int32)
        counts = tf.minimum(mask_counts, self.settings.max_masks)
        grid = ragged.grid(ragged.splits_of(mask_counts))[:, : self.settings.max_masks]
        # A left-to-right model predicts a token from the one before it.
        positions = tf.cast(tf.where(is_mask)[:, 1], tf.int32) - int(self.encoder.config.causal)
        batch = cut.batch._replace(positions=ragged.take(positions, grid))
        return cut._replace(
            batch=batch, truncated=cut.truncated | (counts < mask_counts), task_data=counts
        )

    def final_intervals(
        self, examples: arrays.ExampleColumns, scores: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The perplexity's interval. Its rows have no scores of their own, so parts are scored."""
        groups = examples.groups()
        count = min(int(groups.max()) + 1, _INTERVAL_PARTS)
        if count < 2:
            return {}
        parts = (examples.where(groups % count == part) for part in range(count))
        losses = [self.inference.evaluate(*part)[0]["loss"] for part in parts]
        ends = intervals.of_mean(scores["loss"], losses)
        return {self.evaluator.metric_names[0] + intervals.SUFFIX: np.exp(ends).tolist()}

    def objective(self, class_weights: Mapping[Any, float] | None = None) -> Objective:
        return objectives.objective(self, self.item_loss(class_weights))

    def window_logits(self, windows: Windows, slice_tokens: int) -> list[tf.Tensor]:
        def likeliest(part: Batch) -> list[tf.Tensor]:
            return self.reduce_logits(self.logits(part))

        return in_slices(likeliest, windows.batch, slice_tokens, (tf.float32, tf.int32))

    def reduce_logits(self, logits: tf.Tensor) -> list[tf.Tensor]:
        """The scores and ids of the likeliest tokens."""
        count = len(self.tokenizer.vocabulary.tokens)
        probabilities = tf.nn.softmax(logits)[:, :, :count]
        return list(tf.math.top_k(probabilities, min(self.settings.top_k, count)))

    def decode(self, features: Features, windows: Windows, logits: list[tf.Tensor]) -> Outputs:
        tokens = [token.strip() or token for token in self.tokenizer.splitter.readable_tokens()]
        scores, ids = logits
        used = tf.sequence_mask(windows.task_data, tf.shape(scores)[1])[:, :, None]
        return {
            "tokens": tf.where(used, tf.gather(as_tensors.strings(tokens), ids), ""),
            "scores": tf.where(used, scores, 0.0),
            "ids": tf.where(used, ids, 0),
            "mask_count": windows.task_data,
        }

    def format_predictions(self, rows: Sequence[Prediction]) -> list[list[list[dict[str, Any]]]]:
        return [
            [
                arrays.transpose({"token": tokens, "score": scores})
                for tokens, scores in zip(row["tokens"], row["scores"], strict=True)
            ]
            for row in rows
        ]
