"""Prometheus's metrics, and the log's line for each request. Neither has any of a user's text."""

import itertools
import time
from collections.abc import Callable, Collection
from typing import Any

import prometheus_client as prometheus

from keras_bert_zoo.errors import log

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)
_PROBABILITIES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_ANY_SCALE = (-100, -10, -5, -2, -1, 0, 0.25, 0.5, 0.75, 1, 2, 3, 4, 5, 10, 100, 1000)
_POLLED = ("health", "metrics", "models")  # every few seconds, by probes, Prometheus and the page


class Monitoring:
    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)

        def metric(
            kind: Callable[..., Any], name: str, about: str, *labels: str, **parameters: Any
        ) -> Any:
            return kind(f"bert_zoo_{name}", about, labels, registry=self.registry, **parameters)

        counter, gauge, histogram = prometheus.Counter, prometheus.Gauge, prometheus.Histogram
        self._requests = metric(counter, "requests", "Requests.", "route", "model", "status")
        self._seconds = metric(
            histogram, "request_seconds", "A request's time.", "route", "model", buckets=_SECONDS
        )
        self.batch_rows = metric(histogram, "batch_rows", "A batch's rows.", "model", buckets=_ROWS)
        self.queue = metric(gauge, "queue", "The requests that wait or run.")
        self.version = metric(gauge, "model_version", "The version that is served.", "model")
        self.failed_loads = metric(
            counter, "failed_loads", "Versions that are damaged or would break clients.", "model"
        )
        self.rows = metric(counter, "rows", "Rows that were answered.", "model")
        self.truncated = metric(counter, "truncated_rows", "Rows that were cut.", "model")
        self.off_topic = metric(counter, "off_topic_rows", "Out-of-distribution rows.", "model")
        self.predictions = metric(counter, "predictions", "Predicted labels.", "model", "label")
        self.score = metric(
            histogram, "score", "The model's confidence in a row.", "model", buckets=_PROBABILITIES
        )
        self.regression_score = metric(
            histogram, "regression_score", "A regression's output.", "model", buckets=_ANY_SCALE
        )

    def declare_routes(self, routes: Collection[str], models: Collection[str]) -> None:
        """Starts the counters at 0, or Prometheus's `increase` would miss their first event."""
        for labels in itertools.product(routes, models, (200, 400, 500)):
            self._requests.labels(*labels)
        for route, status in itertools.product(routes, (400, 401, 413, 429)):
            self._requests.labels(route, "", status)  # before the model is known

    def record(self, route: str, model: str, rows: int, status: int, seconds: float) -> None:
        self._requests.labels(route, model, status).inc()
        self._seconds.labels(route, model).observe(seconds)
        if route in _POLLED and status in (200, 503):
            return
        about = f" model={model} rows={rows}" if model else ""
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        log.info("%s route=%s%s status=%d ms=%.1f", now, route, about, status, 1000 * seconds)
