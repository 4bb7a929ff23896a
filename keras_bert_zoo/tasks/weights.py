"""Moves weights between a model's variables and a checkpoint, by name."""

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.checkpoints.checkpoint import Checkpoint
from keras_bert_zoo.errors import listing, log, require
from keras_bert_zoo.layers import parts
from keras_bert_zoo.training import strategies


def by_name(layer: keras.layers.Layer, prefix: str) -> dict[str, keras.Variable]:
    """Every variable under the path of layer names that leads to it."""
    found: dict[str, keras.Variable] = {}
    for child in layer._flatten_layers(include_self=False, recursive=False):
        found |= by_name(child, f"{prefix}/{child.name}")
    nested = {id(variable) for variable in found.values()}
    return {f"{prefix}/{v.name}": v for v in layer.weights if id(v) not in nested} | found


def draw(variables: Mapping[str, keras.Variable], deviation: float) -> None:
    """Gives the dense kernels, which were left at zero, their random start."""
    for name, variable in variables.items():
        if deviation and name.endswith("/kernel") and "lstm" not in name:
            drawn = parts.initializer(deviation)(variable.shape)
            variable.assign(strategies.from_chief(tf.distribute.get_strategy(), drawn))


def read_checked(checkpoint: Checkpoint, name: str, shape: tuple[int, ...]) -> np.ndarray:
    weight = checkpoint.weights[name]
    array, where = weight.read(), f"{checkpoint.source}: {listing(weight.stored_as)}"
    require(
        array.shape == shape,
        f"{where}: the shape is {array.shape}, but the config calls for {shape}.",
    )
    require(np.isfinite(array).all(), f"{where}: holds NaN or infinity.")
    return array


def fill(variables: Mapping[str, keras.Variable], checkpoint: Checkpoint) -> None:
    """Loads what the checkpoint has and draws the rest. Both kinds of leftover are reported."""
    for name, variable in variables.items():
        if name in checkpoint.weights:
            variable.assign(read_checked(checkpoint, name, tuple(variable.shape)))

    new = {name: v for name, v in variables.items() if name not in checkpoint.weights}
    draw(new, checkpoint.config.initializer_range)
    if new:
        log.warning("%s: left random until trained: %s.", checkpoint.source, listing(new))
    unused = [n for k, w in checkpoint.weights.items() if k not in variables for n in w.stored_as]
    if unused := [*unused, *checkpoint.unplaced]:
        log.warning("%s: not used: %s.", checkpoint.source, listing(unused))
