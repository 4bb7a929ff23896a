"""Raw inputs to predictions, for a model or an ensemble: in Python, and traced into an export."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo import progress
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.batches import elements
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import require
from keras_bert_zoo.inference.distributed import DistributedRunner
from keras_bert_zoo.inference.predictions import Features, Outputs, Prediction, unpadded
from keras_bert_zoo.inference.task_model import TaskModel
from keras_bert_zoo.specs.entailment import check_pairs
from keras_bert_zoo.text.windows import Windows

BATCH_SIZE = 64
_SLICE_TOKENS = 8192  # enough to keep a GPU busy


class Inference:
    """`members` are tasks, and the first decodes. Under a strategy, all replicas share the work."""

    def __init__(self, members: Sequence[TaskModel]) -> None:
        self.members, self.lead = members, members[0]
        self.made_from = [(member.settings, member.off_topic) for member in members]  # as traced
        self._activate = Traced(self.lead.call)
        strategy, is_static = self.lead.distribute_strategy, self.lead.execution.static_shapes
        self.width = self.lead.settings.max_seq_length if is_static else None
        self.distributed_logits = DistributedRunner(
            strategy, lambda e: self.lead.logits(e.batch), self.width
        )
        self.traced: Callable[[Features], Any] = Traced(self.respond)
        self.on_one_device = self.traced  # replicas give only logits, and so no `off_topic`
        if len(members) == 1 and (is_static or strategy.num_replicas_in_sync > 1):
            self.traced = self._respond_on_replicas
            self._windows = Traced(self.lead.windows)
            self._decode = Traced(lambda x, w, y: self._outputs(x, w, self.lead.reduce_logits(y)))

    def respond(
        self, features: Features, slice_tokens: int = _SLICE_TOKENS
    ) -> tuple[Outputs, Windows, Any]:
        """Raw inputs to a signature's outputs, and the windows and logits on the way."""
        lead, windows = self.lead, [member.windows(features) for member in self.members]
        if len(windows) == 1:
            return self.respond_to(features, windows[0], slice_tokens)
        pairs = zip(self.members, windows, strict=True)
        each = [
            member.sliced_logits(member_windows.batch, slice_tokens)
            for member, member_windows in pairs
        ]
        logits = lead.reduce_logits(lead.link.combine(each))
        return self._outputs(features, windows[0], logits), windows[0], logits

    def respond_to(
        self, features: Features, windows: Windows, slice_tokens: int
    ) -> tuple[Outputs, Windows, Any]:
        logits, others = self.lead.logits_and_outputs(windows, slice_tokens)
        return self._outputs(features, windows, logits) | others, windows, logits

    def _outputs(self, features: Features, windows: Windows, logits: Any) -> Outputs:
        return self.lead.decode(features, windows, logits) | {"truncated": windows.truncated}

    def _respond_on_replicas(self, features: Features) -> tuple[Outputs, Windows, tf.Tensor]:
        """The same in three parts, since only the host can work on strings."""
        windows = self._windows(features)
        logits = elements.stacked(self.distributed_logits(Element.of(windows.batch)))
        logits = logits[: len(windows.batch.lengths)]
        if self.lead.settings.slides:  # one for each token
            logits = logits[:, : windows.batch.input_ids.shape[1]]
        return self._decode(features, windows, logits), windows, logits

    def unbatch(self, outputs: Outputs) -> list[Prediction]:
        return unpadded({name: value.numpy() for name, value in outputs.items()})

    def predict_batch(
        self, x: dict[str, list[Any]], needs_off_topic: bool = False
    ) -> list[Prediction]:
        respond = self.on_one_device if needs_off_topic and self.lead.off_topic else self.traced
        return self.unbatch(respond(self.lead.features(x))[0])

    def predict(
        self,
        x: Any,
        batch_size: int | None,
        steps: int | None,
        verbose: bool,
        callbacks: Any = None,
    ) -> Any:
        all_predictions, raw, callbacks = [], [], callbacks or keras.callbacks.CallbackList()
        callbacks.on_predict_begin()
        chunks = self.chunks((x, None, None), batch_size, steps, "Predicting" if verbose else "")
        for number, chunk in enumerate(chunks):
            callbacks.on_predict_batch_begin(number)
            if isinstance(chunk, arrays.ExampleColumns):
                check_pairs(self.lead.settings, chunk.x)
                all_predictions += (predictions := self.predict_batch(chunk.x))
                outputs = self.lead.format_predictions(predictions) if callbacks.callbacks else None
            else:
                raw.append(outputs := self._activate(chunk.batch))
            callbacks.on_predict_batch_end(number, {"outputs": outputs})
        callbacks.on_predict_end()
        return (
            elements.stacked(raw).numpy() if raw else self.lead.format_predictions(all_predictions)
        )

    def chunks(
        self, data: tuple[Any, Any, Any], batch_size: int | None, steps: int | None, shown_as: str
    ) -> Iterator[arrays.ExampleColumns | Element]:
        """Yields batches of x, y and weights: raw examples, or the output of `preprocess`."""
        x, batch_size, total = data[0], batch_size or BATCH_SIZE, None
        chunks: Iterator[Any]
        if isinstance(x, tf.data.Dataset):
            endless = x.cardinality() == tf.data.INFINITE_CARDINALITY
            require(steps or not endless, "the dataset is endless. Give the number of steps.")
            dataset = elements.in_batches(x, self.lead.example_spec.ranks, batch_size)
            unpacked = map(keras.utils.unpack_x_y_sample_weight, dataset)
            is_ready = elements.is_preprocessed
            chunks = (
                Element.of(*e) if is_ready(e[0]) else arrays.ExampleColumns.of(*e) for e in unpacked
            )
        elif elements.is_preprocessed(x):
            chunks = iter([Element.from_arrays(*data)])
        else:
            rows = self.lead.checked_examples(*data)
            chunks, total = rows.chunks(batch_size), rows.size
        with progress.bar(shown_as, total, bool(shown_as)) as bar:
            for chunk in itertools.islice(chunks, steps):
                yield chunk
                bar.update(
                    chunk.size if isinstance(chunk, arrays.ExampleColumns) else len(chunk.weights)
                )
