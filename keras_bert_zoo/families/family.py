"""What tells one family of encoders from another. The defaults are BERT's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

BERT_KEYS = {
    "hidden_size": "hidden_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "num_segments": "type_vocab_size",
    "activation": "hidden_act",
    "layer_norm_epsilon": "layer_norm_eps",
    "dropout_rate": "hidden_dropout_prob",
    "attention_dropout_rate": "attention_probs_dropout_prob",
    "head_dropout_rate": "classifier_dropout",
    "causal": "is_decoder",
}
_BERT_QKV = ("attention.self.query", "attention.self.key", "attention.self.value")


class BlockNames(NamedTuple):
    """transformers' names for the layers of a block."""

    block: str = "encoder.layer.{index}"
    query_key_value: tuple[str, ...] = _BERT_QKV
    attention_out: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    expand: tuple[str, ...] = ("intermediate.dense",)  # of two, the activated half comes first
    contract: str = "output.dense"
    output_norm: str = "output.LayerNorm"


class OuterNames(NamedTuple):
    """The same for what lies before and after the blocks, where a model has it."""

    tokens: str = "embeddings.word_embeddings"
    positions: str = "embeddings.position_embeddings"
    segments: str = "embeddings.token_type_embeddings"
    norm: str = "embeddings.LayerNorm"
    projection: str = "embeddings_project"
    distances: str = "encoder.relative_attention_bias"
    final_norm: str = "final_norm"
    distances_norm: str = "encoder.LayerNorm"
    convolution: str = "encoder.conv.conv"
    convolution_norm: str = "encoder.conv.LayerNorm"


class HeadNames(NamedTuple):
    """The same for the heads. `{encoder}` stands for the prefix of the encoder's own names."""

    pooler: str = "{encoder}pooler.dense"
    classifier: tuple[str, str] | None = None  # its own pooler and its logits, if it has a pooler
    pooler_norm: str = "head.norm"
    span_logits: str = "qa_outputs"
    masked_lm_transform: str = "cls.predictions.transform.dense"
    masked_lm_norm: str = "cls.predictions.transform.LayerNorm"
    masked_lm_bias: str = "cls.predictions.bias"
    masked_lm_decoder: str = "cls.predictions.decoder"  # a copy of the embeddings, in some files


class HeadStyle(NamedTuple):
    """The ways in which a family's heads differ, which no config.json states."""

    is_released_with_pooler: bool = True
    pooler_activation: str = "tanh"
    shares_pooler: bool = False  # whether that ends in a norm, and every head begins with it
    drops_before_pooler: bool = False  # in a classifier
    masked_lm_activation: str | None = None  # if that is not the blocks'

    @property
    def takes_next_sentence(self) -> bool:
        """A pooler that is the masked-LM head's first layer cannot be trained for another use."""
        return not self.shares_pooler


class ReleasedSpelling(NamedTuple):
    """How a family's checkpoints were released, with code of their own, before transformers had it.

    That code is never run.
    """

    model_type: str
    class_prefixes: tuple[str, ...]  # of the classes in `auto_map`
    native_config: Callable[[dict[str, Any]], dict[str, Any]]  # the same in transformers' keys
    renamed: Mapping[str, str]  # transformers' spelling, by a pattern in a weight's name
    fused: Mapping[str, tuple[str, ...]]  # the layers that one holds, in the order of its rows


@dataclass(frozen=True)
class Family:
    """Fields of `EncoderConfig` appear here by name."""

    model_type: str  # as in config.json
    class_prefix: str  # of its classes in transformers and keras-nlp
    weight_prefix: str = ""  # of the encoder's weights under a head, if not `model_type`
    tokenizer_prefix: str = ""  # of its tokenizer's class there, if not `class_prefix`
    released: ReleasedSpelling | None = None
    config_keys: Mapping[str, str] = field(default_factory=BERT_KEYS.copy)  # by field
    config_defaults: Mapping[str, Any] = field(default_factory=dict)  # where config.json is silent
    config_aliases: Mapping[str, str] = field(default_factory=dict)  # keys by a newer, dotted one
    config_demands: Mapping[str, Any] = field(default_factory=dict)  # keys with one value only
    config_statements: Mapping[str, Any] = field(default_factory=dict)  # those that must be there
    # Where a key has that value, a file's names with these patterns stand for the usual ones.
    other_names: Mapping[tuple[str, Any], Mapping[str, str]] = field(default_factory=dict)
    counts_positions_from_padding: bool = False  # its first one is the padding token's id plus 1
    has_position_kinds: bool = True  # whether transformers reads position_embedding_type
    block_names: BlockNames = BlockNames()
    outer_names: OuterNames = OuterNames()
    head_names: HeadNames = HeadNames()
    head_style: HeadStyle = HeadStyle()
    usual: Mapping[str, Any] = field(default_factory=dict)  # the fields that its models share
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # others, by Hub id
    sizes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # if not as in BERT
    short_names: Mapping[str, str] = field(default_factory=dict)  # if not the end of the Hub id
    vocabulary_kind: str = "wordpiece"
    is_default: bool = False  # for a model from scratch with that kind of vocabulary
    keras_nlp_fixes: Mapping[str, Any] | None = None  # what its backbone there has built in

    @property
    def prefix(self) -> str:
        return f"{self.weight_prefix or self.model_type}."


def sized(layers: int, hidden: int, **others: Any) -> dict[str, Any]:
    """The papers' proportions."""
    sizes = {"num_layers": layers, "hidden_size": hidden, "intermediate_size": 4 * hidden}
    return sizes | {"num_heads": hidden // 64} | others
