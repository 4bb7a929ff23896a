"""Hugging Face's config.json, to and from an `EncoderConfig`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import InputError, listing, located, require
from keras_bert_zoo.settings import FAMILIES, EncoderConfig, Vocabulary

_SHARED_KEYS = {
    "vocab_size": "vocab_size",
    "max_positions": "max_position_embeddings",
    "initializer_range": "initializer_range",
}
_BERT_KEYS = _SHARED_KEYS | {
    "hidden_size": "hidden_size",
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "intermediate_size": "intermediate_size",
    "num_segments": "type_vocab_size",
    "activation": "hidden_act",
    "layer_norm_epsilon": "layer_norm_eps",
    "dropout_rate": "hidden_dropout_prob",
    "attention_dropout_rate": "attention_probs_dropout_prob",
    "head_dropout_rate": "classifier_dropout",
    "causal": "is_decoder",
}
_DISTILBERT_KEYS = _SHARED_KEYS | {
    "hidden_size": "dim",
    "num_layers": "n_layers",
    "num_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "activation": "activation",
    "dropout_rate": "dropout",
    "attention_dropout_rate": "attention_dropout",
    "head_dropout_rate": "seq_classif_dropout",
}
_ACTIVATION_NAMES = {
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_python": "gelu",
    "swish": "silu",
}


def _keys(family: str) -> dict[str, str]:
    return _DISTILBERT_KEYS if family == "distilbert" else _BERT_KEYS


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

    fields = {o: stored[t] for o, t in _keys(family).items() if stored.get(t) is not None}
    activation = fields.get("activation", "gelu")
    fields["activation"] = _ACTIVATION_NAMES.get(activation, activation)
    if family == "distilbert":
        fields = {"num_layers": 6, "head_dropout_rate": 0.2, **fields, "num_segments": 0}
    if family == "roberta":
        fields["first_position"] = stored.get("pad_token_id", 1) + 1
    fields.setdefault("head_dropout_rate", fields.get("dropout_rate", 0.1))
    return EncoderConfig(family=family, **fields)


def render(config: EncoderConfig, vocabulary: Vocabulary) -> dict[str, Any]:
    keys = _keys(config.family)
    stored = {"model_type": config.family} | {t: getattr(config, o) for o, t in keys.items()}
    if config.activation == "gelu_tanh":
        stored[keys["activation"]] = "gelu_new"
    stored["pad_token_id"] = vocabulary.ids[vocabulary.pad_token]
    if config.family == "roberta":
        stored["pad_token_id"] = config.first_position - 1  # transformers counts positions from it
        stored["bos_token_id"] = vocabulary.ids[vocabulary.cls_token]
        stored["eos_token_id"] = vocabulary.ids[vocabulary.sep_token]
    return stored
