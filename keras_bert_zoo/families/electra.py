"""ELECTRA (Clark et al. 2020): BERT's blocks, over embeddings that may be narrower."""

from keras_bert_zoo.families.family import BERT_KEYS, Family, HeadNames, HeadStyle, sized

_SMALL = sized(12, 256, embedding_size=128)

FAMILY = Family(
    "electra",
    "Electra",
    config_keys=BERT_KEYS | {"embedding_size": "embedding_size"},
    config_defaults=_SMALL,
    config_demands={
        "summary_type": "first",
        "summary_use_proj": True,
        "summary_activation": "gelu",
    },
    head_names=HeadNames(
        pooler="sequence_summary.summary",
        classifier=("classifier.dense", "classifier.out_proj"),
        masked_lm_transform="generator_predictions.dense",
        masked_lm_norm="generator_predictions.LayerNorm",
        masked_lm_bias="generator_lm_head.bias",
        masked_lm_decoder="generator_lm_head",
    ),
    head_style=HeadStyle(
        is_released_with_pooler=False,
        pooler_activation="gelu",
        drops_before_pooler=True,
        masked_lm_activation="gelu",
    ),
    models={
        "google/electra-small-discriminator": _SMALL,
        "google/electra-base-discriminator": sized(12, 768, embedding_size=768),
    },
)
