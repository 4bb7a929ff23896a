"""Asks an export about examples, and scores it by its answers alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.errors import require
from keras_bert_zoo.files import bars, spill
from keras_bert_zoo.inference.answers import Answer, Answering
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.examples import Example
from keras_bert_zoo.readers.sets import DataSource
from keras_bert_zoo.serving import client
from keras_bert_zoo.specs.options import ModelOptions
from keras_bert_zoo.tasks.task import Task


def find(model: ModelOptions, source: DataSource) -> client.LocalExport | None:
    """The export that --model names, if it names one."""
    if not any(client.find_version(Path(name)) for name in model.sources):
        return None
    require(len(model.sources) == 1, "an export cannot be part of an ensemble.")
    require(not model.overrides, f"an export's {', '.join(model.overrides)} cannot be changed.")
    export, task = client.LocalExport(Path(model.source)), source.task_name(model.task)
    require(task in (None, export.task.task_name), f"{model.source}: is not {task}.")
    return export


def has_scores(task: Task, found: Sequence[Example]) -> bool:
    return task.needs_answers or "text_pair" in found[0].x


def ask(task: Task, answering: Answering, found: Sequence[Example], size: int) -> Sequence[Answer]:
    chunks = task.checked_rows(examples.unzip(found)[0]).chunks(size)
    rows = (row for chunk in chunks for row in task.ask(answering, chunk.x))
    return spill.kept(bars.counted(rows, "Evaluating", total=len(found)))


def score(task: Task, found: Sequence[Example], rows: Sequence[Answer]) -> dict[str, Any]:
    """There is no loss among them, since a signature gives no logits."""
    labelled = arrays.Rows.of(*examples.unzip(found))
    task.check_eval_answers(labelled.y or [])
    return {"examples": len(found)} | task.score(labelled, rows)
