"""A run folder's model card, README.md, with its pictures and the run.flags that it shows."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.files import atomic, portable, text_file
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.metrics import intervals
from keras_bert_zoo.runs import plots, sweep_report, verdict
from keras_bert_zoo.runs.checkpoints import TrainingHistory
from keras_bert_zoo.runs.folder import CARD, CARD_MARK, METRICS, SWEEP_PLOT
from keras_bert_zoo.runs.measurements import Cost
from keras_bert_zoo.runs.sharing import Provenance
from keras_bert_zoo.specs.outputs import OFF_TOPIC_THRESHOLD
from keras_bert_zoo.tasks.task import Task

_USE = "## Use"
_HOW_TIMED = (
    "Each model was timed on the training's machine, from raw eval rows in batches of 32, with the "
    "kernels of a float32 export."
)
_OFF_TOPIC_ADVICE = (
    f" So also send each text whose `off_topic` is above {OFF_TOPIC_THRESHOLD} to a person. That "
    "rejects about one in twenty of the texts that do belong here."
)


class Teacher(NamedTuple):
    source: str
    scores: Mapping[str, float]
    cost: Cost
    students_cost: Cost


class ModelCardData(NamedTuple):
    model: Task
    provenance: Provenance
    base_model: str | None  # None from scratch
    data: Sequence[tuple[Any, str]]  # each input, and what it was used for
    teacher: Teacher | None = None
    made: str = "trained"  # or copied


def escaped(value: object) -> str:
    """A user's text as Markdown that shows that text, and is neither a link nor a tag."""
    text = " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>|&~$!#@:]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.", r"\\\g<0>", text)


def _table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    def cell(value: Any) -> str:
        return f"{value:.4f}" if isinstance(value, float) else escaped(value)

    lines = [header, ["---"] * len(header), *([cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _scores(metrics: Mapping[str, Any]) -> str:
    """Tabulates the scores and intervals, beside the baseline's and those before training."""
    others = {
        "before": metrics.get("before"),
        f"{verdict.baseline_name(metrics)} baseline": metrics.get("baseline"),
        "fused with BM25": metrics.get("fused"),
    }
    beside = {title: scores for title, scores in others.items() if scores}

    def row(name: str) -> list[Any]:
        interval = " to ".join(f"{end:.4f}" for end in metrics.get(name + intervals.SUFFIX, ()))
        return [name, metrics[name], interval, *(other.get(name, "") for other in beside.values())]

    names = [
        name
        for name, value in metrics.items()
        if type(value) is not bool and isinstance(value, int | float)
    ]
    rows = (row(name) for name in names if name != "format_version")
    return _table(["score", "value", "95% interval", *beside], rows)


def _confidence(metrics: Mapping[str, Any], has_off_topic: bool) -> list[str]:
    def row(precision: str, share: float, threshold: float | None) -> list[str]:
        least = "none" if threshold is None else f"{math.floor(threshold * 1e6) / 1e6:.6f}"
        return [f"{float(precision):.0%}", f"{share:.1%}", least]

    rows = (row(precision, **bound) for precision, bound in metrics["unattended"].items())
    return [
        "## Confidence",
        "![How often a score is right](reliability.png)",
        "If predictions at or above a `score` threshold are accepted, and a person reviews the "
        "rest:",
        _table(["precision", "share handled unattended", "threshold"], rows),
        'Each precision is a lower bound at 95% confidence. A threshold of "none" means that the '
        "eval rows are too few, or too often wrong, to show it.",
        "**The thresholds hold only for texts like the training rows.** A text on another topic "
        "can get a high `score` too." + (_OFF_TOPIC_ADVICE if has_off_topic else ""),
    ]


def _teacher(source: str, teacher: Teacher, metrics: Mapping[str, Any], metric: str) -> list[str]:
    def row(name: str, form: str, theirs: float, ours: float) -> list[str]:
        return [
            name,
            format(theirs, form),
            format(ours, form),
            f"{ours / theirs:.2f}" if theirs else "",
        ]

    rows = [row(metric, ".4f", teacher.scores[metric], metrics[metric])]
    for name in ("layers", "parameters", "rows_per_second"):
        both = (getattr(cost, name) for cost in (teacher.cost, teacher.students_cost))
        rows.append(row(name.replace("_", " "), ",.0f", *both))
    return [
        "## Teacher",
        f"It learnt from the predictions of {escaped(source)}.",
        _table(["", "teacher", "student", "ratio"], rows),
        _HOW_TIMED,
    ]


def _code(text: str, language: str = "") -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def _title(folder: str) -> str:
    return f"# {escaped(Path(folder).name or 'Model')}"


def _ending(provenance: Provenance) -> list[str]:
    model, flagfile = shlex.quote(f"--model={provenance.folder}"), provenance.flagfile
    commands = [
        f"bert-zoo predict {model} --input_file=FILE --output_file=answers.jsonl",
        f"bert-zoo export {model}",
        f"bert-zoo finetune {model} --task=TASK --train_file=FILE --output_dir=FOLDER",
    ]
    repeating = "`--flagfile=run.flags` repeats the run."
    if f"{portable.ELSEWHERE}/" in flagfile:
        repeating += (
            f" After it, give each flag again whose path starts with `{portable.ELSEWHERE}`."
        )
    use = [_USE, _code("\n".join(commands), "sh")]
    return [*use, "## Settings", repeating, _code(flagfile), CARD_MARK]


def adopt(scratch: Path, summary: sweep_report.Summary, provenance: Provenance) -> None:
    """Makes the card of the model that a sweep kept, which is in `scratch`, that of its folder."""
    text = (scratch / CARD).read_text(encoding="utf-8")
    middle = text.partition(f"\n\n{_USE}\n\n")[0].partition("\n\n")[2]
    origin = (
        f"This is {escaped(summary['best'])}, the trial that was kept of those in `sweep.json`."
    )
    header, *rows = sweep_report.table(summary)
    conclusion = sweep_report.conclusion(summary, text_file.read_json_object(scratch / METRICS))
    trials = ["## Sweep", escaped(" ".join(conclusion)), _table(header, rows), _HOW_TIMED]
    if (scratch / SWEEP_PLOT).exists():
        trials.append(f"![Each trial's score against its speed]({SWEEP_PLOT})")
    parts = [_title(provenance.folder), origin, middle, *trials, *_ending(provenance)]
    atomic.write_text(scratch / "run.flags", provenance.flagfile)
    atomic.write_text(scratch / CARD, "\n\n".join(parts) + "\n")


def write(
    folder: Path,
    card: ModelCardData,
    history: TrainingHistory,
    metrics: Mapping[str, Any],
    predicted: tuple[arrays.ExampleColumns, Sequence[Prediction]] | None = None,
) -> None:
    """`predicted` holds the eval examples and the model's predictions, for the pictures."""
    config, evaluator, provenance = card.model.encoder.config, card.model.evaluator, card.provenance
    start = (
        f"from {escaped(provenance.shown(card.base_model))}" if card.base_model else "from scratch"
    )
    best = f" These are the weights after epoch {history.best_epoch}." if history.best_epoch else ""
    parts = [
        _title(provenance.folder),
        f"A model for {card.model.task_name} with {config.num_layers} layers and "
        f"{card.model.count_params():,} parameters, {card.made} {start} with keras-bert-zoo.{best} "
        "Its base model and data keep their own licences.",
        "## Data",
        _table(["input", "use"], ((provenance.shown(name), use) for name, use in card.data)),
    ]
    if "examples" in metrics:
        complaint = verdict.complaint(metrics)
        sentences = [*verdict.findings(metrics), *filter(None, [complaint])]
        parts += ["## Scores", *filter(None, [escaped(" ".join(sentences))]), _scores(metrics)]
    for name, other in metrics.get("splits", {}).items():
        parts += [f"On {escaped(name)}:", _scores(other)]
    if teacher := card.teacher:
        metric = metrics["main_metric"]
        metric = metric if metric in teacher.scores else evaluator.metric_names[0]
        parts += _teacher(provenance.shown(teacher.source), teacher, metrics, metric)
    if per_label := metrics.get("per_label"):
        header = ["label", *next(iter(per_label.values()))]
        parts.append("## Labels")
        parts.append(_table(header, ([label, *row.values()] for label, row in per_label.items())))
    if history.training_losses:
        plots.draw_losses(history, folder / "loss.png")
        parts.append("![The loss by step](loss.png)")
    if predicted and predicted[1]:
        if pairs := Counter(evaluator.each_label_pair(*predicted)):
            plots.draw_confusion(pairs, folder / "confusion.png")
            parts.append("![The confusion matrix](confusion.png)")
        if calibration_data := evaluator.calibration_data(*predicted):
            plots.draw_reliability(calibration_data, folder / "reliability.png")
            parts += _confidence(metrics, bool(card.model.off_topic))
    parts += _ending(provenance)
    atomic.write_text(folder / "run.flags", provenance.flagfile)
    atomic.write_text(folder / CARD, "\n\n".join(parts) + "\n")
