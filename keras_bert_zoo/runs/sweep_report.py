"""A sweep's table and its conclusion, in words, from the content of sweep.json."""

from collections.abc import Mapping
from typing import Any

from keras_bert_zoo.errors import listing
from keras_bert_zoo.metrics import intervals
from keras_bert_zoo.training.loop import signed_score

TEACHER = "teacher"  # its name among the trials
Summary = Mapping[str, Any]
Row = Mapping[str, Any]  # its `difference` is its score less that of the trial that was kept


def best_row(summary: Summary) -> Row:
    """Returns the trial with the best score, which need not be the one that was kept."""
    metric = summary["metric"]
    return max(summary["trials"], key=lambda row: signed_score(metric, row[metric]))


def _named(summary: Summary, name: str) -> Row:
    return next((row for row in summary["trials"] if row["trial"] == name), {})


def has_several_models(summary: Summary) -> bool:
    return len({(row.get("model"), row["layers"]) for row in summary["trials"]}) > 1


def table(summary: Summary) -> list[list[str]]:
    """Returns the header, and then the trials from the fastest down."""
    metric = summary["metric"]
    header = ["trial", metric, "95% interval", "rows a second", "MB", ""]
    rows = sorted(summary["trials"], key=lambda row: -row["rows_per_second"])
    return [header] + [
        [
            row["trial"],
            f"{row[metric]:.3f}",
            " to ".join(f"{end:.3f}" for end in row[metric + intervals.SUFFIX]),
            f"{row['rows_per_second']:,.0f}",
            f"{row['megabytes']:,.0f}",
            "kept" if row["trial"] == summary["best"] else "",
        ]
        for row in rows
    ]


def as_text(summary: Summary) -> str:
    rows = table(summary)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)


def conclusion(summary: Summary, metrics: Mapping[str, Any]) -> list[str]:
    """`metrics` are those of the model that was kept."""
    if summary["tolerance"] is None:
        return [f"The best trial is {summary['best']}."]
    sentences = [_choice(summary), *_doubts(summary, metrics["examples"])]
    if summary["not_tried"]:
        sentences.append(f"These cost more, and were not tried: {listing(summary['not_tried'])}.")
    if metrics.get("labelled_by_teacher"):
        sentences.append(
            "A student had to agree with the teacher, which is harder than to be as accurate. "
            "Give labelled rows as --eval_file."
        )
    return sentences


def _choice(summary: Summary) -> str:
    metric, tolerance, name = summary["metric"], summary["tolerance"], summary["best"]
    if name == TEACHER:
        return f"No faster model is within {tolerance:g} of the teacher's {metric}, so it is kept."
    kept, other = _named(summary, name), _named(summary, TEACHER) or best_row(summary)
    choice = f"The fastest trial within {tolerance:g} of the best {metric} is {name}"
    if other is kept:
        return f"{choice}, which is also the best."
    speed = kept["rows_per_second"] / other["rows_per_second"]
    gain = f"{kept[metric] - other[metric]:+.3f}"
    if interval := other["difference_interval"]:
        gain += f" (paired 95% interval {-interval[1]:+.3f} to {-interval[0]:+.3f})"
    other_name = "the teacher" if other["trial"] == TEACHER else other["trial"]
    return f"{choice}. It is {speed:.1f} times as fast as {other_name}, at a difference of {gain}."


def _doubts(summary: Summary, eval_rows: int) -> list[str]:
    """Goes by the paired intervals. A loss has none, so higher is better here."""
    tolerance, speed = summary["tolerance"], _named(summary, summary["best"])["rows_per_second"]
    highest = {
        row["trial"]: row["difference_interval"][1]
        for row in summary["trials"]
        if row["difference_interval"]
    }
    enough = best_row(summary)["difference"] - tolerance
    faster = (name for name in highest if _named(summary, name)["rows_per_second"] > speed)
    too_few, doubts = f"The {eval_rows:,} eval rows are too few to rule out that", []
    if max(highest.values(), default=0) > tolerance and summary["best"] != TEACHER:
        doubts.append(f"{too_few} it loses more than {tolerance:g}.")
    if near := [name for name in faster if highest[name] >= enough]:
        doubts.append(f"{too_few} {listing(near)} would do too.")
    return doubts
