"""Hugging Face's config.json, to and from an `EncoderConfig`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import InputError, listing, located, require
from keras_bert_zoo.families import FAMILIES
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.vocabulary import Vocabulary

_SHARED_KEYS = {
    "vocab_size": "vocab_size",
    "max_positions": "max_position_embeddings",
    "initializer_range": "initializer_range",
}
_ACTIVATION_NAMES = {
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_python": "gelu",
    "swish": "silu",
}


def parse(stored: Mapping[str, Any], path: Path) -> EncoderConfig:
    with located(path):
        try:
            return _parse(stored)
        except TypeError as error:
            raise InputError(str(error)) from None


def _parse(stored: Mapping[str, Any]) -> EncoderConfig:
    family = stored.get("model_type", "bert")  # the first configs did not say
    require(family in FAMILIES, f'"{family}" models are not supported, only {listing(FAMILIES)}.')
    positions = stored.get("position_embedding_type") or "absolute"
    require(positions == "absolute", f'position_embedding_type "{positions}" is not supported.')
    for key in ("pruned_heads", "auto_map", "quantization_config"):
        require(not stored.get(key), f"a model with {key} is not supported.")

    keys = {**_SHARED_KEYS, **FAMILIES[family].config_keys}
    fields = dict(FAMILIES[family].config_defaults)
    fields |= {ours: stored[key] for ours, key in keys.items() if stored.get(key) is not None}
    activation = fields.get("activation", "gelu")
    fields["activation"] = _ACTIVATION_NAMES.get(activation, activation)
    if FAMILIES[family].counts_positions_from_padding:
        fields["first_position"] = stored.get("pad_token_id", 1) + 1
    fields.setdefault("head_dropout_rate", fields.get("dropout_rate", 0.1))
    return EncoderConfig(family=family, **fields)


def render(config: EncoderConfig, vocabulary: Vocabulary) -> dict[str, Any]:
    family = FAMILIES[config.family]
    keys = {**_SHARED_KEYS, **family.config_keys}
    require("causal" in keys or not config.causal, f"a {config.family} config cannot say causal.")
    stored = {"model_type": config.family} | {t: getattr(config, o) for o, t in keys.items()}
    if config.activation == "gelu_tanh":
        stored[keys["activation"]] = "gelu_new"
    stored["pad_token_id"] = vocabulary.ids[vocabulary.pad_token]
    if family.counts_positions_from_padding:
        stored["pad_token_id"] = config.first_position - 1
        stored["bos_token_id"] = vocabulary.ids[vocabulary.cls_token]
        stored["eos_token_id"] = vocabulary.ids[vocabulary.sep_token]
    return stored
