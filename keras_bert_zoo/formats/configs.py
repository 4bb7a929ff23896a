"""Hugging Face's config.json, to and from an `EncoderConfig`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import InputError, listing, located, require
from keras_bert_zoo.families import BY_MODEL_TYPE, FAMILIES
from keras_bert_zoo.families.family import Family, ReleasedSpelling
from keras_bert_zoo.specs.declaring import field_names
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
        except (TypeError, AttributeError) as error:
            raise InputError(str(error)) from None


def family_of(stored: Mapping[str, Any]) -> Family:
    name = stored.get("model_type", "bert")  # the first configs did not say
    require(
        name in BY_MODEL_TYPE, f'"{name}" models are not supported, only {listing(FAMILIES, 99)}.'
    )
    return BY_MODEL_TYPE[name]


def _dotted(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the nested values too, under keys such as outer.inner."""
    nested = ((key, _dotted(value)) for key, value in stored.items() if isinstance(value, dict))
    return {**stored} | {f"{key}.{k}": v for key, inner in nested for k, v in inner.items()}


def _without_nulls(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in stored.items() if value is not None}


def _in_native_keys(released: ReleasedSpelling, stored: dict[str, Any]) -> dict[str, Any]:
    """Leaves `auto_map` out if it names only the classes that the family was released with."""
    config = released.native_config(stored)
    classes = (str(path).rpartition(".")[2] for path in config.get("auto_map", {}).values())
    if all(name.startswith(released.class_prefixes) for name in classes):
        config.pop("auto_map", None)
    rope = config["rope_parameters"]
    kind = rope.get("rope_type", "linear")
    require(kind in ("default", "linear"), f'rope_type "{kind}" is not supported.')
    return config | {"rope_parameters": rope | ({"factor": None} if kind == "default" else {})}


def _parse(stored: Mapping[str, Any]) -> EncoderConfig:
    family = family_of(stored)
    if family.released:
        stored = _in_native_keys(family.released, _without_nulls(stored))
    stored = _without_nulls(_dotted(stored))
    for key in ("pruned_heads", "auto_map", "quantization_config"):
        require(not stored.get(key), f"a model with {key} is not supported.")
    positions = {"position_embedding_type": "absolute"} if family.has_position_kinds else {}
    for key, only in {**positions, **family.config_demands}.items():
        require(stored.get(key, only) == only, f'{key} "{stored.get(key)}" is not supported.')
    for key, only in family.config_statements.items():
        is_same = _as_set(stored.get(key)) == _as_set(only)
        require(is_same, f'{key} "{stored.get(key)}" is not supported, only "{only}".')
    stored |= {old: stored[new] for new, old in family.config_aliases.items() if new in stored}

    keys = {**_SHARED_KEYS, **family.config_keys}
    fields = {**family.config_defaults} | {o: stored[t] for o, t in keys.items() if t in stored}
    for name in {"activation", "pooler_activation", "convolution_activation"} & fields.keys():
        fields[name] = _ACTIVATION_NAMES.get(fields[name], fields[name])
    if family.counts_positions_from_padding:
        fields["first_position"] = stored.get("pad_token_id", 1) + 1
    if "global_every" in keys and "layer_types" in stored:
        fields["global_every"] = _period(stored["layer_types"])
    fields.setdefault("head_dropout_rate", fields.get("dropout_rate", 0.1))
    return EncoderConfig(family=family.model_type, **fields)


def _as_set(value: Any) -> set[str]:
    """Parses a list, or a text such as "p2c|c2p"."""
    items = value if isinstance(value, list) else str(value).split("|")
    return {str(item).strip().lower() for item in items}


def _period(layer_types: list[str]) -> int:
    is_global = [kind == "full_attention" for kind in layer_types]
    every = [*is_global, True].index(True, 1)
    require(
        is_global == [layer % every == 0 for layer in range(len(is_global))],
        "layer_types must have full attention in the first layer, and then at equal steps.",
    )
    return every


# Any other field needs a key of the family's own, or else must have its default.
_STATED_BY_EVERY_FAMILY = {
    *("family", "vocab_size", "hidden_size", "num_layers", "num_heads", "intermediate_size"),
    *("max_positions", "first_position", "num_segments", "activation", "layer_norm_epsilon"),
    *("dropout_rate", "attention_dropout_rate", "head_dropout_rate", "initializer_range"),
}


def render(config: EncoderConfig, vocabulary: Vocabulary) -> dict[str, Any]:
    family = FAMILIES[config.family]
    keys = {**_SHARED_KEYS, **family.config_keys}
    for name in {*field_names(config)} - _STATED_BY_EVERY_FAMILY - keys.keys():
        usual = family.config_defaults.get(name, getattr(EncoderConfig, name))
        require(getattr(config, name) == usual, f"a {config.family} config cannot say {name}.")
    stored = {"model_type": config.family} | {t: getattr(config, o) for o, t in keys.items()}
    stored |= family.config_statements
    if base := stored.pop("rope_parameters.rope_theta", None):
        factor = stored.pop("rope_parameters.factor")
        scaling = {"rope_type": "linear", "factor": factor} if factor else {"rope_type": "default"}
        stored["rope_parameters"] = {"rope_theta": base, **scaling}
    stored |= {key: "gelu_new" for key, value in stored.items() if value == "gelu_tanh"}
    if "embedding_size" in keys:
        stored[keys["embedding_size"]] = config.table_width
    stored["pad_token_id"] = vocabulary.ids[vocabulary.pad_token]
    if family.counts_positions_from_padding:
        stored["pad_token_id"] = config.first_position - 1
    if not vocabulary.is_wordpiece or family.counts_positions_from_padding:
        stored["bos_token_id"] = vocabulary.ids[vocabulary.cls_token]
        stored["eos_token_id"] = vocabulary.ids[vocabulary.sep_token]
    return stored
