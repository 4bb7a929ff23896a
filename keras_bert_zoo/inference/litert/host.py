"""Runs a signature whose tokenizing and decoding need TensorFlow, with its slices in LiteRT."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_zoo.backend.failures import refusing_rows
from keras_bert_zoo.backend.session import LoadedGraph
from keras_bert_zoo.inference.predictions import Outputs

BEFORE, AFTER = "before_", "after_"  # begin the names of a signature's two halves
CARRIED = "carried_"  # begins the name of a tensor that the first half has for the second


class HostGraph:
    def __init__(self, path: Path) -> None:
        self._graph = LoadedGraph(path.read_bytes())

    @refusing_rows()
    def call(
        self,
        signature: str,
        inputs: Mapping[str, Any],
        run_slices: Callable[[dict[str, np.ndarray]], Outputs],
    ) -> Outputs:
        if signature in self._graph.signatures:
            return self._graph.call(signature, inputs)
        batch = self._graph.call(BEFORE + signature, inputs)
        carried = {name: batch.pop(name) for name in list(batch) if name.startswith(CARRIED)}
        return self._graph.call(AFTER + signature, {**inputs, **carried, **run_slices(batch)})
