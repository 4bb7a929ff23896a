"""Draws the loss curve, the confusion matrix, the reliability plot and a sweep's trials."""

import collections
import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_zoo.metrics import intervals
from keras_bert_zoo.metrics.confidence import CalibrationData
from keras_bert_zoo.runs import sweep_report
from keras_bert_zoo.runs.checkpoints import TrainingHistory
from keras_bert_zoo.training.loop import signed_score

_MOST_LABELS = 25  # more would be too small to read
_LONGEST_NAME = 32


def _axes(width: float, height: float) -> Any:
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    from matplotlib.figure import Figure  # slow to import, and needed only at a run's end

    return Figure((width, height), dpi=100, layout="constrained").add_subplot()


def _save(axes: Any, path: Path) -> None:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # glyphs that fonts lack
        axes.figure.savefig(path, metadata={"Software": None})


def draw_losses(history: TrainingHistory, path: Path) -> None:
    axes = _axes(7, 4)
    steps, losses = np.transpose(history.training_losses)
    axes.plot(steps, losses, color="C0", linewidth=1, alpha=0.3)
    span = len(steps) // 50 + 1
    means = [losses[max(index - span, 0) : index + span].mean() for index in range(len(steps))]
    axes.plot(steps, means, color="C0", label="training, smoothed")
    if history.held_out_losses:
        axes.plot(*np.transpose(history.held_out_losses), "C1o-", label="held out")
    if history.best_step:
        axes.axvline(history.best_step, color="gray", linestyle=":", label="kept")
    axes.set(xlabel="step", ylabel="loss", xlim=(0, None))
    axes.locator_params(axis="x", integer=True)
    axes.legend()
    _save(axes, path)


def draw_confusion(confusions: collections.Counter[tuple[str, str]], path: Path) -> None:
    """Draws the confusion matrix. With many labels, all but the most confused are merged."""
    totals, predicted_totals, mistakes = (collections.Counter[str]() for _ in range(3))
    for pair, count in confusions.items():
        totals[pair[0]] += count
        predicted_totals[pair[1]] += count
        mistakes.update(dict.fromkeys(pair, count * (pair[0] != pair[1])))
    every = sorted(
        totals | predicted_totals, key=lambda name: name.zfill(9) if name.isdigit() else name
    )
    shown = sorted(
        sorted(every, key=lambda label: -mistakes[label])[:_MOST_LABELS], key=every.index
    )
    counts = np.array([[confusions[right, other] for other in shown] for right in shown])
    if shown != every:
        to_other = [totals[right] for right in shown] - counts.sum(axis=1)
        from_other = [predicted_totals[label] for label in shown] - counts.sum(axis=0)
        counts = np.vstack([np.column_stack([counts, to_other]), [*from_other, 0]])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    names = [n if len(n) <= _LONGEST_NAME else n[: _LONGEST_NAME - 1] + "…" for n in shown]
    names = [" ".join(name.split()) for name in names] + (["(other)"] if shown != every else [])

    turn = 90 if max(map(len, names)) > 3 else 0
    side = 3 + 0.28 * len(names) + 0.07 * max(map(len, names))
    axes = _axes(side, side)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        color = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=color, size=8)
    axes.set_xticks(range(len(names)), names, rotation=turn, parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    some = f"The {len(shown)} most confused of {len(every):,} labels" if shown != every else ""
    axes.set(xlabel="predicted", ylabel="right", title=some)
    _save(axes, path)


def draw_reliability(calibration_data: CalibrationData, path: Path) -> None:
    counts, scores, accuracies = calibration_data.bins()
    axes = _axes(5, 5)
    axes.bar(scores, counts / counts.sum(), 0.025, color="lightgray", label="share of the rows")
    axes.plot([0, 1], [0, 1], color="gray", linestyle=":", label="as often as the score says")
    errors = np.sqrt((accuracies * (1 - accuracies) + 1 / counts / 4) / (counts + 1))
    axes.errorbar(scores, accuracies, errors, fmt="C0o-", elinewidth=0.7, label="this model")
    title = f"Calibration error {calibration_data.calibration_error():.3f}"
    axes.set(xlabel="score", ylabel="share right", xlim=(0, 1.02), ylim=(0, 1.02), title=title)
    axes.legend(loc="best")
    _save(axes, path)


def draw_sweep(summary: Mapping[str, Any], path: Path) -> None:
    """Draws each trial's score against its speed. A point's area is in proportion to its size."""
    axes, metric, rows = _axes(7, 4.5), summary["metric"], summary["trials"]
    largest = max(row["parameters"] for row in rows)
    for row in rows:
        speed, score = row["rows_per_second"], row[metric]
        color = "C1" if row["trial"] == summary["best"] else "C0"
        if interval := row[metric + intervals.SUFFIX]:
            axes.plot([speed] * 2, interval, color=color, linewidth=1)
        axes.scatter(
            speed, score, 500 * row["parameters"] / largest, color, alpha=0.7, linewidths=0
        )
        label = f"{row['trial'].partition('-rate-')[0]}\n{row['megabytes']:,.0f} MB"
        axes.annotate(label, (speed, score), (13, -8), textcoords="offset points", size=8)
    if (tolerance := summary["tolerance"]) is not None:
        best = sweep_report.best_row(summary)[metric]
        least = best - signed_score(metric, tolerance)
        axes.axhspan(least, best, color="lightgray", alpha=0.5, zorder=0, label="within tolerance")
        axes.legend(loc="lower left")
    speeds = [row["rows_per_second"] for row in rows]
    axes.set(xscale="log", xlim=(min(speeds) / 1.4, max(speeds) * 2.5), ylabel=metric)
    axes.set(xlabel="rows a second, as served", title="The model that was kept is orange")
    axes.xaxis.get_major_locator().set_params(subs=(1, 2, 5))
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.xaxis.set_minor_formatter("")
    _save(axes, path)
