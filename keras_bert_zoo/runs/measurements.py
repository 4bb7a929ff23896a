"""What a run measures once for all its trials. It is kept beside the checkpoints, to resume by."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from keras_bert_zoo.backend import arrays, strategies
from keras_bert_zoo.exporting.litert import graph
from keras_bert_zoo.metrics import intervals
from keras_bert_zoo.prediction.runtimes.keras_model import KerasRuntime
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.runs import search_sets
from keras_bert_zoo.runs.finetune_inputs import rows_of
from keras_bert_zoo.runs.folder import RunFolder
from keras_bert_zoo.tasks.task import Task

_TIMED_ROWS, _TIMED_CHARACTERS, _TIMED_BATCH = 256, 20_000, 32
_PASSES, _ENOUGH_SECONDS = 5, 3


class Score(NamedTuple):
    value: float
    interval: list[float]  # empty for a loss, which has none
    influences: list[float]  # of each group of rows, by which two scores are paired

    @classmethod
    def of(cls, metrics: Mapping[str, Any], metric: str) -> Self:
        interval = metrics.get(metric + intervals.SUFFIX, [])
        influences = (
            interval.influences.tolist() if isinstance(interval, intervals.Interval) else []
        )
        return cls(metrics[metric], list(interval), influences)

    def interval_of_gain(self, other: "Score") -> list[float]:
        """Returns the paired interval of this score less the other, if they can be paired."""
        if not (self.influences and len(self.influences) == len(other.influences)):
            return []
        both = (intervals.Interval(score.interval, score.influences) for score in (other, self))
        return intervals.of_difference(self.value - other.value, *both)


class Cost(NamedTuple):
    """What serving a model takes, as an export with no flags on this machine."""

    layers: int
    parameters: int
    megabytes: float
    rows_per_second: float

    @classmethod
    def of(cls, model: Task, rows: Sequence[Example]) -> Self:
        served = model.float32_copy()
        served.drawn_weights = frozenset()  # its speed does not depend on them
        size, speed = served.count_params(), _rows_per_second(served, rows)
        return cls(served.encoder.config.num_layers, size, round(4e-6 * size, 1), round(speed, 1))


def _rows_per_second(model: Task, rows: Sequence[Example]) -> float:
    """Times raw text to predictions. After a batch that traces, the best of a few passes counts."""
    is_litert = strategies.has_only_cpus() and not graph.why_not(model, "float32")
    runtime = KerasRuntime(model, engine="litert" if is_litert else "tensorflow")
    spread = [rows[place] for place in range(0, len(rows), -(-len(rows) // _TIMED_ROWS))]
    count = len(spread) * _TIMED_CHARACTERS // max(sum(row.size for row in spread), 1)
    timed = rows_of(search_sets.as_scored(model.task_name, spread[: max(count, 1)]))
    if model.task_name == "embedding":  # whose work is on the passages
        timed = arrays.ExampleColumns({"passage": timed.x["text_pair"]})
    batches, passes = [chunk.x for chunk in timed.chunks(_TIMED_BATCH)], list[float]()
    runtime.predict_batch(batches[0])
    while len(passes) < _PASSES and sum(passes) < _ENOUGH_SECONDS:
        began = time.perf_counter()
        for x in batches:
            runtime.predict_batch(x)
        passes.append(time.perf_counter() - began)
    return timed.size / min(passes)


class Measurements:
    def __init__(self, run: RunFolder, eval_rows: Sequence[Example]) -> None:
        self.folder, self.is_chief, self._eval_rows = run.cache, run.is_chief, eval_rows
        self._known: dict[str, dict[str, Any]] = {}

    def cached(self, name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        if known := self._known.get(name) or self.folder.peek_json(f"{name}.json"):
            return known
        return self._noted(name, measure())

    def _noted(self, name: str, measured: dict[str, Any]) -> dict[str, Any]:
        self._known[name] = measured
        if self.is_chief:
            self.folder.write_json(f"{name}.json", measured)
        return measured

    def cost(self, key: str, load: Callable[[], Task]) -> Cost:
        """`key` is the same for all models of one shape."""
        rows = self._eval_rows
        return Cost(**self.cached(f"cost-{key[:16]}", lambda: Cost.of(load(), rows)._asdict()))

    def note_score(self, trial: RunFolder, score: Score) -> None:
        """Its metrics.json has no room for the rows' influences."""
        self._noted(f"score-{trial.run[:16]}", score._asdict())

    def score_of(self, trial: RunFolder, metric: str) -> Score:
        unpaired = Score.of(trial.metrics, metric)._asdict  # if an earlier release finished it
        return Score(**self.cached(f"score-{trial.run[:16]}", unpaired))
