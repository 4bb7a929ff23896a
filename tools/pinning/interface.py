"""Prints the names that the manual shows with their arguments, and each command's flags."""

import contextlib
import inspect
import io
import json
import re
from typing import Any

import keras_bert_zoo as zoo
from keras_bert_zoo.cli import main

# The methods and properties that the manual shows. All others may change freely.
DOCUMENTED = """
    add_loss compile compute_loss configure enable_lora evaluate export fit from_architecture
    from_pretrained get_state_tree labels logits make_train_function predict predict_on_batch
    preprocess quantize save_pretrained summary test_on_batch tokenize tokenize_with_offsets
    train_on_batch train_step
    """.split()  # noqa: SIM905


def arguments(function: Any) -> list[str]:
    """`*name` is a keyword only, `name=` has a default, and `**` takes any other."""
    marks = {"VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    return [
        marks.get(p.kind.name)
        or "*" * (p.kind is p.KEYWORD_ONLY) + name + "=" * (p.default is not p.empty)
        for name, p in inspect.signature(function).parameters.items()
        if name != "self"
    ]


def names() -> dict[str, list[str] | None]:
    """Of a class, also its documented members. None for what is not called."""
    found: dict[str, list[str] | None] = {}
    for name in zoo.__all__:
        value = getattr(zoo, name)
        ours = [c for c in getattr(value, "__mro__", ()) if c.__module__.startswith(zoo.__name__)]
        is_built = any("__init__" in vars(cls) for cls in ours)
        found[name] = arguments(value.__init__ if ours else value) if is_built or not ours else None
        for member in sorted({m for cls in ours for m in vars(cls) if m in DOCUMENTED}):
            own = getattr(value, member)
            found[f"{name}.{member}"] = arguments(own) if inspect.isroutine(own) else None
    return found


def flags() -> dict[str, list[str]]:
    def printed(*words: str) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            main.run([*words, "--helpfull" if words else "--help"])
        return stream.getvalue()

    commands = re.findall(r"(?m)^  ([a-z]+) ", printed())
    return {name: sorted(re.findall(r"(?m)^  --([\[\]\w]+)$", printed(name))) for name in commands}


if __name__ == "__main__":
    entries = names() | {f"bert-zoo {command}": own for command, own in flags().items()}
    print(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items()) + "\n}"
    )
