"""DistilBERT (Sanh et al. 2019)."""

from keras_bert_zoo.families.family import BlockNames, Family, HeadNames, HeadStyle, sized

_USUAL = {"num_layers": 6, "num_segments": 0, "head_dropout_rate": 0.2}

FAMILY = Family(
    "distilbert",
    "DistilBert",
    config_keys={
        "hidden_size": "dim",
        "num_layers": "n_layers",
        "num_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "activation": "activation",
        "dropout_rate": "dropout",
        "attention_dropout_rate": "attention_dropout",
        "head_dropout_rate": "seq_classif_dropout",
    },
    config_defaults=_USUAL,
    has_position_kinds=False,
    block_names=BlockNames(
        block="transformer.layer.{index}",
        query_key_value=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        attention_out="attention.out_lin",
        attention_norm="sa_layer_norm",
        expand=("ffn.lin1",),
        contract="ffn.lin2",
        output_norm="output_layer_norm",
    ),
    head_names=HeadNames(
        pooler="pre_classifier",
        masked_lm_transform="vocab_transform",
        masked_lm_norm="vocab_layer_norm",
        masked_lm_bias="vocab_projector.bias",
        masked_lm_decoder="vocab_projector",
    ),
    head_style=HeadStyle(is_released_with_pooler=False, pooler_activation="relu"),
    usual=_USUAL,
    models={
        "distilbert/distilbert-base-uncased": sized(6, 768),
        "distilbert/distilbert-base-cased": sized(6, 768, vocab_size=28996),
    },
    keras_nlp_fixes={"activation": "gelu", "layer_norm_epsilon": 1e-12},
)
