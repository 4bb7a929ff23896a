"""Runs an export in this process, in a TensorFlow session."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_bert_zoo.backend import cpu_features, startup
from keras_bert_zoo.backend.failures import refusing_rows
from keras_bert_zoo.backend.session import LoadedExport
from keras_bert_zoo.errors import InputError, located, log
from keras_bert_zoo.formats import interfaces
from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.prediction.runtimes.base import Request
from keras_bert_zoo.prediction.runtimes.local_export import LocalExport


class SavedModelRuntime(LocalExport):
    engine = "tensorflow"

    def __init__(self, path: Path, lanes: Sequence[str] = ()) -> None:
        """Each lane is a thread pool, which the runtimes that name it share."""
        super().__init__(path)
        version = self.version
        if self.precision == "int8" and self.description.get("needs") != cpu_features.ANY:
            with located(version):
                cpu_features.require_int8_ops()
        try:
            fuses_ops = startup.are_weights_frozen() or startup.has_gpu()
            self._loaded = LoadedExport(str(version), fuses_ops, lanes)
        except (OSError, RuntimeError, ValueError, tf.errors.OpError) as error:
            cause = f"the SavedModel is damaged or truncated ({type(error).__name__})"
            raise InputError(f"{version}: {cause}. Copy or export it again.") from error
        if "_QuantizedMatMul" in self._loaded.ops:
            log.warning(
                "%s: this older form of int8 is very slow on a processor without VNNI. Export the "
                "model again.",
                version,
            )

    def metadata(self) -> Mapping[str, Any]:
        return interfaces.as_json(self._loaded.signatures)

    @refusing_rows()
    def call(self, request: Request, lane: int = 0) -> Outputs:
        return self._loaded.call(*request, lane)
