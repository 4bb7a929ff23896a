"""Compares the default rate, epochs and pooling with a sweep, and prints a Markdown table.

Each run is a `fit` that sees no eval row, and is scored after its last epoch. Scores are added to
the log as they come, and a run that is in it is not repeated.
"""

import argparse
import itertools
import json
import logging
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from settings import SETTINGS

import keras_bert_zoo as zoo
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.tasks.registry import task_class

# isort: split
import keras

_SEEDS = (1, 2, 3)


class Choice(NamedTuple):
    """What is None is left to `fit`."""

    rate: float | None = None
    epochs: int | None = None
    pooling: str | None = None


class Runs:
    def __init__(self, data: Path, log: Path) -> None:
        self.data, self.log = data, log

    def result(self, name: str, choice: Choice, seed: int) -> dict[str, Any]:
        asked = [name, *choice, seed]
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        if logged := [run for run in map(json.loads, lines) if run["asked"] == asked]:
            return logged[0]
        run = {"asked": asked} | self._train(name, choice, seed)
        with self.log.open("a") as stream:
            print(json.dumps(run), file=stream)
        return run

    def _train(self, name: str, choice: Choice, seed: int) -> dict[str, Any]:
        setting = SETTINGS[name]
        training, scored = setting.splits(self.data)
        given = task_class(setting.task).settings_for([Example(x, y, name) for x, y in training])
        given |= {"pooling": choice.pooling} if choice.pooling else {}
        keras.utils.set_random_seed(seed)
        model = zoo.load(setting.model, setting.task, **given)
        model.compile(learning_rate=choice.rate)
        x, y = zip(*training, strict=True)
        chosen = model.fit(x, y, epochs=choice.epochs, verbose=0, seed=seed).params
        x, y = zip(*scored, strict=True)
        scores = model.evaluate(x, y, verbose=0, return_dict=True)
        metric, pooling = model.evaluator.metric_names[0], getattr(model.settings, "pooling", "")
        taken = f"{chosen['learning_rate']:g}, {chosen['epochs']}, {pooling}".strip(", ")
        return {"taken": taken, "metric": metric, "score": scores[metric]}


def compare(runs: Runs, name: str) -> tuple[str, float]:
    """The default's mean over three seeds, against the sweep's best run, which luck favours."""
    setting = SETTINGS[name]
    grid = itertools.product(setting.rates, setting.epochs, setting.poolings)
    swept = [runs.result(name, Choice(*choice), _SEEDS[0]) for choice in grid]
    best = max(swept, key=lambda run: run["score"])
    defaults = [runs.result(name, Choice(), seed) for seed in _SEEDS]
    mean = statistics.mean(run["score"] for run in defaults)
    gap = 100 * (mean - best["score"])
    cells = [name, f"{setting.rows:,}", best["metric"]]
    for run, score in ((defaults[0], mean), (best, best["score"])):
        cells += [run["taken"], f"{score:.3f}"]
    return f"| {' | '.join(cells)} | {gap:+.1f} |", gap


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True, help="laid out as BERT_ZOO_DATA")
    parser.add_argument("--log", type=Path, required=True, help="a JSON Lines file of runs")
    parser.add_argument("settings", nargs="*", default=[*SETTINGS], help=", ".join(SETTINGS))
    arguments = parser.parse_args()
    logging.getLogger(zoo.__name__).setLevel(logging.ERROR)

    print("| setting | rows | score | default | score | best of sweep | score | gap |")
    print("| --- " * 8 + "|")
    runs, gaps = Runs(arguments.data_dir, arguments.log), []
    for name in arguments.settings:
        row, gap = compare(runs, name)
        print(row, flush=True)
        gaps.append(gap)
    print(f"\nThe mean gap is {statistics.mean(gaps):+.1f} points, and the worst {min(gaps):+.1f}.")


if __name__ == "__main__":
    main()
