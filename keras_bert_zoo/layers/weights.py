"""Moves weights between a model's variables and a checkpoint, by name."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import private, strategies
from keras_bert_zoo.errors import listing, log, require
from keras_bert_zoo.formats.checkpoint import Checkpoint, Weight
from keras_bert_zoo.layers import parts
from keras_bert_zoo.specs.versions import ADAPTER_VERSION

_IN_A_BLOCK = re.compile(r"layers?[._]\d")


def _within(layer: keras.layers.Layer, path: str) -> Iterator[tuple[str, Any, keras.layers.Layer]]:
    """Yields each variable and layer, with its path and its parent."""
    children = private.layers_in(layer, recursive=False)
    nested = {id(variable) for child in children for variable in child.weights}
    yield from ((f"{path}/{v.name}", v, layer) for v in layer.weights if id(v) not in nested)
    for child in children:
        yield f"{path}/{child.name}", child, layer
        yield from _within(child, f"{path}/{child.name}")


def by_name(layer: keras.layers.Layer, prefix: str) -> dict[str, keras.Variable]:
    return {n: part for n, part, _ in _within(layer, prefix) if isinstance(part, keras.Variable)}


def _parts(layers: Mapping[str, Any], parent: Any = None) -> Iterator[tuple[str, Any, Any]]:
    for name, layer in layers.items():
        yield name, layer, parent or layer
        yield from _within(layer, name)


def trainable_exceptions(layers: Mapping[str, Any], within: Any = None) -> dict[str, bool]:
    """Returns, by path, each layer's or variable's `trainable` that differs from its parent's."""
    members = _parts(layers, within)
    return {
        path: member.trainable
        for path, member, parent in members
        if member.trainable != parent.trainable
    }


def set_trainable(layers: Mapping[str, Any], exceptions: Mapping[str, bool]) -> None:
    for path, part, _ in _parts(layers):
        if path in exceptions:
            part.trainable = exceptions[path]


def give_paths(variables: Mapping[str, keras.Variable]) -> None:
    """Keras's own know only of layers that are built in a call, and would not be distinct."""
    for name, variable in variables.items():
        private.set_path(variable, name)


def adapted(layers: Mapping[str, Any]) -> dict[str, parts.Linear]:
    """Returns, by path, the dense layers that have an adapter."""
    return {path: layer for path, layer, _ in _parts(layers) if getattr(layer, "adapter", None)}


def adapters_config(layers: Mapping[str, Any]) -> dict[str, Any]:
    """Describes the adapters for a `.keras` file, in a version that 0.1 refuses and cannot drop."""
    adapters = {path: layer.adapter.description for path, layer in adapted(layers).items()}
    return {"format_version": ADAPTER_VERSION, "adapters": adapters} if adapters else {}


def add_adapters(layers: Mapping[str, Any], described: Mapping[str, Any]) -> None:
    for path, part, _ in list(_parts(layers)):
        if path in described:
            part.enable_lora(**described[path])


def draw(variables: Mapping[str, keras.Variable], stddev: float) -> None:
    """Gives the dense kernels, which were left at zero, their random start."""
    for name, variable in variables.items():
        if stddev and name.endswith("/kernel") and "lstm" not in name:
            drawn = parts.initializer(stddev)(variable.shape)
            variable.assign(strategies.from_chief(tf.distribute.get_strategy(), drawn))


def for_checkpoint(layers: Mapping[str, Any]) -> dict[str, Weight]:
    """Returns the layers' weights by path, with any adapters merged into their kernels."""
    stored = {
        path: Weight(functools.partial(keras.ops.convert_to_numpy, variable), (path,))
        for name, layer in layers.items()
        for path, variable in by_name(layer, name).items()
        if "/adapter/" not in path
    }
    for path, layer in adapted(layers).items():
        stored[f"{path}/kernel"] = stored[f"{path}/kernel"]._replace(read=layer.merged_kernel)
    return stored


def read_checked(checkpoint: Checkpoint, name: str, shape: tuple[int, ...]) -> np.ndarray:
    weight = checkpoint.weights[name]
    array, where = weight.read(), f"{checkpoint.source}: {listing(weight.stored_as)}"
    require(
        array.shape == shape,
        f"{where}: the shape is {array.shape}, but the config calls for {shape}.",
    )
    require(np.isfinite(array).all(), f"{where}: holds NaN or infinity.")
    return array


def fill(variables: Mapping[str, keras.Variable], checkpoint: Checkpoint) -> list[str]:
    """Loads what the checkpoint has and draws the rest. Returns the names of those it drew."""
    new = {name: v for name, v in variables.items() if name not in checkpoint.weights}
    keeps_head = any(name.startswith("head/") for name in variables.keys() - new.keys())
    pooler = [name for name in new if name.startswith("encoder/pooler")]
    require(
        not (keeps_head and pooler) or "next_sentence/kernel" in new,  # whose pooler is new with it
        f"{checkpoint.source}: lacks the pooler that its head was trained on ({listing(pooler)}), "
        "so its answers would be random. Fetch or save it again, or train a new head on it with "
        "`bert-zoo finetune`.",
    )
    for name, variable in variables.items():
        if name not in new:
            variable.assign(read_checked(checkpoint, name, tuple(variable.shape)))
    draw(new, checkpoint.config.initializer_range)
    _report_leftovers(checkpoint, variables, new, keeps_head)
    return list(new)


def _report_leftovers(
    checkpoint: Checkpoint, used: Collection[str], new: Collection[str], keeps_head: bool
) -> None:
    """Fine-tuning is meant to swap one head for another, so only what else differs is a warning."""
    if body := [name for name in new if re.match("encoder/(?!pooler)", name)]:
        log.warning(
            "%s lacks these weights, which are random: %s.", checkpoint.source, listing(body)
        )
    elif new:
        log.info("%s: these weights are new, to be trained: %s.", checkpoint.source, listing(new))
    # Beside a head that is kept, an unknown weight may belong to it, as a CRF's does.
    unknown = [name for name in checkpoint.unplaced if keeps_head or _IN_A_BLOCK.search(name)]
    if unknown:
        log.warning(
            "%s has weights that this model has no place for, so its answers may differ: %s.",
            *(checkpoint.source, listing(unknown)),
        )
    unused = [n for key, w in checkpoint.weights.items() if key not in used for n in w.stored_as]
    if unused := [*unused, *(name for name in checkpoint.unplaced if name not in unknown)]:
        log.info("%s: this task does not use %s.", checkpoint.source, listing(unused, 2))
