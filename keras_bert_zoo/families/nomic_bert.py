"""NomicBERT (Nussbaum et al. 2024): GTE's blocks, with a SiLU gate and no biases."""

from typing import Any

from keras_bert_zoo.families import gte
from keras_bert_zoo.families.family import Family, HeadNames, HeadStyle, ReleasedSpelling

_USUAL = {
    "vocab_size": 30528,
    "max_positions": 2048,
    "activation": "silu",
    "dropout_rate": 0.0,
    "attention_dropout_rate": 0.0,
    "rotary_base": 1000.0,
    "gated": True,
    "attention_bias": False,
    "mlp_bias": False,
}
_GPT2_KEYS = {
    "n_embd": "hidden_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_inner": "intermediate_size",
    "n_positions": "max_position_embeddings",
    "layer_norm_epsilon": "layer_norm_eps",
    "resid_pdrop": "hidden_dropout_prob",
    "attn_pdrop": "attention_probs_dropout_prob",
}
_ARE_OFF = (
    *("causal", "prenorm", "parallel_block", "use_rms_norm", "rotary_emb_interleaved"),
    *("qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "moe_every_n_layers"),
)


def _native_config(stored: dict[str, Any]) -> dict[str, Any]:
    config = stored | {new: stored[old] for old, new in _GPT2_KEYS.items() if old in stored}
    rope = stored.get("rope_parameters", {"rope_theta": stored.get("rotary_emb_base", 1000.0)})
    # Dynamic NTK scaling begins past the trained length, so the model is held to that.
    if stored.get("rotary_scaling_factor") or rope.get("rope_type") == "dynamic":
        trained = stored.get("max_trained_positions", stored.get("max_position_embeddings", 2048))
        config["max_position_embeddings"] = trained
        rope = {"rope_theta": rope.get("rope_theta")}
    return config | {"rope_parameters": rope}


FAMILY = Family(
    "nomic_bert",
    "NomicBert",
    tokenizer_prefix="Bert",
    released=ReleasedSpelling(
        "nomic_bert",
        ("NomicBert",),
        _native_config,
        renamed={
            r"^bert\.": "nomic_bert.",
            r"encoder\.layers\.": "layers.",
            "emb_ln": "embeddings.LayerNorm",
            r"attn\.out_proj": "self_attn.o_proj",
            "fc11": "up_proj",
            "fc12": "gate_proj",
            "fc2": "down_proj",
            "norm1": "post_attention_layernorm",
            "norm2": "post_mlp_layernorm",
        },
        fused={"attn.Wqkv": gte.QUERY_KEY_VALUE},
    ),
    config_keys={**gte.FAMILY.config_keys, "embedding_dropout_rate": "embd_pdrop"},
    config_defaults=_USUAL,
    config_demands={
        **dict.fromkeys(_ARE_OFF, False),
        "activation_function": "swiglu",
        "rotary_emb_fraction": 1.0,
        "rotary_emb_scale_base": None,
        "rope_scaling": None,
    },
    has_position_kinds=False,
    block_names=gte.FAMILY.block_names,
    head_names=HeadNames(masked_lm_norm="cls.predictions.transform.layer_norm"),
    head_style=HeadStyle(is_released_with_pooler=False),
    usual=_USUAL,
)
