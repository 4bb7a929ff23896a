"""Runs an export in this process, in a TensorFlow session."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_bert_zoo.backend import cpu_features, startup
from keras_bert_zoo.backend.session import LoadedExport
from keras_bert_zoo.errors import InputError, RefusedRows, located, log
from keras_bert_zoo.files import text_file
from keras_bert_zoo.formats import interfaces
from keras_bert_zoo.formats.export_folder import DESCRIPTION, find_version
from keras_bert_zoo.formats.warm_up import read_warm_up
from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.prediction.runtimes.base import Request, SignatureRuntime
from keras_bert_zoo.specs.request_bounds import refusal_in
from keras_bert_zoo.specs.versions import check_format_version


class SavedModelRuntime(SignatureRuntime):
    def __init__(self, path: Path, lanes: Sequence[str] = ()) -> None:
        """Each lane is a thread pool, which the runtimes that name it share."""
        version = find_version(path)
        if version is None or not (version / DESCRIPTION).exists():
            raise InputError(f"{path}: not an export that `bert-zoo export` wrote.")
        self.version, self.name = version, str(version)
        description = text_file.read_json_object(version / DESCRIPTION)
        check_format_version(description, version / DESCRIPTION)
        super().__init__(description)
        self.precision, self.fingerprint = self.options.precision, description.get("fingerprint")
        self.version_number = int(version.name) if version.name.isdecimal() else None
        with located(version):
            cpu_features.require_ops(self.options.precision)
        try:
            self._loaded = LoadedExport(str(version), startup.are_weights_frozen(), lanes)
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

    def call(self, request: Request, lane: int = 0) -> Outputs:
        try:
            return self._loaded.call(*request, lane)
        except tf.errors.InvalidArgumentError as error:
            cause = refusal_in(error.message) or error.message.splitlines()[0][:300]
            raise RefusedRows(cause) from None

    def warm(self, signatures: Collection[str]) -> None:
        for signature, inputs in read_warm_up(self.version):
            if signature in signatures:
                self._loaded.call(signature, inputs)
