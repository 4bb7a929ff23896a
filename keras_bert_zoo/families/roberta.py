"""RoBERTa (Liu et al. 2019)."""

from keras_bert_zoo.families.family import Family, HeadNames, HeadStyle, sized

FAMILY = Family(
    "roberta",
    "Roberta",
    counts_positions_from_padding=True,
    head_names=HeadNames(
        classifier=("classifier.dense", "classifier.out_proj"),
        masked_lm_transform="lm_head.dense",
        masked_lm_norm="lm_head.layer_norm",
        masked_lm_bias="lm_head.bias",
        masked_lm_decoder="lm_head.decoder",
    ),
    head_style=HeadStyle(drops_before_pooler=True, masked_lm_activation="gelu"),
    usual={
        "vocab_size": 50265,
        "max_positions": 514,
        "first_position": 2,
        "num_segments": 1,
        "layer_norm_epsilon": 1e-5,
    },
    models={
        "FacebookAI/roberta-base": sized(12, 768),
        "FacebookAI/roberta-large": sized(24, 1024),
        "distilbert/distilroberta-base": sized(6, 768),
    },
    vocabulary_kind="byte_bpe",
    is_default=True,
    keras_nlp_fixes={"activation": "gelu", "layer_norm_epsilon": 1e-5},
)
