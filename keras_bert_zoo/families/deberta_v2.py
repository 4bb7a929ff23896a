"""DeBERTa-v2 and v3 (He et al. 2021, 2023): attention that tells content from position."""

from keras_bert_zoo.families.family import (
    BERT_KEYS,
    BlockNames,
    Family,
    HeadNames,
    HeadStyle,
    OuterNames,
    sized,
)

_DEFAULTS = {
    "vocab_size": 128100,
    "num_segments": 0,
    "layer_norm_epsilon": 1e-7,
    "pooler_activation": "gelu",
}
_NEWER_MASKED_LM = {
    "lm_predictions.lm_head.dense": "cls.predictions.transform.dense",
    "lm_predictions.lm_head.LayerNorm": "cls.predictions.transform.LayerNorm",
    "lm_predictions.lm_head.bias": "cls.predictions.bias",
}

FAMILY = Family(
    "deberta-v2",
    "DebertaV2",
    weight_prefix="deberta",
    config_keys={field: key for field, key in BERT_KEYS.items() if field != "causal"}
    | {
        "head_dropout_rate": "cls_dropout",
        "pooler_dropout_rate": "pooler_dropout",
        "pooler_activation": "pooler_hidden_act",
        "absolute_positions": "position_biased_input",
        "relative_buckets": "position_buckets",
        "farthest_distance": "max_relative_positions",
        "convolution_size": "conv_kernel_size",
        "convolution_activation": "conv_act",
    },
    # -1 buckets would be a row for each distance, which no released model has, and is refused.
    config_defaults=_DEFAULTS | sized(24, 1536, relative_buckets=-1),
    config_demands={"conv_groups": 1},
    config_statements={
        "relative_attention": True,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "pos_att_type": "c2p|p2c",
    },
    other_names={("legacy", False): _NEWER_MASKED_LM},
    has_position_kinds=False,
    block_names=BlockNames(
        query_key_value=tuple(f"attention.self.{part}_proj" for part in ("query", "key", "value"))
    ),
    outer_names=OuterNames(distances="encoder.rel_embeddings"),
    head_names=HeadNames(pooler="pooler.dense"),
    head_style=HeadStyle(is_released_with_pooler=False),
    usual=_DEFAULTS | {"absolute_positions": False, "relative_buckets": 256},
    models={"cross-encoder/nli-deberta-v3-xsmall": sized(12, 384)},
    vocabulary_kind="unigram",
)
