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
_ACTIVATION = checks.one_of("gelu", "gelu_tanh", "relu", "silu", "tanh")


@dataclass(frozen=True)
class EncoderConfig(Declared):
    """An encoder's shape and numerics. The defaults are BERT-base, uncased.

    Args:
        family: The model type, as config.json has it, such as "bert" or "modernbert".
        vocab_size: The size of the vocabulary.
        hidden_size: The size of each token's vector.
        num_layers: The number of Transformer blocks.
        num_heads: The number of attention heads in each block.
        intermediate_size: The hidden size of a block's feed-forward network.
        max_positions: The number of position embeddings, including any that are skipped.
        first_position: The first token's position. RoBERTa's is 2.
        num_segments: The number of segment (token type) embeddings: 1 in RoBERTa, 0 in DistilBERT.
        activation: "gelu", "gelu_tanh", "relu", "silu" or "tanh".
        layer_norm_epsilon: The constant that layer normalization adds to the variance.
        dropout_rate: The dropout rate of the hidden states.
        attention_dropout_rate: The dropout rate of the attention probabilities.
        head_dropout_rate: The dropout rate before a head's last layer.
        initializer_range: The standard deviation of new weights, before truncation.
        causal: Whether each token attends only to itself and earlier ones.
        embedding_size: The size of the embeddings, if they are projected to `hidden_size`.
        embedding_dropout_rate: The dropout rate of the embeddings, by default `dropout_rate`.
        distance_buckets: The number of buckets of a relative position bias, as in MPNet.
        rotary_base: The base of rotary position embeddings, which replace the absolute ones.
        local_rotary_base: The same for the layers with sliding-window attention.
        window: The size of sliding-window attention. A token sees half of it to each side.
        global_every: Every nth layer, from the first, has full attention. Others have the window.
        norms_first: Whether blocks are pre-norm, with a last norm after them.
        gated: Whether the feed-forward network is a gated linear unit.
        attention_bias: Whether the attention's projections have biases.
        mlp_bias: Whether the feed-forward network has biases.
        norm_bias: Whether layer normalization has a bias.
        pooler_bias: Whether the pooler has a bias.
        pooler_activation: The pooler's activation, by default the family's.
        summary: The pooler's input: "cls" or "mean".
        absolute_positions: Whether there are absolute position embeddings, unless they are rotary.
        relative_buckets: The number of DeBERTa's relative position buckets to each side.
        farthest_distance: The largest distance that those tell apart. Below 1, `max_positions`.
        convolution_size: The kernel size of DeBERTa-v2's convolution, or 0 for none.
        convolution_activation: That convolution's activation.
        pooler_dropout_rate: The dropout rate before a classifier's pooler.
        rotary_scaling: The factor of linear position scaling, which divides the rotary frequencies.
        expand_bias: Whether the feed-forward network's first layer has a bias, given `mlp_bias`.
        drops_expanded: Whether a post-norm block has dropout inside its feed-forward network too.

    >>> config = zoo.EncoderConfig(hidden_size=64, num_layers=2, num_heads=2, intermediate_size=256)
    >>> len(zoo.Encoder(config).blocks)
    2
    """

    section = "Model"

    family: str = setting(
        "bert",
        "The family of a model that starts from scratch. By default it is BERT, RoBERTa or "
        "XLM-RoBERTa, whichever has that kind of tokenizer.",
        checks.one_of(*FAMILIES),
        ("pretrain",),
    )
    vocab_size: int = setting(30522, check=checks.COUNT)
    hidden_size: int = setting(768, check=checks.COUNT)
    num_layers: int = setting(12, check=checks.COUNT)
    num_heads: int = setting(12, check=checks.COUNT)
    intermediate_size: int = setting(3072, check=checks.COUNT)
    max_positions: int = setting(512, check=checks.COUNT)
    first_position: int = 0
    num_segments: int = 2
    activation: str = setting("gelu", check=_ACTIVATION)
    layer_norm_epsilon: float = 1e-12
    dropout_rate: float = setting(
        0.1,
        "The dropout rate of the layers, the attention and the head.",
        checks.RATE,
        commands=("finetune", "pretrain"),
    )
    attention_dropout_rate: float = setting(0.1, check=checks.RATE)
    head_dropout_rate: float = setting(0.1, check=checks.RATE)
    initializer_range: float = 0.02
    causal: bool = False
    embedding_size: int | None = setting(None, check=checks.COUNT)
    embedding_dropout_rate: float | None = setting(None, check=checks.RATE)
    distance_buckets: int | None = setting(None, check=checks.EVEN)
    rotary_base: float | None = setting(None, check=checks.POSITIVE)
    local_rotary_base: float | None = setting(None, check=checks.POSITIVE)
    window: int | None = setting(None, check=checks.COUNT)
    global_every: int = setting(1, check=checks.COUNT)
    norms_first: bool = False
    gated: bool = False
    attention_bias: bool = True
    mlp_bias: bool = True
    norm_bias: bool = True
    pooler_bias: bool = True
    pooler_activation: str | None = setting(None, check=_ACTIVATION)
    summary: str = setting("cls", check=checks.one_of("cls", "mean"))
    absolute_positions: bool = True
    relative_buckets: int | None = setting(None, check=checks.COUNT)
    farthest_distance: int = -1
    convolution_size: int = setting(0, check=checks.NOT_NEGATIVE)
    convolution_activation: str = setting("tanh", check=_ACTIVATION)
    pooler_dropout_rate: float = setting(0.0, check=checks.RATE)
    rotary_scaling: float | None = setting(None, check=checks.POSITIVE)
    expand_bias: bool = True
    drops_expanded: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.hidden_size % self.num_heads == 0,
            f"{self.num_heads} heads do not divide the hidden size {self.hidden_size}.",
        )
        require(
            not self.rotary_base or self.head_size % 2 == 0,
            "rotary embeddings rotate pairs of dimensions, so each attention head needs an even "
            "size.",
        )
        require(
            not self.convolution_size or self.convolution_size % 2,
            "a convolution has as many tokens on each side, so its size must be odd.",
        )
        require(
            self.window or self.global_every == 1,
            "local layers need a window: give `window`, or set global_every to 1.",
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
    def head_size(self) -> int:
        return self.hidden_size // self.num_heads

    @property
    def table_width(self) -> int:
        return self.embedding_size or self.hidden_size

    @property
    def position_rows(self) -> int:
        """The size of the table of absolute positions, or 0 if there is none."""
        return self.max_positions if self.absolute_positions and not self.rotary_base else 0

    def is_local(self, layer: int) -> bool:
        return layer % self.global_every > 0

    @property
    def max_length(self) -> int:
        return self.max_positions - self.first_position

    @property
    def parameter_count(self) -> int:
        """The parameters of the encoder, and of the pooler if the family is released with one."""
        hidden, inner, width = self.hidden_size, self.intermediate_size, self.table_width
        norm, expanded = 1 + self.norm_bias, inner * (1 + self.gated)
        rows = self.vocab_size + self.num_segments + self.position_rows
        outer = (rows + norm) * width + ((width + 1) * hidden if width != hidden else 0)
        outer += (self.distance_buckets or 0) * self.num_heads
        outer += (2 * self.relative_buckets + norm) * hidden if self.relative_buckets else 0
        outer += (
            (self.convolution_size * hidden + 1 + norm) * hidden if self.convolution_size else 0
        )
        block = 4 * (hidden + self.attention_bias) * hidden + 2 * norm * hidden
        block += hidden * (expanded + inner)
        block += expanded * self.expand_bias + hidden if self.mlp_bias else 0
        pooler = (hidden + 1) * hidden if self.head_style.is_released_with_pooler else 0
        return outer + self.num_layers * block + pooler

    def override(self, **changes: Any) -> "EncoderConfig":
        """A changed copy. `dropout_rate` sets the other rates too, unless they are given."""
        if "dropout_rate" in changes:
            rate = changes["dropout_rate"]
            changes = {"attention_dropout_rate": rate, "head_dropout_rate": rate, **changes}
            if self.embedding_dropout_rate is not None:
                changes.setdefault("embedding_dropout_rate", rate)
            if self.pooler_dropout_rate:
                changes.setdefault("pooler_dropout_rate", rate)
        return dataclasses.replace(self, **changes)
