"""Queries an export in this process."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import cpu_features
from keras_bert_zoo.errors import InputError, located, require
from keras_bert_zoo.exporting import request_limits
from keras_bert_zoo.exporting.session import LoadedExport
from keras_bert_zoo.exporting.tf_serving import DESCRIPTION
from keras_bert_zoo.exporting.versions import find_version
from keras_bert_zoo.files import text_file
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.specs.versions import check_format_version
from keras_bert_zoo.tasks import loading


class LocalExport:
    def __init__(self, path: Path) -> None:
        version = find_version(path)
        if version is None or not (version / DESCRIPTION).exists():
            raise InputError(f"{path}: not an export that `bert-zoo export` wrote.")
        description = text_file.read_json_object(version / DESCRIPTION)
        check_format_version(description, version / DESCRIPTION)
        require(description["task"], f"{path}: holds a model that is not one of the tasks.")
        self.task = loading.task_class(description["task"])
        self.settings: dict[str, Any] = description["settings"]
        self.version, self.precision = version, description.get("precision", "float32")
        with located(version):
            cpu_features.require_ops(self.precision)
        try:
            # Fused matmuls pay only in the server's environment.
            self.loaded = LoadedExport(str(version), fuses_ops=False)
        except (OSError, RuntimeError, ValueError, tf.errors.OpError) as error:
            cause = f"the SavedModel is damaged or cut off ({type(error).__name__})"
            raise InputError(f"{version}: {cause}. Copy or export it again.") from error

    def predict_batch(self, x: dict[str, list[Any]]) -> list[Prediction]:
        request = self.task.example_spec.request(x)
        named = ("text", "text_pair", "query", "passage")
        signature = next((n for n in named if self._inputs(n) == set(request)), "serving_default")
        if signature == "serving_default" and set(request) <= {"query", "passage"}:
            request = {"text": next(iter(request.values()))}  # there is no prompt for them
        try:
            outputs = self.loaded.call(signature, request)
        except tf.errors.InvalidArgumentError as error:
            if not (refusal := request_limits.refusal_in(error)):
                raise
            advice = " See --eval_batch_size." if "in parts" in refusal else ""
            raise InputError(f"{self.version}: {refusal}{advice}") from None
        echoed = {n: np.array(request[n]) for n in self.task.private_outputs if n in request}
        return self.task.unbatch(outputs | echoed)

    def _inputs(self, signature: str) -> set[str]:
        offered = self.loaded.signatures
        return set(offered[signature].inputs) if signature in offered else set()
