"""A linear probe on the encoder as it was, which is kept if fine-tuning ends clearly below it.

That happens where many labels are wrong, since the encoder learns those by heart too.
"""

from typing import Any

import numpy as np

from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.errors import log
from keras_bert_zoo.files import spill
from keras_bert_zoo.finetuning import head_inputs, held_out, thresholds
from keras_bert_zoo.finetuning.trainable import TrainableModel
from keras_bert_zoo.training.losses import SIGMOID

_MOST_ROWS = 1000


class FrozenProbe:
    def __init__(self, reader: head_inputs.Reader, rows: ExampleColumns) -> None:
        """The model's head is the probe, for now. `rows` are held out."""
        self._reader, self._rows = reader, held_out.thinned(rows, _MOST_ROWS)
        self._scores = self._scores_now()
        self._weights = spill.materialize(v.numpy() for v in reader.task.trainable_weights)

    def take_over_if_better(self) -> bool:
        model, scores = self._reader.task, self._scores_now()
        metric = model.evaluator.metric_names[0]
        margin = held_out.clear_gap(self._rows)
        # Where one label has most rows, a probe that gives no other would have a fine accuracy.
        ignores_labels = self._scores.get("macro_f1", 0) < scores.get("macro_f1", 0)
        if ignores_labels or self._scores[metric] <= scores[metric] + margin:
            return False
        for variable, values in zip(model.trainable_weights, self._weights, strict=True):
            variable.assign(values)
        log.warning(
            "Fine-tuning lowered the %s on %s held-out rows from %.3f to %.3f, so the result is "
            "a linear probe on the frozen encoder. Check the labels, as with `bert-zoo audit`, "
            "and any learning rate of your own.",
            *(metric, f"{self._rows.size:,}", self._scores[metric], scores[metric]),
        )
        return True

    def _scores_now(self) -> dict[str, Any]:
        model: TrainableModel = self._reader.task
        kernel, bias = (variable.numpy() for variable in model.head.logits.weights)
        logits = self._reader.vectors_of(self._rows.x) @ kernel + bias
        if model.link is SIGMOID:
            present = np.asarray(model.encode_labels(self._rows, strict=False))
            shared = thresholds.best_logits(present, logits)[0]
            logits += thresholds.shift_for(model, np.array(shared))
        return held_out.scores(model, self._rows, [logits])
