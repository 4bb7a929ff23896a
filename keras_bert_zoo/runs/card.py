"""A run folder's model card, README.md, with its pictures and the run.flags that it shows."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from keras_bert_zoo.files import atomic
from keras_bert_zoo.runs import pictures
from keras_bert_zoo.runs.checkpoints import RunLog
from keras_bert_zoo.runs.folder import CARD, CARD_MARK
from keras_bert_zoo.tasks.task import Task


class Story(NamedTuple):
    model: Task
    folder: str
    base_model: str | None  # None from scratch
    data: Sequence[tuple[Any, str]]  # each input, and what it was used for
    flagfile: str


def escaped(value: object) -> str:
    """A user's text as Markdown that shows that text, and is neither a link nor a tag."""
    text = " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>|&~$!#@:]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.", r"\\\g<0>", text)


def _table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    def cell(value: Any) -> str:
        return f"{value:.4f}" if isinstance(value, float) else escaped(value)

    lines = [header, ["---"] * len(header), *([cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _scores(after: Mapping[str, Any], before: Mapping[str, Any] | None) -> str:
    if not before:
        return _table(["score", "value"], after.items())
    return _table(["score", "before", "after"], ((n, before[n], after[n]) for n in after))


def _code(text: str, language: str = "") -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}{language}\n{text.strip()}\n{fence}"


def _commands(story: Story) -> str:
    model = shlex.quote(f"--model={story.folder}")
    lines = [
        f"bert-zoo predict {model} --input_file=FILE --output_file=answers.jsonl",
        f"bert-zoo export {model}",
        f"bert-zoo finetune {model} --task=TASK --train_file=FILE --output_dir=FOLDER",
    ]
    return _code("\n".join(lines), "sh")


def write(
    folder: Path,
    story: Story,
    noted: RunLog,
    metrics: Mapping[str, Any],
    pairs: Sequence[tuple[str, str]] = (),
) -> None:
    """`pairs` holds the right and the given label of each eval example, if the task has such."""
    config = story.model.encoder.config
    start = f"from {escaped(story.base_model)}" if story.base_model else "from scratch"
    best = f" These are the weights after epoch {noted.best_epoch}." * bool(noted.best_epoch)
    scores = {k: v for k, v in metrics.items() if k != "format_version" and not isinstance(v, dict)}
    parts = [
        f"# {escaped(Path(story.folder).name or 'Model')}",
        f"A {story.model.task_name} model with {config.num_layers} layers and "
        f"{story.model.count_params():,} parameters, trained {start} with keras-bert-zoo.{best} "
        "Its base model and data keep their own licences.",
        "## Data",
        _table(["input", "use"], story.data),
    ]
    if scores:
        parts += ["## Scores", _scores(scores, metrics.get("before"))]
    for name, other in metrics.get("splits", {}).items():
        rows = ((k, v) for k, v in other.items() if not isinstance(v, dict))
        parts += [f"On {escaped(name)}:", _table(["score", "value"], rows)]
    if per_label := metrics.get("per_label"):
        header = ["label", *next(iter(per_label.values()))]
        parts.append(_table(header, ([label, *row.values()] for label, row in per_label.items())))
    if noted.training_losses:
        pictures.draw_losses(noted, folder / "loss.png")
        parts.append("![The loss by step](loss.png)")
    if pairs:
        pictures.draw_confusion(pairs, folder / "confusion.png")
        parts.append("![The confusion matrix](confusion.png)")
    parts += ["## Use", _commands(story)]
    parts += ["## Settings", "`--flagfile=run.flags` repeats the run.", _code(story.flagfile)]
    atomic.write_text(folder / "run.flags", story.flagfile)
    atomic.write_text(folder / CARD, "\n\n".join([*parts, CARD_MARK]) + "\n")
