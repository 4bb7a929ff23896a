"""A sweep's table and its conclusion, in words, from the content of sweep.json."""

from collections.abc import Mapping
from typing import Any

from keras_bert_zoo.errors import listing
from keras_bert_zoo.metrics import intervals

TEACHER = "teacher"  # its name among the trials
Summary = Mapping[str, Any]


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
    rows = {row["trial"]: row for row in summary["trials"]}
    kept, tolerance = rows[summary["best"]], summary["tolerance"]
    if tolerance is None:
        return [f"The best trial is {kept['trial']}."]
    sentences = [_choice(kept, rows, summary)]
    # A difference's sign is that of a score, where higher is better. A loss has no interval.
    faster = (row for row in rows.values() if row["rows_per_second"] > kept["rows_per_second"])
    near = [row["trial"] for row in faster if max(row["difference_interval"] or [-1]) >= -tolerance]
    too_few = f"The {metrics['examples']:,} eval rows are too few to"
    if interval := kept["difference_interval"]:
        sentences.append(
            f"The paired 95% interval of that is {interval[0]:+.3f} to {interval[1]:+.3f}."
        )
        if interval[0] < -tolerance:
            sentences.append(f"{too_few} rule out that it loses more than {tolerance:g}.")
    if near:
        sentences.append(f"{too_few} rule out that {listing(near)} would do too.")
    if summary["not_tried"]:
        sentences.append(f"These cost more, and were not tried: {listing(summary['not_tried'])}.")
    if metrics.get("labelled_by_teacher"):
        sentences.append(
            "A student had to agree with the teacher, which is harder than to be as accurate. "
            "Give labelled rows as --eval_file."
        )
    return sentences


def _choice(kept: Mapping[str, Any], rows: Mapping[str, Any], summary: Summary) -> str:
    metric, tolerance = summary["metric"], summary["tolerance"]
    if kept["trial"] == TEACHER:
        return f"No faster model is within {tolerance:g} of the teacher's {metric}, so it is kept."
    other = rows.get(TEACHER) or min(rows.values(), key=lambda row: abs(row["difference"]))
    choice = f"The fastest trial within {tolerance:g} of the best {metric} is {kept['trial']}"
    if other is kept:
        return f"{choice}, which is also the best."
    name = "the teacher" if other["trial"] == TEACHER else other["trial"]
    speed = kept["rows_per_second"] / other["rows_per_second"]
    gain = kept[metric] - other[metric]
    return f"{choice}. It is {speed:.1f} times as fast as {name}, at a difference of {gain:+.3f}."
