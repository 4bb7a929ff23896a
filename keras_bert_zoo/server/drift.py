"""Counts what a model answers, so that a change in its inputs shows in the metrics."""

import collections
from typing import Any

import numpy as np

from keras_bert_zoo.metrics.entities import Scheme
from keras_bert_zoo.prediction.runtimes.base import SignatureRuntime
from keras_bert_zoo.server.batching import Arrays
from keras_bert_zoo.server.monitoring import Monitoring
from keras_bert_zoo.specs.outputs import OFF_TOPIC_THRESHOLD

_MOST_LABELS, _OTHER_LABEL = 1000, "(other)"  # of one model, over all its versions
_LABEL_OUTPUTS = ("label", "labels", "entity_type")


def _confidences(answer: Arrays) -> np.ndarray:
    """Returns a row's best probability, or that of its least certain entity or mask."""
    if "score" in answer:
        return answer["score"]
    if "probabilities" in answer:
        return answer["probabilities"].max(axis=1)
    if "entity_score" in answer:
        scores, counts = answer["entity_score"], answer["entity_count"]
    elif "mask_count" in answer:
        scores, counts = answer["scores"][..., 0], answer["mask_count"]
    else:
        return np.empty(0)
    is_real = np.arange(scores.shape[1]) < counts[:, None]
    return scores.min(axis=1, where=is_real, initial=1)[counts > 0]


class Drift:
    """One model's series. Their names come from its exports, and never from a request."""

    def __init__(self, model: str, monitoring: Monitoring) -> None:
        self._model, self._monitoring = model, monitoring
        self._rows = monitoring.rows.labels(model)
        self._truncated = monitoring.truncated.labels(model)
        self._off_topic = monitoring.off_topic.labels(model)
        self._by_label: dict[bytes, Any] = {}
        self._task: str | None = None

    def declare(self, export: SignatureRuntime) -> None:
        """Starts a version's series at 0, or Prometheus would miss their first event."""
        self._task, monitoring = export.task_name, self._monitoring
        histogram = monitoring.regression_score if self._task == "regression" else monitoring.score
        self._scores = histogram.labels(self._model)
        labels = list(map(str, export.settings.labels if export.settings else ()))
        if self._task == "token-classification":
            labels = Scheme(labels).types
        for label in labels:
            name = label if len(self._by_label) < _MOST_LABELS else _OTHER_LABEL
            if label.encode() not in self._by_label:
                self._by_label[label.encode()] = monitoring.predictions.labels(self._model, name)

    def record(self, answer: Arrays) -> None:
        self._rows.inc(len(next(iter(answer.values()))))
        if "truncated" in answer:
            self._truncated.inc(np.count_nonzero(answer["truncated"]))
        if not self._task:  # whose other outputs may mean anything
            return
        if "off_topic" in answer:
            self._off_topic.inc(np.count_nonzero(answer["off_topic"] > OFF_TOPIC_THRESHOLD))
        for score in _confidences(answer).tolist():
            self._scores.observe(score)
        for name in answer.keys() & _LABEL_OUTPUTS:
            for label, count in collections.Counter(answer[name].ravel().tolist()).items():
                if label in self._by_label:  # and so is not padding
                    self._by_label[label].inc(count)
