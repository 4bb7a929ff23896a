"""XLM-RoBERTa (Conneau et al. 2020): RoBERTa with a unigram tokenizer."""

import dataclasses

from keras_bert_zoo.families import roberta
from keras_bert_zoo.families.family import sized

FAMILY = dataclasses.replace(
    roberta.FAMILY,
    model_type="xlm-roberta",
    class_prefix="XLMRoberta",
    weight_prefix="roberta",
    usual={**roberta.FAMILY.usual, "vocab_size": 250002},
    models={
        "FacebookAI/xlm-roberta-base": sized(12, 768),
        "FacebookAI/xlm-roberta-large": sized(24, 1024),
    },
    vocabulary_kind="unigram",
    keras_nlp_fixes=None,
)
