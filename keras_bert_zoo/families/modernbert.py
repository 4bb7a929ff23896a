"""ModernBERT (Warner et al. 2024): rotary positions, local layers, gating, and norms first."""

from keras_bert_zoo.families.family import (
    BlockNames,
    Family,
    HeadNames,
    HeadStyle,
    OuterNames,
    sized,
)

_KINDS = {"global": "full_attention", "local": "sliding_attention"}
_BIASES = ("attention_bias", "mlp_bias", "norm_bias", "pooler_bias")
_RATES = ("dropout_rate", "attention_dropout_rate", "head_dropout_rate", "embedding_dropout_rate")
_BASE = {
    **sized(22, 768, intermediate_size=1152, vocab_size=50368, max_positions=8192, num_segments=0),
    **dict.fromkeys(_BIASES, False),
    **dict.fromkeys(_RATES, 0.0),
    "layer_norm_epsilon": 1e-5,
    "rotary_base": 160_000.0,
    "local_rotary_base": 10_000.0,
    "window": 128,
    "global_every": 3,
    "norms_first": True,
    "gated": True,
    "pooler_activation": "gelu",
}
_LARGE = sized(28, 1024, intermediate_size=2624)

FAMILY = Family(
    "modernbert",
    "ModernBert",
    weight_prefix="model",
    config_keys={
        "hidden_size": "hidden_size",
        "num_layers": "num_hidden_layers",
        "num_heads": "num_attention_heads",
        "intermediate_size": "intermediate_size",
        "activation": "hidden_activation",
        "layer_norm_epsilon": "norm_eps",
        "dropout_rate": "mlp_dropout",
        "attention_dropout_rate": "attention_dropout",
        "head_dropout_rate": "classifier_dropout",
        "embedding_dropout_rate": "embedding_dropout",
        "rotary_base": "global_rope_theta",
        "local_rotary_base": "local_rope_theta",
        "window": "local_attention",
        "global_every": "global_attn_every_n_layers",
        "attention_bias": "attention_bias",
        "mlp_bias": "mlp_bias",
        "norm_bias": "norm_bias",
        "pooler_bias": "classifier_bias",
        "pooler_activation": "classifier_activation",
        "summary": "classifier_pooling",
    },
    config_defaults=_BASE,
    config_aliases={
        f"rope_parameters.{t}.rope_theta": f"{k}_rope_theta" for k, t in _KINDS.items()
    },
    config_demands={
        **{f"rope_parameters.{kind}.rope_type": "default" for kind in _KINDS.values()},
        "rope_scaling": None,
        "decoder_bias": True,
    },
    has_position_kinds=False,
    block_names=BlockNames(
        block="layers.{index}",
        query_key_value=("attn.Wqkv",),
        attention_out="attn.Wo",
        attention_norm="attn_norm",
        expand=("mlp.Wi",),
        contract="mlp.Wo",
        output_norm="mlp_norm",
    ),
    outer_names=OuterNames(tokens="embeddings.tok_embeddings", norm="embeddings.norm"),
    head_names=HeadNames(
        pooler="head.dense",
        span_logits="classifier",
        masked_lm_bias="decoder.bias",
        masked_lm_decoder="decoder",
    ),
    head_style=HeadStyle(is_released_with_pooler=False, shares_pooler=True),
    usual=_BASE | {"summary": "mean"},
    models={
        "answerdotai/ModernBERT-base": {},
        "answerdotai/ModernBERT-large": _LARGE,
    },
    sizes={"base": {}, "large": _LARGE},
    vocabulary_kind="byte_bpe",
)
