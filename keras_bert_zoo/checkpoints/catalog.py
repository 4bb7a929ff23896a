"""The named models."""

import dataclasses
import re
from typing import Any, NamedTuple

from keras_bert_zoo.errors import InputError, listing
from keras_bert_zoo.settings import EncoderConfig, Vocabulary


class NamedModel(NamedTuple):
    repository: str  # on the Hugging Face Hub
    config: EncoderConfig


def _bert(layers: int, hidden: int, **changes: Any) -> EncoderConfig:
    sized = EncoderConfig(
        num_layers=layers, hidden_size=hidden, num_heads=hidden // 64, intermediate_size=4 * hidden
    )
    return dataclasses.replace(sized, **changes)


_CASED: dict[str, Any] = {"vocab_size": 28996}
_DISTILLED: dict[str, Any] = {"family": "distilbert", "num_segments": 0, "head_dropout_rate": 0.2}
_ROBERTA: dict[str, Any] = {
    "family": "roberta",
    "vocab_size": 50265,
    "max_positions": 514,
    "first_position": 2,
    "num_segments": 1,
    "layer_norm_epsilon": 1e-5,
}

_MINIATURES = {"tiny": (2, 128), "mini": (4, 256), "small": (4, 512), "medium": (8, 512)}
SIZES = _MINIATURES | {"base": (12, 768), "large": (24, 1024)}
_BY_PUBLISHER = {
    "google-bert": {
        "bert-base-uncased": _bert(12, 768),
        "bert-base-cased": _bert(12, 768, **_CASED),
        "bert-base-multilingual-uncased": _bert(12, 768, vocab_size=105879),
        "bert-base-multilingual-cased": _bert(12, 768, vocab_size=119547),
        "bert-base-chinese": _bert(12, 768, vocab_size=21128),
        "bert-large-uncased": _bert(24, 1024),
        "bert-large-cased": _bert(24, 1024, **_CASED),
        "bert-large-uncased-whole-word-masking": _bert(24, 1024),
        "bert-large-cased-whole-word-masking": _bert(24, 1024, **_CASED),
    },
    "FacebookAI": {
        "roberta-base": _bert(12, 768, **_ROBERTA),
        "roberta-large": _bert(24, 1024, **_ROBERTA),
    },
    "distilbert": {
        "distilroberta-base": _bert(6, 768, **_ROBERTA),
        "distilbert-base-uncased": _bert(6, 768, **_DISTILLED),
        "distilbert-base-cased": _bert(6, 768, **_DISTILLED, **_CASED),
    },
    "sentence-transformers": {"all-MiniLM-L6-v2": _bert(6, 384, num_heads=12)},
}

MODELS = {
    f"bert-{size}": NamedModel(
        f"google/bert_uncased_L-{layers}_H-{hidden}_A-{hidden // 64}", _bert(layers, hidden)
    )
    for size, (layers, hidden) in _MINIATURES.items()
} | {
    name: NamedModel(f"{publisher}/{name}", config)
    for publisher, configs in _BY_PUBLISHER.items()
    for name, config in configs.items()
}


def architecture(name: str, vocabulary: Vocabulary) -> EncoderConfig:
    """A named size, or layers-hidden-heads as in the paper. With byte BPE, it is a RoBERTa."""
    changes: dict[str, Any] = {"vocab_size": len(vocabulary.tokens)}
    if vocabulary.is_byte_bpe:
        first = vocabulary.ids[vocabulary.pad_token] + 1  # as transformers counts
        changes = _ROBERTA | changes | {"first_position": first, "max_positions": 512 + first}
    if name in SIZES:
        return _bert(*SIZES[name], **changes)
    if not re.fullmatch(r"\d+-\d+-\d+", name):
        raise InputError(f'no architecture "{name}". Give {listing(SIZES)}, or one like 6-768-12.')
    layers, hidden, heads = map(int, name.split("-"))
    return EncoderConfig(
        num_layers=layers,
        hidden_size=hidden,
        num_heads=heads,
        intermediate_size=4 * hidden,
        **changes,
    )
