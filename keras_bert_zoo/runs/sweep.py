"""Runs a sweep's trials, and copies the one that its rule keeps to the top of the folder."""

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo.files import atomic
from keras_bert_zoo.metrics import intervals
from keras_bert_zoo.runs import model_card, plots, sweep_report
from keras_bert_zoo.runs.folder import MANIFEST, METRICS, SWEEP, SWEEP_PLOT, RunFolder
from keras_bert_zoo.runs.measurements import Cost, Score
from keras_bert_zoo.runs.sharing import Provenance
from keras_bert_zoo.runs.sweep_report import TEACHER
from keras_bert_zoo.training.loop import signed_score

_ROUNDING = 1e-9  # so that a gap of just the tolerance is within it


class Entry(NamedTuple):
    """A finished trial, or the teacher."""

    name: str
    flags: Mapping[str, Any]  # that tell it from the others
    score: Score
    cost: Cost
    write: Callable[[Path], None]  # its model, scores and card into a folder


class Rule(NamedTuple):
    metric: str
    tolerance: float | None  # within which the fastest is kept. None keeps the best

    def _merit(self, entry: Entry) -> float:
        return signed_score(self.metric, entry.score.value)

    def best(self, entries: Sequence[Entry]) -> Entry:
        return max(entries, key=self._merit)

    def kept(self, entries: Sequence[Entry]) -> Entry:
        if self.tolerance is None:
            return self.best(entries)
        least = self._merit(self.best(entries)) - self.tolerance - _ROUNDING
        good = (entry for entry in entries if self._merit(entry) >= least)
        return max(good, key=lambda entry: (entry.cost.rows_per_second, self._merit(entry)))

    def has_good_student(self, entries: Sequence[Entry]) -> bool:
        """Goes by the scores alone, on which all workers agree."""
        students = [entry for entry in entries if entry.name != TEACHER]
        gap = self._merit(self.best(entries)) - self._merit(self.best(students))
        return gap <= (self.tolerance or 0) + _ROUNDING

    def summary(self, entries: Sequence[Entry], not_tried: Sequence[str]) -> dict[str, Any]:
        """Returns the content of sweep.json."""
        kept = self.kept(entries)
        return {
            "best": kept.name,
            "metric": self.metric,
            "tolerance": self.tolerance,
            "trials": [_row(entry, kept, self.metric) for entry in entries],
            "not_tried": not_tried,
        }


def run(
    folder: RunFolder,
    trials: Mapping[str, Iterable[Entry]],
    teacher: Entry | None,
    rule: Rule,
    provenance: Provenance,
) -> None:
    """`trials` are by model, from the cheapest up.

    Only a teacher tells beforehand what is good enough, so without one all of them are tried.
    """
    entries, not_tried = [teacher] if teacher else [], list(trials)
    while not_tried:
        entries += trials[not_tried.pop(0)]
        if teacher and rule.has_good_student(entries):
            break
    kept, summary = rule.kept(entries), rule.summary(entries, not_tried)
    with folder.results() as scratch:
        kept.write(scratch)
        atomic.write_json(scratch / SWEEP, summary)
        if folder.is_chief:
            if sweep_report.has_several_models(summary):
                plots.draw_sweep(summary, scratch / SWEEP_PLOT)
            model_card.adopt(scratch, summary, provenance)


def _row(entry: Entry, kept: Entry, metric: str) -> dict[str, Any]:
    scores = {
        metric: entry.score.value,
        metric + intervals.SUFFIX: entry.score.interval,
        "difference": entry.score.value - kept.score.value,
        "difference_interval": [] if entry is kept else entry.score.interval_of_gain(kept.score),
    }
    return {"trial": entry.name, **entry.flags, **scores, **entry.cost._asdict()}


def copy_results(trial: RunFolder, scratch: Path) -> None:
    for name in trial.folder.read_json(MANIFEST)["files"] if trial.is_chief else ():
        atomic.make_folder((scratch / name).parent)
        shutil.copyfile(trial.folder.fetch(name), scratch / name)
    atomic.write_json(scratch / METRICS, trial.metrics)
