"""A very small random model of each family, with its real vocabulary or the start of it."""

import dataclasses
import functools

import keras

import keras_bert_zoo as zoo
from keras_bert_zoo.families import FAMILIES as RECORDS
from keras_bert_zoo.formats import sources

SIZES = {"hidden_size": 32, "num_layers": 2, "num_heads": 2, "intermediate_size": 64}
FAMILIES = {
    "bert": ("bert-tiny", {}),
    "roberta": ("roberta-base", {}),
    "distilbert": ("bert-tiny", {}),
    "xlm-roberta": ("xlm-roberta-base", {}),
    "camembert": ("xlm-roberta-base", {}),
    "mpnet": ("all-mpnet-base-v2", {}),
    "electra": ("bert-tiny", {"embedding_size": 16}),
    "modernbert": ("ModernBERT-base", {"window": 8, "global_every": 2}),
    "gte": ("xlm-roberta-base", {"rotary_scaling": 1.5}),
    "nomic_bert": ("bert-tiny", {}),
    "deberta-v2": ("nli-deberta-v3-xsmall", {"relative_buckets": 8, "convolution_size": 3}),
}


@functools.cache
def vocabulary_of(name):
    vocabulary = sources.read_vocabulary(name)
    if not vocabulary.scores:
        return vocabulary
    tokens, scores = ((*own[:4000], own[-1]) for own in (vocabulary.tokens, vocabulary.scores))
    return dataclasses.replace(vocabulary, tokens=tokens, scores=scores)  # which end in <mask>


def make(family):
    keras.utils.set_random_seed(1)
    name, changes = FAMILIES[family]
    vocabulary = vocabulary_of(name)
    fields = {**RECORDS[family].usual, **SIZES, **changes, "vocab_size": len(vocabulary.tokens)}
    config = zoo.EncoderConfig(family, **fields, initializer_range=0.1)
    encoder = zoo.Encoder(config, pooler=zoo.MaskedLM.needs_pooler(config))
    model = zoo.MaskedLM(zoo.Tokenizer(vocabulary), encoder)
    for variable in model.weights:  # or a misplaced bias or norm would go unseen
        if variable.ndim == 1:
            variable.assign_add(keras.random.normal(variable.shape, stddev=0.1))
    return model
