"""The one inference path, for a model or an ensemble: in Python, and traced into an export."""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.data import arrays, batches
from keras_bert_zoo.errors import require
from keras_bert_zoo.tasks import objective
from keras_bert_zoo.tasks.base import Features, Outputs, Row, TaskDefinition, Windows
from keras_bert_zoo.text.windows import Batch
from keras_bert_zoo.training import objectives, progress
from keras_bert_zoo.training.failures import explained_errors
from keras_bert_zoo.training.spread import Spread
from keras_bert_zoo.training.traced import Traced

BATCH_SIZE = 64
_WINDOWS_AT_ONCE = 16


def window_logits(task: TaskDefinition, windows: Windows) -> tf.Tensor:
    """A long text can make hundreds of windows, so those go through the encoder a few at a time."""
    batch = task.encoder_inputs(windows)
    if "example" not in windows:
        return task.logits(batch)

    def one_part(number: tf.Tensor, parts: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        rows = slice(number * _WINDOWS_AT_ONCE, (number + 1) * _WINDOWS_AT_ONCE)
        width = tf.maximum(tf.reduce_max(batch["lengths"][rows]), 1)
        part = {n: t[rows] if n == "lengths" else t[rows, :width] for n, t in batch.items()}
        padding = [[0, 0], [0, tf.shape(batch["input_ids"])[1] - width], [0, 0]]
        return number + 1, parts.write(number, tf.pad(task.logits(part), padding))

    count = tf.maximum(-(-tf.size(batch["lengths"]) // _WINDOWS_AT_ONCE), 1)
    shape = tf.TensorShape([None, None, task.head.logits.units])
    parts = tf.TensorArray(tf.float32, count, infer_shape=False, element_shape=shape)
    _, parts = tf.while_loop(lambda n, _: n < count, one_part, (0, parts), parallel_iterations=1)
    return tf.ensure_shape(parts.concat(), shape)


class Inference:
    """`lead` decodes and scores. Under a distribution strategy, all replicas share the work."""

    def __init__(self, members: Sequence[Any]) -> None:
        self.members, self.lead = members, members[0]
        self.settings = [member.settings for member in members]  # which the traces hold
        self._measure_raw = Traced(self._measure_logits)
        self._activate = Traced(self.lead.call)
        self._corrupt = Traced(self.lead.corrupt)
        strategy, is_static = self.lead.distribute_strategy, self.lead.execution.static_shapes
        width = self.lead.settings.max_seq_length if is_static else None
        self.spread_sums = Spread(strategy, self._sums_of_batch, width)
        self.spread_logits = Spread(strategy, lambda batch, *_: self.lead.logits(batch), width)
        self._respond: Callable[[Features], Any] = Traced(self.respond)
        if len(members) == 1 and (is_static or strategy.num_replicas_in_sync > 1):
            self._respond = self._respond_on_replicas
            self._windows = Traced(self.lead.windows)
            self._decode = Traced(self._outputs)

    def respond(self, features: Features) -> tuple[Outputs, Windows, tf.Tensor]:
        """Raw inputs to a signature's outputs, and the windows and logits on the way."""
        windows = [member.windows(features) for member in self.members]
        each = list(map(window_logits, self.members, windows))
        logits = each[0] if len(each) == 1 else self.lead.combine(each)
        return self._outputs(features, windows[0], logits), windows[0], logits

    def _outputs(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        return self.lead.decode(features, windows, logits) | {"truncated": windows["truncated"]}

    def _respond_on_replicas(self, features: Features) -> tuple[Outputs, Windows, tf.Tensor]:
        """The same in three parts, since only the host can work on strings."""
        windows = self._windows(features)
        batch = self.lead.encoder_inputs(windows)
        logits = batches.stacked(self.spread_logits(batches.complete(batch)), 0)
        logits = logits[: len(batch["lengths"])]
        if "example" in windows:  # one for each token
            logits = logits[:, : batch["input_ids"].shape[1]]
        return self._decode(features, windows, logits), windows, logits

    def answer(self, x: dict[str, list[Any]]) -> list[Row]:
        return self._rows(self._respond(self.lead.features(x))[0])

    def predict(self, x: Any, batch_size: int | None, steps: int | None, verbose: bool) -> Any:
        rows, raw = [], []
        for chunk in self._chunks(x, None, None, batch_size, steps, "Predicting", verbose):
            if isinstance(chunk, arrays.Rows):
                rows += self.answer(chunk.x)
            else:
                raw.append(self._activate(chunk[0]))
        return batches.stacked(raw, 0).numpy() if raw else self.lead.collect(rows)

    @explained_errors()
    def evaluate(
        self,
        x: Any,
        y: Any = None,
        weights: Any = None,
        batch_size: int | None = None,
        steps: int | None = None,
        verbose: bool = False,
    ) -> tuple[dict[str, Any], list[Row]]:
        """The scores, with the keys of metrics.json, and each example's outputs."""
        task = self.lead
        task.check_trainable()
        task.reset_metrics()
        sums: dict[str, float] = collections.defaultdict(float)
        chunks, rows, count = [], [], 0
        for chunk in self._chunks(x, y, weights, batch_size, steps, "Evaluating", verbose):
            if isinstance(chunk, arrays.Rows) and task.needs_answers:
                require(chunk.y is not None, "evaluation needs the right answers, y.")
                features, answers = task.features(chunk.x), task.answers(chunk, strict=False)
                outputs, windows, logits = self._respond(features)
                row_weights = tf.constant(chunk.weights or [1.0] * chunk.size, tf.float32)
                measured = self._measure_raw(features, windows, answers, row_weights, logits)
                objectives.build_metrics_for(task, measured)
                task.distribute_strategy.run(self._update_metrics, args=(measured,))
                found = [measured.sums]
                chunks.append(chunk)
                rows += self._rows(outputs)
                count += chunk.size
            else:
                element = task.preprocess(*chunk) if isinstance(chunk, arrays.Rows) else chunk
                element = batches.complete(*keras.utils.unpack_x_y_sample_weight(element))
                found = self._measure_preprocessed(element, count)
                count += len(element[2])
            for name, value in itertools.chain.from_iterable(map(dict.items, found)):
                sums[name] += float(tf.reduce_sum(value))
        require(count, "there is no example to evaluate.")
        compiled = {name: _number(value) for name, value in task.get_metrics_result().items()}
        scores = {"examples": count} | compiled | objectives.means(sums)
        if chunks:
            examples = arrays.Rows.join(chunks)
            task.check_eval_answers(examples.y or [])
            scores |= task.score(examples, rows)
        return task.finish_scores(scores), rows

    def _update_metrics(self, measured: Any) -> None:
        # Every replica is given the whole batch here, so only one may count it.
        if tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group) == 0:
            objectives.update_metrics(self.lead, measured)

    def _rows(self, outputs: Outputs) -> list[Row]:
        return self.lead.rows({name: value.numpy() for name, value in outputs.items()})

    def _measure_logits(
        self,
        features: Features,
        windows: Windows,
        answers: Any,
        weights: tf.Tensor,
        logits: tf.Tensor,
    ) -> Any:
        targets = self.lead.targets(features, windows, answers)
        weights = tf.gather(weights, windows["example"]) if "example" in windows else weights
        return objective.measure(self.lead, windows, targets, weights, logits)

    def _measure_preprocessed(self, element: batches.Element, first_row: int) -> list[Any]:
        require(len(self.members) == 1, "an ensemble is evaluated on raw examples with answers.")
        seed = tf.constant([0, first_row], tf.int64)
        element = (*self._corrupt(*element[:2], seed), element[2])
        specs = tf.nest.map_structure(tf.type_spec_from_value, element)
        objectives.build_metrics(self.lead, self.lead.objective(), specs)
        return self.spread_sums(element)

    def _sums_of_batch(self, batch: Batch, targets: tf.Tensor, weights: tf.Tensor) -> Outputs:
        measured = self.lead.objective().measure(batch, targets, weights, None)
        objectives.update_metrics(self.lead, measured)
        return {name: total[None] for name, total in measured.sums.items()}

    def _chunks(
        self,
        x: Any,
        y: Any,
        weights: Any,
        batch_size: int | None,
        steps: int | None,
        description: str,
        verbose: bool,
    ) -> Iterator[Any]:
        """Batches as `Rows`, or as `(batch, ...)` if they have been through `preprocess`."""
        batch_size, total = batch_size or BATCH_SIZE, None
        chunks: Iterator[Any]
        if isinstance(x, tf.data.Dataset):
            endless = x.cardinality() == tf.data.INFINITE_CARDINALITY
            require(steps or not endless, "the dataset is endless. Give the number of steps.")
            dataset = batches.in_batches(x, self.lead.input_ranks, batch_size)
            elements = map(keras.utils.unpack_x_y_sample_weight, dataset)
            chunks = (e if batches.is_preprocessed(e[0]) else arrays.Rows.of(*e) for e in elements)
        elif batches.is_preprocessed(x):
            chunks = iter([tf.nest.map_structure(_tensor_or_none, (dict(x), y, weights))])
        else:
            rows = self.lead.checked_rows(x, y, weights)
            chunks, total = rows.chunks(batch_size), rows.size
        with progress.bar(description, total, verbose) as bar:
            for chunk in itertools.islice(chunks, steps):
                yield chunk
                bar.update(
                    chunk.size if isinstance(chunk, arrays.Rows) else len(chunk[0]["lengths"])
                )


def _number(value: Any) -> Any:
    return float(value) if tf.rank(value) == 0 else value


def _tensor_or_none(value: Any) -> tf.Tensor | None:
    return None if value is None else tf.convert_to_tensor(value)
