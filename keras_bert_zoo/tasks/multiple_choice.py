"""Picks the choice that best follows a context."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.data import arrays, choices
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.layers import heads
from keras_bert_zoo.tasks.base import (
    Features,
    Mistake,
    Outputs,
    Row,
    Settings,
    Windows,
    string_specs,
)
from keras_bert_zoo.tasks.task import Task
from keras_bert_zoo.text import ragged
from keras_bert_zoo.text.windows import Batch, Runs, fit

_NO_CHOICE = -1e9


@dataclass(frozen=True)
class ChoiceSettings(Settings):
    max_windows: int | None = None  # the most choices that are read of one example


@keras.saving.register_keras_serializable("keras_bert_zoo")
class MultipleChoice(Task):
    """`predict` gives probabilities, [examples, choices], with 0 where an example has fewer.

    >>> model = zoo.MultipleChoice.from_pretrained("bert-tiny")
    >>> x = {"context": ["She opens the door."], "choices": [["She walks in.", "It sings."]]}
    >>> history = model.fit(x, [0], verbose=0)
    """

    task_name = "multiple-choice"
    settings_class = ChoiceSettings
    reader = choices.read_choices
    input_ranks: ClassVar = {"context": 1, "choices": 2}
    input_sets = (("context", "choices"),)
    metric_names = ("accuracy",)
    item_accuracy = "accuracy"
    has_pooler = True
    private_outputs = ("choice_count",)

    def make_head(self) -> heads.Head:
        return heads.SentenceHead(self.encoder.config, 1)

    def signatures(self) -> dict[str, dict[str, tf.TensorSpec]]:
        lists = {
            "choices": tf.TensorSpec([None, None], tf.string, "choices"),
            "choice_count": tf.TensorSpec([None], tf.int32, "choice_count"),
        }
        return {"serving_default": string_specs(["context"]) | lists}

    def sample_inputs(self) -> dict[str, list[Any]]:
        return {
            "context": ["She opens the door.", "The café is closed."],
            "choices": [
                ["She walks in.", "It sings.", "Rain falls up."],
                ["We stay.", "We go.", ""],
            ],
            "choice_count": [3, 2],
        }

    @classmethod
    def request(cls, x: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
        counts = [len(options) for options in x["choices"]]
        padded = [options + [""] * (max(counts) - len(options)) for options in x["choices"]]
        return {"context": x["context"], "choices": padded, "choice_count": counts}

    def features(self, x: Mapping[str, Any]) -> Features:
        """`choices` is padded, as in a request, and `choice_count` says how many are real."""
        if tf.is_tensor(x.get("choice_count")):
            return {name: x[name] for name in ("context", "choices", "choice_count")}
        features = super().features(x)
        lists = features["choices"]
        return features | {"choices": lists.to_tensor(), "choice_count": lists.row_lengths()}

    def windows(self, features: Features) -> Windows:
        """A batch of [examples, choices, width], where a choice that is not there has no tokens."""
        width = tf.shape(features["choices"])[1]
        given = tf.clip_by_value(features["choice_count"], 0, width)
        slots = tf.maximum(tf.minimum(width, self.settings.max_windows or width), 1)
        counts = tf.minimum(given, slots)
        splits = ragged.splits_of(counts)
        example = ragged.rows_of(splits)
        places = tf.stack([example, ragged.places_of(splits, example)], axis=1)
        contexts = Runs.whole(self.tokenizer.splitter(features["context"])).select(example)
        endings = Runs.whole(self.tokenizer.splitter(tf.gather_nd(features["choices"], places)))
        flat = fit(self.tokenizer.vocabulary, self.settings.max_seq_length, contexts, endings)

        def by_example(values: tf.Tensor) -> tf.Tensor:
            shape = tf.concat([[tf.size(counts), slots], tf.shape(values)[1:]], axis=0)
            scattered = tf.scatter_nd(places, tf.cast(values, tf.int32), shape)
            return tf.ensure_shape(scattered, [None] * (values.shape.rank + 1))

        batch = {name: by_example(values) for name, values in flat.items()}
        return batch | {
            "truncated": tf.reduce_any(batch["truncated"] > 0, axis=1) | (counts < given)
        }

    def logits(self, batch: Batch, seed: tf.Tensor | None = None) -> tf.Tensor:
        lengths, width = batch["lengths"], tf.shape(batch["input_ids"])[2]
        flat = {name: tf.reshape(batch[name], [-1, width]) for name in ("input_ids", "segment_ids")}
        scores = super().logits({**batch, **flat, "lengths": tf.reshape(lengths, [-1])}, seed)
        return tf.where(lengths > 0, tf.reshape(scores, tf.shape(lengths)), _NO_CHOICE)

    def answers(self, rows: arrays.Rows, strict: bool) -> tf.Tensor:
        for index, options in zip(rows.y or [], rows.x["choices"], strict=True):
            if index not in range(len(options)):
                raise InputError(
                    f"y holds {index!r}, which is no index into {len(options)} choices."
                )
        return tf.constant([int(index) for index in rows.y or []], tf.int32)

    def symbolic_answers(self, y: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reshape(y, [-1]), tf.int32)

    def decode(self, features: Features, windows: Windows, logits: tf.Tensor) -> Outputs:
        return {
            "choice": tf.argmax(logits, axis=1, output_type=tf.int32),
            "probabilities": tf.where(windows["lengths"] > 0, tf.nn.softmax(logits), 0.0),
            "choice_count": features["choice_count"],
        }

    @classmethod
    def rows(cls, outputs: Outputs) -> list[Row]:
        rows = super().rows(outputs)
        for row in rows:
            del row["probabilities"][row.pop("choice_count") :]
        return rows

    def collect(self, rows: Sequence[Row]) -> np.ndarray:
        lists = [row["probabilities"] for row in rows]
        return keras.utils.pad_sequences(
            lists or np.zeros((0, 1)), None if lists else 0, "float32", "post"
        )

    def score(self, examples: arrays.Rows, rows: Sequence[Row]) -> dict[str, Any]:
        return {}  # the accuracy of its items is the whole score

    def mistake(self, x: Mapping[str, Any], y: Any, row: Row) -> Mistake | None:
        return None if y == row["choice"] else Mistake(y, row["choice"], max(row["probabilities"]))
