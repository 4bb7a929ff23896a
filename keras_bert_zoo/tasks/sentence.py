"""What the tasks that give one answer for a text or a pair have in common."""

from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from keras_bert_zoo.data import arrays
from keras_bert_zoo.layers import heads
from keras_bert_zoo.tasks.base import Settings, string_specs
from keras_bert_zoo.tasks.task import Task


@dataclass(frozen=True)
class SentenceSettings(Settings):
    pairs: bool = False  # whether it was trained on pairs, which decides `serving_default`

    def expected_columns(self) -> dict[str, str]:
        return ({"text_pair": "text_pair"} if self.pairs else {}) | dict(self.columns)


class SentenceTask(Task):
    input_ranks: ClassVar = {"text": 1, "text_pair": 1}
    has_pooler = True

    def sentence_head(self, outputs: int) -> heads.Head:
        config = self.encoder.config
        return heads.SentenceHead(config, outputs, early_dropout=config.family == "roberta")

    def observe(self, rows: arrays.Rows) -> None:
        self.configure(pairs="text_pair" in rows.x)

    def signatures(self) -> dict[str, dict[str, tf.TensorSpec]]:
        # The REST API has no optional inputs, so each form has a signature of its own.
        single, pair = string_specs(["text"]), string_specs(["text", "text_pair"])
        default = pair if self.settings.pairs else single
        return {"serving_default": default, "text": single, "text_pair": pair}
