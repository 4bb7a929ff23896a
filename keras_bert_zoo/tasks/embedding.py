"""One vector for a text."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.inference.answers import Answer, Features, Outputs, matrix
from keras_bert_zoo.layers import heads
from keras_bert_zoo.readers import sentences
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.windows import Windows
from keras_bert_zoo.training.losses import IDENTITY


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TextEmbedder(Task):
    """`predict` gives [examples, width]. A sentence-transformers folder brings its settings.

    >>> model = zoo.TextEmbedder.from_pretrained("bert-tiny", pooling="mean", normalize=True)
    >>> model.predict(["A cat", "A kitten"]).shape
    (2, 128)
    """

    task_name = "embedding"
    reader = sentences.read_texts
    link = IDENTITY
    raw_output = "embedding"

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, **overrides: Any) -> Self:
        if checkpoint.task is None and "pooling" not in overrides:
            log.warning("%s: no modules.json says how it pools, so by the mean.", checkpoint.source)
        return super().from_checkpoint(checkpoint, **overrides)

    def make_head(self) -> heads.Head:
        return heads.PoolingHead(self.encoder.config, self.settings.dense_layers)

    def check_settings(self, settings: Any) -> None:
        widths = [self.encoder.config.hidden_size, *(own["units"] for own in settings.dense_layers)]
        require(
            (settings.dimensions or 0) <= widths[-1],
            f"dimensions is {settings.dimensions}, but this model's vectors have {widths[-1]}.",
        )
        if named := (settings.prompts or {}).get(settings.prompt):
            log.warning(
                'prompt is a text, not a name. The one called "%s" is %r.', settings.prompt, named
            )

    def windows(self, features: Features) -> Windows:
        if not (prompt := self.settings.prompt):
            return super().windows(features)
        found = super().windows({"text": prompt + features["text"]})
        starts, ends = (tf.maximum(at - len(prompt), 0) for at in (found.starts, found.ends))
        return found._replace(starts=starts, ends=ends)

    def logits(self, batch: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        settings, skipped = self.settings, 0
        if settings.prompt and not settings.pools_prompt:
            with tf.init_scope():
                skipped = 1 + len(self.tokenizer.tokenize([settings.prompt])[0])
        how = {"seed": seed, "settings": settings, "skipped": skipped}
        vectors = self.head(Batch.of(batch), encoder=self.encoder, **how)[:, : settings.dimensions]
        vectors = tf.math.l2_normalize(vectors, axis=1) if settings.normalize else vectors
        return vectors[:, : settings.dimensions or settings.truncate_dim]

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        return {"embedding": logits}

    def collect(self, rows: Sequence[Answer]) -> np.ndarray:
        cut = self.settings.dimensions or self.settings.truncate_dim or self.head.width
        return matrix(rows, "embedding", min(cut, self.head.width))

    def agreement(self, rows: Sequence[Answer], others: Sequence[Answer]) -> dict[str, float]:
        first, second = (keras.utils.normalize(self.collect(own)) for own in (rows, others))
        cosines = (first * second).sum(axis=1)
        return {"mean cosine": float(cosines.mean()), "least cosine": float(cosines.min())}
