"""Prometheus's metrics, and the log's line for each request. Neither has any of a user's text."""

import time
from collections.abc import Callable
from typing import Any

import prometheus_client as prometheus

from keras_bert_zoo.errors import log

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512)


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
        self.failed_loads = metric(counter, "failed_loads", "Damaged versions.", "model")

    def record(self, route: str, model: str, rows: int, status: int, seconds: float) -> None:
        self._requests.labels(route, model, status).inc()
        self._seconds.labels(route, model).observe(seconds)
        about = f" model={model} rows={rows}" if model else ""
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        log.info("%s route=%s%s status=%d ms=%.1f", now, route, about, status, 1000 * seconds)
