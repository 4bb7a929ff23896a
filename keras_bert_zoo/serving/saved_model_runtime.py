"""Queries an export in this process."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_bert_zoo.backend import cpu_features, startup
from keras_bert_zoo.errors import InputError, RefusedRows, located, log
from keras_bert_zoo.exporting import request_limits
from keras_bert_zoo.exporting.session import LoadedExport
from keras_bert_zoo.exporting.tf_serving import DESCRIPTION
from keras_bert_zoo.exporting.versions import find_version
from keras_bert_zoo.files import text_file
from keras_bert_zoo.inference.predictions import Outputs
from keras_bert_zoo.serving.runtime import Request, SignatureRuntime
from keras_bert_zoo.specs.declaring import field_names
from keras_bert_zoo.specs.serving import ServingOptions
from keras_bert_zoo.specs.versions import check_format_version


class LocalExport(SignatureRuntime):
    def __init__(self, path: Path, thread_pools: Sequence[str] = ()) -> None:
        version = find_version(path)
        if version is None or not (version / DESCRIPTION).exists():
            raise InputError(f"{path}: not an export that `bert-zoo export` wrote.")
        self.version, self.name = version, str(version)
        self.description: dict[str, Any] = text_file.read_json_object(version / DESCRIPTION)
        check_format_version(self.description, version / DESCRIPTION)
        self.describe(self.description["task"], self.description.get("settings"))
        stated = self.description.keys() & field_names(ServingOptions)
        self.options = ServingOptions(**{name: self.description[name] for name in stated})
        self.precision, self.fingerprint = (
            self.options.precision,
            self.description.get("fingerprint"),
        )
        self.version_number = int(version.name) if version.name.isdecimal() else None
        with located(version):
            cpu_features.require_ops(self.options.precision)
        try:
            self.loaded = LoadedExport(str(version), startup.are_weights_frozen(), thread_pools)
        except (OSError, RuntimeError, ValueError, tf.errors.OpError) as error:
            cause = f"the SavedModel is damaged or cut off ({type(error).__name__})"
            raise InputError(f"{version}: {cause}. Copy or export it again.") from error
        if "_QuantizedMatMul" in self.loaded.ops:
            log.warning(
                "%s: this older form of int8 is very slow on a processor without VNNI. Export the "
                "model again.",
                version,
            )
        self.inputs_by_signature = {
            name: tuple(signature.inputs) for name, signature in self.loaded.signatures.items()
        }

    def call(self, request: Request) -> Outputs:
        try:
            return self.loaded.call(*request)
        except tf.errors.InvalidArgumentError as error:
            if not (refusal := request_limits.refusal_in(error.message)):
                raise
            advice = " See --eval_batch_size." if "in parts" in refusal else ""
            raise RefusedRows(f"{self.version}: {refusal}{advice}") from None
