"""MPNet (Song et al. 2020): RoBERTa's heads, and a bias by distance in the attention."""

from keras_bert_zoo.families import roberta
from keras_bert_zoo.families.family import BERT_KEYS, BlockNames, Family, sized

_FIXED = {"num_segments": 0, "first_position": 2, "distance_buckets": 32}
_LACKING = ("num_segments", "head_dropout_rate", "causal")

FAMILY = Family(
    "mpnet",
    "MPNet",
    config_keys={field: key for field, key in BERT_KEYS.items() if field not in _LACKING},
    config_defaults=_FIXED | {"vocab_size": 30527},
    config_demands={"relative_attention_num_buckets": 32},  # transformers uses no other number
    has_position_kinds=False,
    block_names=BlockNames(
        query_key_value=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        attention_out="attention.attn.o",
        attention_norm="attention.LayerNorm",
    ),
    head_names=roberta.FAMILY.head_names,
    head_style=roberta.FAMILY.head_style,
    usual=_FIXED | {"vocab_size": 30527, "max_positions": 514, "layer_norm_epsilon": 1e-5},
    models={"sentence-transformers/all-mpnet-base-v2": sized(12, 768)},
)
