"""An `Inference` that also scores: the loss, the compiled metrics and the task's own."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays, private
from keras_bert_zoo.backend.failures import explained_errors
from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.errors import require
from keras_bert_zoo.files import spill
from keras_bert_zoo.inference.distributed import DistributedRunner
from keras_bert_zoo.inference.pipeline import Inference
from keras_bert_zoo.inference.predictions import Features, Outputs, Prediction
from keras_bert_zoo.inference.task_model import TaskModel
from keras_bert_zoo.text.windows import Windows
from keras_bert_zoo.training import objective
from keras_bert_zoo.training.objective import LossSums


class ScoredModel(TaskModel, Protocol):
    @property
    def inference(self) -> "ScoringInference": ...


class ScoringInference(Inference):
    def __init__(self, members: Sequence[TaskModel]) -> None:
        super().__init__(members)
        self._measure_raw = Traced(self._measure_logits)
        # A TPU runs nothing eagerly. The widths stay known, since some metrics need them.
        self._update_metrics = tf.function(
            self._update_metrics_on_replicas, reduce_retracing=True, autograph=False
        )
        self._corrupt = Traced(lambda *arguments: self.lead.objective().corrupt(*arguments))
        self.distributed_sums = DistributedRunner(
            self.lead.distribute_strategy, self._sums_of, self.width
        )

    @explained_errors()
    def evaluate(
        self,
        x: Any,
        y: Any = None,
        weights: Any = None,
        batch_size: int | None = None,
        steps: int | None = None,
        verbose: bool = False,
        callbacks: Any = None,
    ) -> tuple[dict[str, Any], Sequence[Prediction]]:
        """The scores, with the keys of metrics.json, and each example's outputs."""
        task = self.lead
        task.reset_metrics()
        sums: dict[str, float] = collections.defaultdict(float)
        chunks, count, is_spilled = [], 0, isinstance(y, spill.Lazy)
        callbacks = callbacks or keras.callbacks.CallbackList()
        batches = self.chunks((x, y, weights), batch_size, steps, "Evaluating" if verbose else "")

        def each_prediction() -> Iterator[Prediction]:
            nonlocal count
            for number, chunk in enumerate(batches):
                callbacks.on_test_batch_begin(number)
                if isinstance(chunk, arrays.ExampleColumns) and task.needs_labels:
                    outputs, loss_sums = self._predict_and_measure(chunk)
                    batch_sums = [loss_sums.sums]
                    chunks.extend([chunk] if not is_spilled else [])
                    yield from self.unbatch(outputs)
                    count += chunk.size
                else:
                    element = (
                        task.element(chunk) if isinstance(chunk, arrays.ExampleColumns) else chunk
                    )
                    batch_sums = self._measure_element(element, count)
                    count += len(element.weights)
                for name, value in itertools.chain.from_iterable(map(dict.items, batch_sums)):
                    sums[name] += float(tf.reduce_sum(value))
                callbacks.on_test_batch_end(number, objective.means(sums))

        predictions = spill.materialize(each_prediction())
        require(count, "there is no example to evaluate.")
        results = task.get_metrics_result().items()
        compiled = {name: float(value) if tf.rank(value) == 0 else value for name, value in results}
        scores = {"examples": count} | compiled | objective.means(sums)
        if predictions:
            examples = (
                arrays.ExampleColumns(x, y, weights)
                if is_spilled
                else arrays.ExampleColumns.join(chunks)
            )
            task.evaluator.check_eval_labels(examples.y or [])
            scores |= task.evaluator.score(examples, predictions)
        return task.objective().finish(scores), predictions

    def _predict_and_measure(self, chunk: arrays.ExampleColumns) -> tuple[Outputs, LossSums]:
        require(chunk.y is not None, "evaluation needs the examples' labels. Give them as y.")
        features, right = self.lead.features(chunk.x), self.lead.encode_labels(chunk, strict=False)
        outputs, windows, logits = self.traced(features)
        weights = tf.constant(chunk.weights or [1.0] * chunk.size, tf.float32)
        loss_sums = self._measure_raw(features, windows, right, weights, logits)
        objective.build_metrics(self.lead, lambda: loss_sums)
        if private.compiled_metrics(self.lead) is not None:
            self._update_metrics(*loss_sums.metric_inputs)
        return outputs, loss_sums

    def _update_metrics_on_replicas(self, *inputs: tf.Tensor) -> None:
        def update(*inputs: tf.Tensor) -> None:
            # Every replica is given the whole batch here, so only one may count it.
            is_first = tf.distribute.get_replica_context().replica_id_in_sync_group == 0
            real = inputs[-1] * tf.cast(is_first, inputs[-1].dtype)
            objective.update_metrics(self.lead, LossSums({}, (*inputs[:-1], real)))

        self.lead.distribute_strategy.run(update, args=inputs)

    def _measure_logits(
        self,
        features: Features,
        windows: Windows,
        right: Any,
        weights: tf.Tensor,
        logits: tf.Tensor,
    ) -> LossSums:
        targets = self.lead.targets(features, windows, right)
        element = Element(windows.batch, targets, windows.by_window(weights))
        items = self.lead.items(element.batch, targets, logits)
        return self.lead.item_loss().measure(element, items)

    def _measure_element(self, element: Element, first_row: int) -> list[Any]:
        require(
            len(self.members) == 1,
            "an ensemble is evaluated on raw examples with their labels, and not on token ids.",
        )
        element = self._corrupt(element, tf.constant([0, first_row], tf.int64))
        specs = tf.nest.map_structure(tf.type_spec_from_value, element)
        objective.build_metrics_for(self.lead, self.lead.objective(), specs)
        return self.distributed_sums(element)

    def _sums_of(self, element: Element) -> Outputs:
        loss_sums = self.lead.objective().measure(element, None, None)
        objective.update_metrics(self.lead, loss_sums)
        return {name: total[None] for name, total in loss_sums.sums.items()}
