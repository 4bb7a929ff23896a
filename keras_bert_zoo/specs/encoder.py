"""An encoder's shape and numerics."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from keras_bert_zoo.errors import require
from keras_bert_zoo.families import FAMILIES
from keras_bert_zoo.families.family import HeadStyle
from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.declaring import Declared, setting

MAX_PARAMETERS = 20_000_000_000


@dataclass(frozen=True)
class EncoderConfig(Declared):
    """An encoder's shape and numerics. The defaults are BERT-base, uncased."""

    family: str = setting("bert", check=checks.one_of(*FAMILIES))
    vocab_size: int = setting(30522, check=checks.COUNT)
    hidden_size: int = setting(768, check=checks.COUNT)
    num_layers: int = setting(12, check=checks.COUNT)
    num_heads: int = setting(12, check=checks.COUNT)
    intermediate_size: int = setting(3072, check=checks.COUNT)
    max_positions: int = setting(512, check=checks.COUNT)  # the skipped ones included
    first_position: int = 0  # RoBERTa skips two rows
    num_segments: int = 2  # 1 in RoBERTa, 0 in DistilBERT
    activation: str = setting(
        "gelu", check=checks.one_of("gelu", "gelu_tanh", "relu", "silu", "tanh")
    )
    layer_norm_epsilon: float = 1e-12
    dropout_rate: float = setting(
        0.1,
        "Of the layers, the attention and the head.",
        checks.RATE,
        commands=("finetune", "pretrain"),
    )
    attention_dropout_rate: float = setting(0.1, check=checks.RATE)
    head_dropout_rate: float = setting(0.1, check=checks.RATE)
    initializer_range: float = 0.02
    causal: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.hidden_size % self.num_heads == 0,
            f"{self.num_heads} heads do not divide the hidden size {self.hidden_size}.",
        )
        require(
            self.parameter_count <= MAX_PARAMETERS and self.num_layers <= 1000,
            f"{self.num_layers:,} layers with {self.parameter_count:,} parameters are past the "
            f"limits of 1,000 layers and {MAX_PARAMETERS:,} parameters.",
        )

    @property
    def head_style(self) -> HeadStyle:
        return FAMILIES[self.family].head_style

    @property
    def max_length(self) -> int:
        return self.max_positions - self.first_position

    @property
    def parameter_count(self) -> int:
        """Of the encoder and, in the families that are released with one, the pooler."""
        hidden, inner = self.hidden_size, self.intermediate_size
        embeddings = (self.vocab_size + self.max_positions + self.num_segments + 2) * hidden
        block = 4 * (hidden + 1) * hidden + 2 * hidden * inner + inner + 5 * hidden
        pooler = (hidden + 1) * hidden * self.head_style.is_released_with_pooler
        return embeddings + self.num_layers * block + pooler

    def override(self, **changes: Any) -> "EncoderConfig":
        """A changed copy. `dropout_rate` sets the other two rates too, unless they are given."""
        if "dropout_rate" in changes:
            rate = changes["dropout_rate"]
            changes = {"attention_dropout_rate": rate, "head_dropout_rate": rate, **changes}
        return dataclasses.replace(self, **changes)
