"""A `Predictor` as Apache Beam's `ModelHandler`. Users import it from `keras_bert_zoo.beam`."""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from apache_beam.ml.inference import base

from keras_bert_zoo.backend import startup
from keras_bert_zoo.errors import require
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.prediction.runtimes.opening import engine_for_batches

# A worker's threads share the model, and one batch keeps all of its cores busy.
_ONE_AT_A_TIME = threading.Lock()


class ModelHandler(base.ModelHandler[Any, base.PredictionResult, Any]):
    """A handler for `RunInference`, which then loads the model once in each process.

    An element is a text, or a dict of the task's inputs. Its result's `inference` is the row that
    `zoo.Predictor` gives. Wrap the handler in Beam's `KeyedModelHandler` for elements with a key.

    Args:
        source: A model's name or folder, an export's folder or a server's URL, as the workers
            can reach it.
        batch_size: The most elements in one batch.
        **options: Those of `zoo.Predictor`, such as `precision` or `redact`.
    """

    def __init__(
        self, source: str | os.PathLike[str] | Sequence[str], batch_size: int = 64, **options: Any
    ) -> None:
        super().__init__()
        self._source, self._batch_size, self._options = source, batch_size, options

    def load_model(self) -> Any:
        startup.share_gpus()
        precision, runtime = self._options.get("precision"), self._options.get("runtime", "auto")
        runtime = engine_for_batches(self._source, precision, runtime)
        options: dict[str, Any] = self._options | {"runtime": runtime}
        return Predictor(self._source, **options)

    def batch_elements_kwargs(self) -> Mapping[str, Any]:
        return {"max_batch_size": self._batch_size}

    def run_inference(
        self, batch: Sequence[Any], model: Any, inference_args: dict[str, Any] | None = None
    ) -> list[Any]:
        require(not inference_args, "give the handler its options, and not inference_args.")
        with _ONE_AT_A_TIME:
            return self._answer(batch, model)

    def _answer(self, batch: Sequence[Any], model: Any) -> list[Any]:
        return list(map(base.PredictionResult, batch, model(list(batch), self._batch_size)))
