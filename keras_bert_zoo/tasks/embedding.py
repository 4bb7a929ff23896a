"""One vector for a text."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.inference.answers import Answer, Features, Outputs, matrix
from keras_bert_zoo.layers import heads
from keras_bert_zoo.readers import sentences
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.windows import Windows
from keras_bert_zoo.training.losses import IDENTITY


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TextEmbedder(Task):
    """`predict` gives [examples, hidden]. A sentence-transformers folder sets the pooling.

    >>> model = zoo.TextEmbedder.from_pretrained("bert-tiny", pooling="mean", normalize=True)
    >>> model.predict(["A cat", "A kitten"]).shape
    (2, 128)
    """

    task_name = "embedding"
    reader = sentences.read_texts
    link = IDENTITY
    raw_output = "embedding"

    def make_head(self) -> heads.Head:
        return heads.PoolingHead(self.encoder.config)

    def logits(self, batch: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        pooling = self.settings.pooling
        vectors = self.head(Batch.of(batch), encoder=self.encoder, seed=seed, pooling=pooling)
        return tf.math.l2_normalize(vectors, axis=1) if self.settings.normalize else vectors

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        return {"embedding": logits}

    def collect(self, rows: Sequence[Answer]) -> np.ndarray:
        return matrix(rows, "embedding", self.encoder.config.hidden_size)
