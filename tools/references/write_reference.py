"""Writes the reference pages from the flags' declarations and the public docstrings."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras_bert_zoo as zoo
from keras_bert_zoo import estimators
from keras_bert_zoo.cli import usage
from keras_bert_zoo.specs.commands import COMMANDS
from keras_bert_zoo.tasks.task import Task

DOCS = Path(__file__).parents[2] / "docs"
_NOTICE = "<!-- Written by tools/write-reference. Edit the {}, and run it again. -->"
_TASK_METHODS = (
    *("from_pretrained", "configure", "compile", "fit", "evaluate", "predict", "preprocess"),
    *("save_pretrained", "export"),
)
_OWN_METHODS = {
    "Encoder": ("from_pretrained", "enable_lora"),
    "Ensemble": ("predict", "evaluate"),
    "Index": ("search",),
    "Predictor": ("__call__",),
    "Pretrainer": ("from_architecture",),
    "Tokenizer": ("from_pretrained", "tokenize", "tokenize_with_offsets"),
}


def _command(command: str) -> Iterator[str]:
    yield f"## {command}"
    for paragraph in usage.about(command).split("\n\n"):
        yield f"```sh\n{paragraph}\n```" if paragraph.startswith("bert-zoo ") else paragraph
    for title, flags in usage.sections(command, is_full=True).items():
        rows = (f"| `{name}` | {text} |" for name, text in flags)
        yield "\n".join([f"| {title} | |", "| --- | --- |", *rows])


def commands_page() -> str:
    parts = ["# Command reference", _NOTICE.format("declarations in specs/")]
    parts.append(" · ".join(f"[{command}](#{command})" for command in COMMANDS))
    parts += [part for command in COMMANDS for part in _command(command)]
    return "\n\n".join(parts) + "\n"


def _signature(value: Any) -> str:
    """Without annotations, whose spelling differs between versions of Python and of libraries."""
    function = value.__init__ if inspect.isclass(value) else value
    if not inspect.isfunction(inspect.unwrap(getattr(function, "__func__", function))):
        return ""
    given = (p for p in inspect.signature(function).parameters.values() if p.name != "self")
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in given]))


def _markdown(paragraph: str) -> str:
    title, _, body = paragraph.partition("\n")
    if paragraph.startswith(">>> "):
        return f"```pycon\n{paragraph}\n```"
    if title == "Returns:":
        return f"**Returns:** {' '.join(body.split())}"
    if title not in ("Args:", "Inputs:"):
        return paragraph
    entries = (entry.partition(": ") for entry in re.split(r"\n(?=\S)", textwrap.dedent(body)))
    items = (f"- `{name}`: {' '.join(text.split())}" for name, _, text in entries)
    return "\n".join([f"**{title}**", "", *items])


def _entry(heading: str, name: str, value: Any) -> Iterator[str]:
    yield f"{heading} {name}"
    if signature := _signature(value):
        call = textwrap.fill(name + signature, 100, subsequent_indent="    ")
        yield f"```text\n{call}\n```"
    yield from map(_markdown, inspect.cleandoc(value.__doc__).split("\n\n"))


def python_page() -> str:
    parts = ["# Python reference", _NOTICE.format("docstrings")]
    parts.append(
        "The examples follow `import keras_bert_zoo as zoo`, `keras` and `tensorflow as tf`."
    )
    for name in zoo.__all__:
        value = getattr(zoo, name)
        parts += _entry("##", f"zoo.{name}", value)
        for method in _OWN_METHODS.get(name, ()):
            parts += _entry("###", f"{name}.{method}", getattr(value, method))
    parts.append("## The methods of every task's model")
    for method in _TASK_METHODS:
        parts += _entry("###", f"model.{method}", getattr(Task, method))
    for estimator in (estimators.BertClassifier, estimators.BertRegressor):
        parts += _entry("##", f"estimators.{estimator.__name__}", estimator)
    return "\n\n".join(parts) + "\n"


PAGES = {"commands.md": commands_page, "python.md": python_page}

if __name__ == "__main__":
    for file_name, page in PAGES.items():
        (DOCS / file_name).write_text(page(), encoding="utf-8")
