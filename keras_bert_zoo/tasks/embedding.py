"""One vector for a text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.data import sentences
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.layers import heads
from keras_bert_zoo.tasks.base import Features, Outputs, Row, Settings, Windows
from keras_bert_zoo.tasks.task import Task


@dataclass(frozen=True)
class EmbedderSettings(Settings):
    max_seq_length: int = 512
    pooling: str = "mean"
    normalize: bool = False

    def __post_init__(self) -> None:
        require(self.pooling in ("mean", "cls"), f'pooling is mean or cls, not "{self.pooling}".')


@keras.saving.register_keras_serializable("keras_bert_zoo")
class TextEmbedder(Task):
    """`predict` gives [examples, hidden]. A sentence-transformers folder sets the pooling.

    >>> model = zoo.TextEmbedder.from_pretrained("bert-tiny", pooling="mean", normalize=True)
    >>> model.predict(["A cat", "A kitten"]).shape
    (2, 128)
    """

    task_name = "embedding"
    settings_class = EmbedderSettings
    reader = sentences.read_texts
    raw_output = "embedding"

    def make_head(self) -> heads.Head:
        return heads.PoolingHead(self.encoder.config, self.settings.pooling)

    def logits(self, batch: Any, seed: tf.Tensor | None = None) -> tf.Tensor:
        vectors = super().logits(batch, seed)
        return tf.math.l2_normalize(vectors, axis=1) if self.settings.normalize else vectors

    def activate(self, logits: tf.Tensor) -> tf.Tensor:
        return logits

    def combine(self, logits: Sequence[tf.Tensor]) -> NoReturn:
        raise InputError("different models' embeddings cannot be averaged.")

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        return {"embedding": logits}

    def collect(self, rows: Sequence[Row]) -> np.ndarray:
        vectors = np.array([row["embedding"] for row in rows], np.float32)
        return vectors.reshape(-1, self.encoder.config.hidden_size)

    @classmethod
    def check_trainable(cls) -> NoReturn:
        raise InputError(
            "an embedder has no loss, so it cannot be trained or evaluated. Train a regressor or a "
            "classifier on your pairs, then load its folder with TextEmbedder.from_pretrained."
        )
