"""What a token classifier takes: texts, lists of words, or texts with a threshold."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from keras_bert_zoo.inference.example_spec import (
    TEXT,
    ExampleSpec,
    Specs,
    string_specs,
)
from keras_bert_zoo.inference.input_columns import ENTITY_THRESHOLD
from keras_bert_zoo.inference.predictions import Features
from keras_bert_zoo.specs.settings import Settings, TaggerSettings

_RANKS = {"text": 1, "tokens": 2, "before": 1, "after": 1}
_SAMPLE: dict[str, list[Any]] = {
    "text": TEXT.sample["text"],
    "tokens": [["Jean-Luc", "left", "the", "U.S."], ["Good", "day", "", ""]],
    "token_count": [4, 2],
    ENTITY_THRESHOLD: [0.1, 0.5],
}


class _TaggerExamples(ExampleSpec):
    """A token classifier's inputs. A request pads `tokens`, and gives their `token_count`."""

    def tensors(self, x: Mapping[str, Any], cut: Any) -> Features:
        if tf.is_tensor(x.get("token_count")) and "tokens" in x:
            words = tf.RaggedTensor.from_tensor(
                x["tokens"], x["token_count"], row_splits_dtype=tf.int32
            )
            x = {**x, "tokens": words}
        features = super().tensors(x, cut)
        if ENTITY_THRESHOLD in x:
            features[ENTITY_THRESHOLD] = tf.convert_to_tensor(x[ENTITY_THRESHOLD], tf.float32)
        return features

    def signatures(self, settings: Settings) -> dict[str, Specs]:
        words = {
            "tokens": tf.TensorSpec([None, None], tf.string, "tokens"),
            "token_count": tf.TensorSpec([None], tf.int32, "token_count"),
        }
        has_context = settings.narrowed(TaggerSettings).document_context
        context = string_specs("before", "after") if has_context else {}
        threshold = {ENTITY_THRESHOLD: tf.TensorSpec([None], tf.float32, ENTITY_THRESHOLD)}
        return super().signatures(settings) | {
            "tokens": words | context,
            ENTITY_THRESHOLD: string_specs("text") | threshold,
        }


SPEC = _TaggerExamples(
    _RANKS,
    [("text",), ("tokens",)],
    _SAMPLE,
    read_whole=tuple(_RANKS),
    seldom_used=("tokens", ENTITY_THRESHOLD),
)
