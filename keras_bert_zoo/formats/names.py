"""Our weights' names beside those of Hugging Face's models."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from keras_bert_zoo.errors import InputError, listing
from keras_bert_zoo.families import FAMILIES
from keras_bert_zoo.formats.checkpoint import Weight
from keras_bert_zoo.specs import tasks
from keras_bert_zoo.specs.encoder import EncoderConfig


class Stored(NamedTuple):
    """Where one of our weights lies in a file."""

    names: tuple[str, ...]  # three for query, key and value, which are one weight here
    transposed: bool = False


NameMap = dict[str, Stored]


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
    block, heads = FAMILIES[config.family].block_names, FAMILIES[config.family].head_names
    parts = {
        "attention/qkv": block.query_key_value,
        "attention/out": [block.attention_out],
        **{n: [getattr(block, n)] for n in ("attention_norm", "expand", "contract", "output_norm")},
    }
    for index in range(config.num_layers):
        inside = prefix + block.block.format(index=index)
        for part, layers in parts.items():
            names |= _layer(f"encoder/block_{index}/{part}", *(f"{inside}.{n}" for n in layers))

    # Each family has a dense layer between [CLS] and the logits, under a name of its own.
    head, pooler, logits = tasks.head_of(task), heads.pooler.format(encoder=prefix), "classifier"
    if head == tasks.SEQUENCE and heads.classifier:
        pooler, logits = heads.classifier
    names |= _layer("encoder/pooler", pooler)
    if head == tasks.MASKED_LM:
        names |= _layer("head/transform", heads.masked_lm_transform)
        names |= _layer("head/norm", heads.masked_lm_norm)
        names["head/bias"] = Stored((heads.masked_lm_bias,))
        names |= _layer("next_sentence", "cls.seq_relationship")
    elif head != tasks.NO_HEAD:
        names |= _layer("head/logits", "qa_outputs" if head == tasks.SPAN else logits)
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
