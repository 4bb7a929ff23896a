"""Answers an export's signatures from its files for LiteRT."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_zoo.backend import startup
from keras_bert_zoo.formats import litert_files
from keras_bert_zoo.formats.litert_files import Manifest
from keras_bert_zoo.inference.litert.interpreters import Interpreters
from keras_bert_zoo.inference.litert.rows import Framing, RowTokenizer
from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.specs.request_bounds import RequestBounds
from keras_bert_zoo.specs.serving import DESCRIPTION_SIGNATURE
from keras_bert_zoo.specs.settings import Settings


class LiteRtSignatures:
    def __init__(
        self,
        version: Path,
        description: Mapping[str, Any],
        settings: Settings,
        bounds: RequestBounds,
        lanes: int = 1,
    ) -> None:
        self.manifest = manifest = Manifest.read(version)
        self._description, self._bounds = description, bounds
        assemble = functools.partial(manifest.assemble, version)
        self._interpreters = Interpreters(assemble, manifest.outputs, lanes)
        self._strings = {
            output.name: np.array([text.encode() for text in output.strings], object)
            for output in manifest.outputs
            if output.strings is not None
        }
        self._host = None
        if manifest.framing:
            framing = Framing(**manifest.framing)
            self._rows = RowTokenizer(version / litert_files.TOKENIZER, framing, settings, bounds)
        else:
            startup.import_tensorflow_alone()
            from keras_bert_zoo.inference.litert.host import HostGraph

            self._host = HostGraph(version / litert_files.HOST_GRAPH)

    def call(self, signature: str, inputs: Mapping[str, Any], lane: int = 0) -> Outputs:
        """`signature` is one of those that the manifest covers."""
        if self._host:
            run_slices = functools.partial(self._interpreters.run, lane=lane)
            return self._host.call(self.manifest.covered[signature], inputs, run_slices)
        if signature == DESCRIPTION_SIGNATURE:
            outputs = self._described(len(inputs["text"]))
        elif signature == "tokenize":
            outputs = self._rows.batch(inputs, has_offsets=True)
        else:
            outputs = self._predicted(self._rows.batch(inputs), lane)
        self._bounds.check_reply(sum(output.size for output in outputs.values()))
        return outputs

    def _described(self, count: int) -> Outputs:
        self._bounds.check_rows(count)
        described = np.full(count, b"", object)
        described[:1] = json.dumps(self._description).encode()
        return {"description": described, "truncated": np.zeros(count, bool)}

    def _predicted(self, batch: dict[str, np.ndarray], lane: int) -> Outputs:
        self._bounds.check_reply(len(batch["lengths"]) * self._interpreters.values_in_a_row)
        outputs = self._interpreters.run(batch, lane)
        labels = {name: strings[outputs[name]] for name, strings in self._strings.items()}
        return outputs | labels | {"truncated": batch["truncated"]}
