"""What every weight format is read into and written from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.entailment import Entailment
from keras_bert_zoo.specs.tasks import SEQUENCE, head_of
from keras_bert_zoo.specs.vocabulary import Vocabulary

SETFIT_HEAD = "model_head.pkl"


class Weight(NamedTuple):
    """An array that is read only when asked for, so that loading holds one at a time."""

    read: Callable[[], np.ndarray]
    stored_as: tuple[str, ...]  # its names in the file, for messages


@dataclass(frozen=True)
class Checkpoint:
    source: str
    config: EncoderConfig
    vocabulary: Vocabulary
    weights: Mapping[str, Weight]  # by our names, such as encoder/block_0/attention/qkv/kernel
    task: str | None = None  # that the weights under head/ belong to
    settings: Mapping[str, Any] = field(default_factory=dict)  # of that task
    unplaced: tuple[str, ...] = ()  # stored weights that no model here has a place for
    entailment: Entailment | None = None  # if the head is an NLI model's, and `labels` are not its
    off_topic: str | None = None  # a classifier's detector, encoded

    def __post_init__(self) -> None:
        if len(self.vocabulary.tokens) > self.config.vocab_size:
            raise InputError(
                f"{self.source}: the tokenizer has {len(self.vocabulary.tokens):,} tokens, but the "
                f"model has embeddings for {self.config.vocab_size:,}. They do not belong together."
            )

    @property
    def has_mean_head(self) -> bool:
        """Whether it is a classifier or a regression that transformers has no class for."""
        return head_of(self.task) == SEQUENCE and self.settings.get("pooling") == "mean"

    def own_task(self) -> str | None:
        """`task`, for a user who has named none and expects what the model was made for."""
        require(
            SETFIT_HEAD not in self.unplaced,
            f"{self.source}: is a SetFit classifier. Its head, {SETFIT_HEAD}, is a pickle that can "
            "run code, so it is never loaded. Give --task=embedding for its embedder, or train a "
            "new head on that with `bert-zoo finetune --task=text-classification --few_shot`.",
        )
        return self.task
