"""Our weights' names beside those of Hugging Face's models."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from keras_bert_zoo.errors import InputError, listing
from keras_bert_zoo.families import FAMILIES
from keras_bert_zoo.families.family import OuterNames
from keras_bert_zoo.formats.checkpoint import Weight
from keras_bert_zoo.specs import tasks
from keras_bert_zoo.specs.encoder import EncoderConfig


class Stored(NamedTuple):
    """The location of one of our weights in a file."""

    names: tuple[str, ...]  # several where they are one weight here, as query, key and value are
    transposed: bool = False
    taps: int = 0  # of a convolution, whose kernel is a matrix [taps * inputs, outputs] here


NameMap = dict[str, Stored]


def _layer(ours: str, *theirs: str, has_bias: bool = True) -> NameMap:
    matrix, offset = ("gamma", "beta") if ours.endswith("norm") else ("kernel", "bias")
    names = {f"{ours}/{matrix}": Stored(tuple(f"{n}.weight" for n in theirs), matrix == "kernel")}
    return (
        names | {f"{ours}/{offset}": Stored(tuple(f"{n}.bias" for n in theirs))}
        if has_bias
        else names
    )


def name_map(config: EncoderConfig, task: str | None, prefix: str) -> NameMap:
    """`prefix` stands before the encoder's names: `bert.` under a head, nothing in a bare model."""
    names = _outer_names(config, prefix)
    for index in range(config.num_layers):
        names |= _block_names(config, index, prefix)
    return names | _head_names(config, tasks.head_of(task), prefix)


def _outer_names(config: EncoderConfig, prefix: str) -> NameMap:
    outer = OuterNames(*(prefix + name for name in FAMILIES[config.family].outer_names))
    tables = {
        "embeddings/tokens": outer.tokens,
        "embeddings/positions": config.position_rows and outer.positions,
        "embeddings/segments": config.num_segments and outer.segments,
        "distances": (config.distance_buckets or config.relative_buckets) and outer.distances,
    }
    names = {f"encoder/{ours}": Stored((f"{t}.weight",)) for ours, t in tables.items() if t}
    names |= _layer("encoder/embeddings/norm", outer.norm, has_bias=config.norm_bias)
    if config.table_width != config.hidden_size:
        names |= _layer("encoder/projection", outer.projection)
    if config.relative_buckets:
        names |= _layer("encoder/distances_norm", outer.distances_norm)
    if config.convolution_size:
        names |= _layer("encoder/convolution/dense", outer.convolution)
        kernel = "encoder/convolution/dense/kernel"
        names[kernel] = names[kernel]._replace(taps=config.convolution_size)
        names |= _layer("encoder/convolution/norm", outer.convolution_norm)
    if config.norms_first:
        names |= _layer("encoder/final_norm", outer.final_norm, has_bias=config.norm_bias)
    return names


def _block_names(config: EncoderConfig, index: int, prefix: str) -> NameMap:
    block = FAMILIES[config.family].block_names
    parts = {
        "attention/qkv": (block.query_key_value, config.attention_bias),
        "attention/out": ([block.attention_out], config.attention_bias),
        "attention_norm": ([block.attention_norm], config.norm_bias),
        "expand": (block.expand, config.mlp_bias and config.expand_bias),
        "contract": ([block.contract], config.mlp_bias),
        "output_norm": ([block.output_norm], config.norm_bias),
    }
    if config.norms_first and index == 0:
        del parts["attention_norm"]
    names: NameMap = {}
    inside = prefix + block.block.format(index=index)
    for part, (layers, has_bias) in parts.items():
        theirs = (f"{inside}.{layer}" for layer in layers)
        names |= _layer(f"encoder/block_{index}/{part}", *theirs, has_bias=has_bias)
    return names


def _head_names(config: EncoderConfig, head: str, prefix: str) -> NameMap:
    # Each family has a dense layer between [CLS] and the logits, under a name of its own.
    heads, is_shared = FAMILIES[config.family].head_names, config.head_style.shares_pooler
    pooler, logits = heads.pooler.format(encoder=prefix), "classifier"
    if head == tasks.SEQUENCE and heads.classifier:
        pooler, logits = heads.classifier
    names = _layer("encoder/pooler", pooler, has_bias=config.pooler_bias)
    if is_shared:
        names |= _layer("encoder/pooler_norm", heads.pooler_norm, has_bias=config.norm_bias)
    if head == tasks.MASKED_LM:
        if not is_shared:
            names |= _layer("head/transform", heads.masked_lm_transform)
            names |= _layer("head/norm", heads.masked_lm_norm)
        names["head/bias"] = Stored((heads.masked_lm_bias,))
        names |= _layer("next_sentence", "cls.seq_relationship")
    elif head != tasks.NO_HEAD:
        names |= _layer("head/logits", heads.span_logits if head == tasks.SPAN else logits)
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
            if stored.taps:
                return arrays[0].reshape(-1, arrays[0].shape[-1])
            return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)

        return Weight(assemble, stored.names)

    present = {ours: s for ours, s in names.items() if all(name in available for name in s.names)}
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
    used = {name for stored in present.values() for name in stored.names}
    return {ours: weight(s) for ours, s in present.items()}, sorted(set(available) - used)


def scatter(stored: Stored, array: np.ndarray) -> Mapping[str, np.ndarray]:
    """The inverse of `gather`, for one weight."""
    array = array.reshape(stored.taps, -1, array.shape[-1]) if stored.taps else array
    arrays = np.split(array, len(stored.names), axis=-1)
    return {
        name: np.ascontiguousarray(part.T if stored.transposed else part)
        for name, part in zip(stored.names, arrays, strict=True)
    }
