"""The named models."""

import re
from typing import NamedTuple

from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.families import FAMILIES
from keras_bert_zoo.families.bert import MINIATURES
from keras_bert_zoo.families.family import sized
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.vocabulary import Vocabulary

SIZES = MINIATURES | {"base": (12, 768), "large": (24, 1024)}


class NamedModel(NamedTuple):
    repository: str  # on the Hugging Face Hub
    config: EncoderConfig


MODELS = {
    family.short_names.get(repository, repository.partition("/")[2]): NamedModel(
        repository, EncoderConfig(name, **{**family.usual, **fields})
    )
    for name, family in FAMILIES.items()
    for repository, fields in family.models.items()
}


def architecture(name: str, vocabulary: Vocabulary, model_type: str | None = None) -> EncoderConfig:
    """A named size, or layers-hidden-heads. By default the vocabulary tells the family."""
    defaults = (family for family in FAMILIES.values() if family.is_default)
    family = next(f for f in defaults if f.vocabulary_kind == vocabulary.kind)
    family = FAMILIES[EncoderConfig(model_type).family] if model_type else family
    fields = {**family.usual, "vocab_size": len(vocabulary.tokens)}
    if family.counts_positions_from_padding:
        first = vocabulary.ids[vocabulary.pad_token] + 1
        fields |= {"first_position": first, "max_positions": 512 + first}
    if name in family.sizes:
        return EncoderConfig(family.model_type, **{**fields, **family.sizes[name]})
    is_shape = name in SIZES or re.fullmatch(r"\d+-\d+-\d+", name)
    require(is_shape, f'no architecture "{name}". Give {listing(SIZES)}, or one like 6-768-12.')
    layers, hidden, *heads = SIZES.get(name) or map(int, name.split("-"))
    usual = EncoderConfig(family.model_type, **family.usual)
    inner = hidden * usual.intermediate_size // usual.hidden_size
    shape = sized(layers, hidden, intermediate_size=inner)
    shape["num_heads"] = heads[0] if heads else shape["num_heads"]
    return EncoderConfig(family.model_type, **fields | shape)
