"""CamemBERT (Martin et al. 2020): XLM-RoBERTa's design, for French."""

import dataclasses

from keras_bert_zoo.families import xlm_roberta
from keras_bert_zoo.families.family import sized

FAMILY = dataclasses.replace(
    xlm_roberta.FAMILY,
    model_type="camembert",
    class_prefix="Camembert",
    models={"almanach/camembert-base": sized(12, 768, vocab_size=32005)},
    is_default=False,
)
