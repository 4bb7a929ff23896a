"""Picks the choice that best follows a context."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.inference.evaluator import Evaluator
from keras_bert_zoo.inference.example_spec import ExampleSpec, Specs, string_specs
from keras_bert_zoo.inference.predictions import (
    Features,
    Mistake,
    Outputs,
    Prediction,
    matrix,
)
from keras_bert_zoo.layers import heads
from keras_bert_zoo.layers.micro_batches import in_slices
from keras_bert_zoo.metrics import intervals
from keras_bert_zoo.specs.settings import Settings, WindowedSettings
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.windows import Runs, Windows, fit, in_slots


def _counts(features: Features, settings: Settings) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The choices that each example has, those of them that are read, and the slots for those."""
    width = tf.shape(features["choices"])[1]
    stated_counts = tf.clip_by_value(features["choice_count"], 0, width)
    slots = tf.maximum(tf.minimum(width, settings.max_windows or width), 1)
    return stated_counts, tf.minimum(stated_counts, slots), slots


class _ChoiceExamples(ExampleSpec):
    """The task's inputs. A request pads `choices`, and gives their `choice_count`."""

    def tensors(self, x: Mapping[str, Any], cut: Any) -> Features:
        if tf.is_tensor(x.get("choice_count")):
            return {name: x[name] for name in ("context", "choices", "choice_count")}
        features = super().tensors(x, cut)
        lists = features["choices"]
        return features | {"choices": lists.to_tensor(), "choice_count": lists.row_lengths()}

    def signatures(self, settings: Settings) -> dict[str, Specs]:
        lists = {
            "choices": tf.TensorSpec([None, None], tf.string, "choices"),
            "choice_count": tf.TensorSpec([None], tf.int32, "choice_count"),
        }
        return {"serving_default": string_specs("context") | lists}

    def least_windows(self, features: Features, settings: Settings) -> tf.Tensor:
        return tf.reduce_sum(_counts(features, settings)[1])


_SAMPLE: dict[str, list[Any]] = {
    "context": ["She opens the door.", "The café is closed."],
    "choices": [["She walks in.", "It sings.", "Rain falls up."], ["We stay.", "We go.", ""]],
    "choice_count": [3, 2],
}


class ChoiceEvaluator(Evaluator):
    """The share of right choices."""

    settings: WindowedSettings

    @property
    def metric_names(self) -> tuple[str, ...]:
        return ("accuracy",)

    def score(
        self, examples: arrays.ExampleColumns, predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        are_right = np.equal(examples.y or [], [row["choice"] for row in predictions])
        interval = intervals.of_ratio(are_right, 1, examples.groups())
        return {"accuracy": float(are_right.mean()), "accuracy_interval": interval}

    def chance_scores(self, examples: arrays.ExampleColumns) -> dict[str, float]:
        return {"accuracy": float(np.mean([1 / len(options) for options in examples.x["choices"]]))}

    def decision(self, prediction: Prediction) -> int:
        return prediction["choice"]

    def mistake(self, x: Mapping[str, Any], y: Any, prediction: Prediction) -> Mistake | None:
        confidence = float(prediction["probabilities"].max())
        return None if y == prediction["choice"] else Mistake(y, prediction["choice"], confidence)


@keras.saving.register_keras_serializable("keras_bert_zoo")
class MultipleChoice(Task[np.ndarray]):
    """Picks the choice that best follows a context.

    Args:
        tokenizer: A `Tokenizer`. `from_pretrained` makes it and the encoder from a model's name.
        encoder: An `Encoder`, which gets a new head.
        **settings: `max_seq_length` and `max_windows`, as the flags of those names.

    Inputs:
        x: `{"context": ..., "choices": ...}`, with a list of choices for each context.
        y: The right choice's index, from 0.

    Returns:
        From `predict`, the probabilities as an array of [examples, choices], with 0 where an
        example has fewer choices.

    >>> model = zoo.MultipleChoice.from_pretrained("bert-tiny")
    >>> x = {"context": ["She opens the door."], "choices": [["She walks in.", "It sings."]]}
    >>> history = model.fit(x, [0], verbose=0)
    """

    settings: WindowedSettings
    task_name = "multiple-choice"
    example_spec = _ChoiceExamples({"context": 1, "choices": 2}, [("context", "choices")], _SAMPLE)
    item_accuracy = "accuracy"
    has_pooler = True
    private_outputs = ("choice_count",)
    evaluator_class = ChoiceEvaluator

    def make_head(self) -> heads.Head:
        return heads.ChoiceHead(self.encoder.config)

    def windows(self, features: Features) -> Windows:
        """A batch of [examples, choices, width]."""
        stated_counts, counts, slots = _counts(features, self.settings)
        splits = ragged.splits_of(counts)
        example = ragged.rows_of(splits)
        places = tf.stack([example, ragged.places_of(splits, example)], axis=1)
        contexts = Runs.whole(self.tokenizer.splitter(features["context"])).select(example)
        endings = Runs.whole(self.tokenizer.splitter(tf.gather_nd(features["choices"], places)))
        flat = fit(self.tokenizer.vocabulary, self.settings.max_seq_length, contexts, endings)
        slotted = in_slots(flat, splits, slots)
        return slotted._replace(truncated=slotted.truncated | (counts < stated_counts))

    def window_logits(self, windows: Windows, slice_tokens: int) -> tf.Tensor:
        return self._scores_of(windows.task_data, windows.batch.lengths > 0, slice_tokens)

    def sliced_logits(self, batch: Batch, slice_tokens: int) -> tf.Tensor:
        places = tf.where(batch.lengths > 0)
        flat = tf.nest.map_structure(lambda values: tf.gather_nd(values, places), batch)
        return self._scores_of(flat, batch.lengths > 0, slice_tokens)

    def _scores_of(self, flat: Batch, is_real: tf.Tensor, slice_tokens: int) -> tf.Tensor:
        def alone(part: Batch) -> list[tf.Tensor]:
            one_choice = part.map_tokens(lambda values: tf.expand_dims(values, 1))
            return [self.logits(one_choice._replace(lengths=tf.expand_dims(part.lengths, 1)))]

        scores, shape = in_slices(alone, flat, slice_tokens)[0][:, 0], tf.shape(is_real, tf.int64)
        return tf.where(is_real, tf.scatter_nd(tf.where(is_real), scores, shape), heads.NO_CHOICE)

    def encode_labels(self, rows: arrays.ExampleColumns, strict: bool) -> tf.Tensor:
        for index, options in zip(rows.y or [], rows.x["choices"], strict=True):
            if index not in range(len(options)):
                raise InputError(
                    f"y holds {index!r}, which is not an index into {len(options)} choices."
                )
            is_read = index < (self.settings.max_windows or len(options))
            require(is_read, f"y holds {index!r}, a choice that max_windows leaves out.")
        return tf.constant([int(index) for index in rows.y or []], tf.int32)

    def encode_symbolic_labels(self, y: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reshape(y, [-1]), tf.int32)

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        return {
            "choice": tf.argmax(logits, axis=1, output_type=tf.int32),
            "probabilities": tf.where(windows.batch.lengths > 0, tf.nn.softmax(logits), 0.0),
            "choice_count": features["choice_count"],
        }

    def format_predictions(self, rows: Sequence[Prediction]) -> np.ndarray:
        most = max((len(row["probabilities"]) for row in rows), default=0)
        return matrix(rows, "probabilities", most)
