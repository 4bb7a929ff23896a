"""Two models' results on the same rows: whether they really differ, and where."""

from collections.abc import Iterator, Sequence
from typing import Any

from keras_bert_zoo.backend.arrays import ExampleColumns
from keras_bert_zoo.metrics import intervals
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.readers.examples import Example, unzip
from keras_bert_zoo.runs.evaluation import Result

_LEAST_CHANGE = 0.01  # of a regression's score or a cosine


class Comparison:
    """A difference is the second model's score less the first's."""

    def __init__(
        self,
        predictors: Sequence[Predictor],
        examples: Sequence[Example],
        results: Sequence[Result],
        preferred_metric: str | None = None,
    ) -> None:
        self._evaluators = [predictor.evaluator for predictor in predictors]
        self._examples, self._columns = examples, ExampleColumns(*unzip(examples))
        self._metrics, self._predictions = zip(*results, strict=True)
        candidates = (preferred_metric, *self._evaluators[0].metrics_for(self._columns))
        self.metric = next(
            name
            for name in candidates
            if name and all(name + intervals.SUFFIX in metrics for metrics in self._metrics)
        )
        self.scores = [metrics[self.metric] for metrics in self._metrics]
        self.difference = self.scores[1] - self.scores[0]
        each = (metrics[self.metric + intervals.SUFFIX] for metrics in self._metrics)
        self.interval = intervals.of_difference(self.difference, *each)

    @property
    def is_clearly_worse(self) -> bool:
        return self.interval[1] < 0

    def sentence(self, first: str, second: str) -> str:
        low, high = self.interval
        verdict = "worse" if high < 0 else "better" if low > 0 else "neither better nor worse"
        return (
            f"The {self.metric} of {second} is {self.scores[1]:.3f}, and that of {first} is "
            f"{self.scores[0]:.3f}. The difference has a 95% interval of {low:+.3f} to "
            f"{high:+.3f}, so these rows show it to be {verdict}."
        )

    def summary(self) -> dict[str, Any]:
        by_label = sorted(self._f1_changes().items(), key=lambda item: -abs(item[1]))
        return {
            "examples": self._metrics[0]["examples"],
            "metric": self.metric,
            "scores": self.scores,
            "difference": self.difference,
            "interval": self.interval,
            "changed": sum(1 for _ in self.changed_rows()),
            "gained": {label: change for label, change in by_label if change > 0},
            "lost": {label: change for label, change in by_label if change < 0},
        }

    def _f1_changes(self) -> dict[str, float]:
        """A label that a model lacks scores 0 there."""
        first, second = (
            {label: scores["f1"] for label, scores in metrics.get("per_label", {}).items()}
            for metrics in self._metrics
        )
        return {name: round(second.get(name, 0) - first.get(name, 0), 4) for name in first | second}

    def changed_rows(self) -> Iterator[dict[str, Any]]:
        decisions = (
            evaluator.decisions(self._columns, predictions)
            for evaluator, predictions in zip(self._evaluators, self._predictions, strict=True)
        )
        for example, first, second in zip(self._examples, *decisions, strict=True):
            if abs(second - first) > _LEAST_CHANGE if isinstance(first, float) else first != second:
                outcomes = {"expected": example.y, "first": first, "second": second}
                yield {"where": example.where, **example.x, **outcomes}
