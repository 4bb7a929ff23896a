"""Our weights' names beside those of Hugging Face's models."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from keras_bert_zoo.checkpoints.checkpoint import Weight
from keras_bert_zoo.errors import InputError, listing
from keras_bert_zoo.settings import EncoderConfig

SEQUENCE_TASKS = ("text-classification", "multi-label-classification", "regression")


class Stored(NamedTuple):
    """Where one of our weights lies in a file."""

    names: tuple[str, ...]  # three for query, key and value, which are one weight here
    transposed: bool = False


NameMap = dict[str, Stored]

_BERT_BLOCK = {
    "attention/qkv": "attention.self.query attention.self.key attention.self.value",
    "attention/out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}
_DISTILBERT_BLOCK = {
    "attention/qkv": "attention.q_lin attention.k_lin attention.v_lin",
    "attention/out": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "expand": "ffn.lin1",
    "contract": "ffn.lin2",
    "output_norm": "output_layer_norm",
}


class MaskedLmNames(NamedTuple):
    transform: str
    norm: str
    bias: str
    decoder: str  # a copy of the token embeddings, which some files store


MASKED_LM = {
    "bert": MaskedLmNames(
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions.bias",
        "cls.predictions.decoder",
    ),
    "roberta": MaskedLmNames(
        "lm_head.dense", "lm_head.layer_norm", "lm_head.bias", "lm_head.decoder"
    ),
    "distilbert": MaskedLmNames(
        "vocab_transform", "vocab_layer_norm", "vocab_projector.bias", "vocab_projector"
    ),
}


def _layer(ours: str, *theirs: str) -> NameMap:
    matrix, offset = ("gamma", "beta") if ours.endswith("norm") else ("kernel", "bias")
    return {
        f"{ours}/{matrix}": Stored(tuple(f"{name}.weight" for name in theirs), matrix == "kernel"),
        f"{ours}/{offset}": Stored(tuple(f"{name}.bias" for name in theirs)),
    }


def name_map(config: EncoderConfig, task: str | None, prefix: str) -> NameMap:
    """`prefix` stands before the encoder's names: `bert.` under a head, nothing in a bare model."""
    tables = {"tokens": "word", "positions": "position"}
    if config.num_segments:
        tables["segments"] = "token_type"
    names = {
        f"encoder/embeddings/{ours}": Stored((f"{prefix}embeddings.{theirs}_embeddings.weight",))
        for ours, theirs in tables.items()
    }
    names |= _layer("encoder/embeddings/norm", f"{prefix}embeddings.LayerNorm")
    distilled = config.family == "distilbert"
    stack, block = ("transformer", _DISTILBERT_BLOCK) if distilled else ("encoder", _BERT_BLOCK)
    for index in range(config.num_layers):
        for ours, theirs in block.items():
            layers = (f"{prefix}{stack}.layer.{index}.{name}" for name in theirs.split())
            names |= _layer(f"encoder/block_{index}/{ours}", *layers)

    # Each family has a dense layer between [CLS] and the logits, under a name of its own.
    pooler, logits = "pre_classifier" if distilled else f"{prefix}pooler.dense", "classifier"
    if config.family == "roberta" and task in SEQUENCE_TASKS:
        pooler, logits = "classifier.dense", "classifier.out_proj"
    names |= _layer("encoder/pooler", pooler)
    if task == "fill-mask":
        head = MASKED_LM[config.family]
        names |= _layer("head/transform", head.transform) | _layer("head/norm", head.norm)
        names["head/bias"] = Stored((head.bias,))
        names |= _layer("next_sentence", "cls.seq_relationship")
    elif task not in (None, "embedding"):
        names |= _layer("head/logits", "qa_outputs" if task == "question-answering" else logits)
    return names


def gather(
    names: NameMap, available: Collection[str], read: Callable[[str], np.ndarray], source: str
) -> tuple[dict[str, Weight], list[str]]:
    """Our weights out of a file's, and the file's names that are left over."""

    def weight(stored: Stored) -> Weight:
        def assemble() -> np.ndarray:
            arrays = [read(name).T if stored.transposed else read(name) for name in stored.names]
            if len({array.shape for array in arrays}) > 1:
                raise InputError(f"{source}: {listing(stored.names)} differ in shape.")
            return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)

        return Weight(assemble, stored.names)

    found = {ours: s for ours, s in names.items() if all(name in available for name in s.names)}
    missing = [
        name
        for ours, stored in names.items()
        if not ours.startswith(("encoder/pooler", "next_sentence"))
        for name in stored.names
        if name not in available
    ]
    if missing:
        raise InputError(
            f"{source}: the checkpoint lacks weights that its config calls for: "
            f"{listing(missing, most=4)}. It is damaged, or the config is another model's."
        )
    used = {name for stored in found.values() for name in stored.names}
    return {ours: weight(s) for ours, s in found.items()}, sorted(set(available) - used)


def scatter(stored: Stored, array: np.ndarray) -> Mapping[str, np.ndarray]:
    """The inverse of `gather`, for one weight."""
    arrays = np.split(array, len(stored.names), axis=-1)
    return {
        name: np.ascontiguousarray(part.T if stored.transposed else part)
        for name, part in zip(stored.names, arrays, strict=True)
    }
