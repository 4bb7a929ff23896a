"""Runs an export in this process, with its encoder in LiteRT."""

import threading
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from keras_bert_zoo.formats.export_folder import sample_instance
from keras_bert_zoo.inference.litert.signatures import LiteRtSignatures
from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.prediction.runtimes.base import Request, SignatureRuntime
from keras_bert_zoo.prediction.runtimes.local_export import LocalExport


class LiteRtRuntime(LocalExport):
    engine = "litert"
    calls_at_once = 2  # so that no core waits while one batch is tokenized, or its last slice runs

    def __init__(
        self, path: Path, lanes: int, open_saved_model: Callable[[], SignatureRuntime]
    ) -> None:
        """The SavedModel is opened only once a signature that LiteRT lacks is called."""
        super().__init__(path)
        assert self.settings
        self._loaded = LiteRtSignatures(
            self.version, self.description, self.settings, self.bounds, lanes
        )
        self._open_saved_model, self._opening = open_saved_model, threading.Lock()
        self._saved_model: SignatureRuntime | None = None

    def metadata(self) -> Mapping[str, Any]:
        return self._loaded.manifest.signatures

    def call(self, request: Request, lane: int = 0) -> Outputs:
        if request.signature in self._loaded.manifest.covered:
            return self._loaded.call(*request, lane)
        return self._fallback().call(request, lane)

    def _fallback(self) -> SignatureRuntime:
        with self._opening:
            self._saved_model = self._saved_model or self._open_saved_model()
        return self._saved_model

    def warm(self, signatures: Collection[str]) -> None:
        if self._loaded.manifest.framing:  # whose signatures share all that there is to warm
            sample = {name: [value] for name, value in sample_instance(self.version).items()}
            self.call(Request("serving_default", sample))
        else:
            super().warm(signatures)
