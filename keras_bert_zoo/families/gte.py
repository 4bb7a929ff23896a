"""GTE (Zhang et al. 2024): BERT's order of norms, with rotary positions and a gated GELU."""

from typing import Any

from keras_bert_zoo.families.family import (
    BERT_KEYS,
    BlockNames,
    Family,
    HeadNames,
    HeadStyle,
    ReleasedSpelling,
)

QUERY_KEY_VALUE = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
_USUAL = {
    "vocab_size": 250048,
    "max_positions": 8192,
    "num_segments": 1,
    "attention_dropout_rate": 0.0,
    "rotary_base": 160_000.0,
    "gated": True,
    "expand_bias": False,
    "drops_expanded": True,
}


def _native_config(stored: dict[str, Any]) -> dict[str, Any]:
    if "rope_parameters" in stored:
        return stored
    config, default_base = dict(stored), 10_000.0 if "auto_map" in stored else 160_000.0
    rope = {"rope_theta": config.pop("rope_theta", default_base)}
    match config.get("rope_scaling"):
        case {"type": "ntk", "factor": factor, **others} if not others.get("mixed_b"):
            # Static NTK scaling is a larger base, and a small linear scaling of the positions.
            head_size = config.get("hidden_size", 768) // config.get("num_attention_heads", 12)
            rope = {"rope_theta": rope["rope_theta"] * factor, "factor": factor ** (2 / head_size)}
            del config["rope_scaling"]
    return config | {"rope_parameters": rope}


FAMILY = Family(
    "gte",
    "Gte",
    tokenizer_prefix="XLMRoberta",
    released=ReleasedSpelling(
        "new",
        ("New", "Gte"),
        _native_config,
        renamed={
            r"^new\.": "gte.",
            r"encoder\.layer\.": "layers.",
            r"attention\.o_proj": "self_attn.o_proj",
            "attn_ln": "post_attention_layernorm",
            "mlp_ln": "post_mlp_layernorm",
            r"lm_head\.norm": "lm_head.layer_norm",
        },
        fused={
            "attention.qkv_proj": QUERY_KEY_VALUE,
            "mlp.up_gate_proj": ("mlp.up_proj", "mlp.gate_proj"),
        },
    ),
    config_keys={field: key for field, key in BERT_KEYS.items() if field != "causal"}
    | {"rotary_base": "rope_parameters.rope_theta", "rotary_scaling": "rope_parameters.factor"},
    config_defaults=_USUAL,
    config_demands={
        "position_embedding_type": "rope",
        "layer_norm_type": "layer_norm",
        "logn_attention_scale": False,
        "pack_qkv": True,
        "rope_scaling": None,
    },
    has_position_kinds=False,
    block_names=BlockNames(
        block="layers.{index}",
        query_key_value=QUERY_KEY_VALUE,
        attention_out="self_attn.o_proj",
        attention_norm="post_attention_layernorm",
        expand=("mlp.gate_proj", "mlp.up_proj"),
        contract="mlp.down_proj",
        output_norm="post_mlp_layernorm",
    ),
    head_names=HeadNames(
        masked_lm_transform="lm_head.dense",
        masked_lm_norm="lm_head.layer_norm",
        masked_lm_bias="lm_head.decoder.bias",
        masked_lm_decoder="lm_head.decoder",
    ),
    head_style=HeadStyle(is_released_with_pooler=False, masked_lm_activation="gelu"),
    usual=_USUAL,
    vocabulary_kind="unigram",
)
