"""`bert-zoo COMMAND`: finds the command, parses its flags, and turns errors into one message."""

import importlib
import io
import os
import sys
from collections.abc import Sequence

from keras_bert_zoo import __version__
from keras_bert_zoo.cli import parsing, startup
from keras_bert_zoo.errors import InputError, Interrupted, suggestion

COMMANDS = (
    "quickstart",
    "models",
    "finetune",
    "evaluate",
    "predict",
    "features",
    "export",
    "convert",
    "vocab",
    "prepare",
    "pretrain",
)


def _overview() -> str:
    lines = ["Usage: bert-zoo COMMAND [FLAGS]", ""]
    for name in COMMANDS:
        summary = str(importlib.import_module(f"{__package__}.{name}").__doc__).splitlines()[0]
        lines.append(f"  {name:<12}{summary}")
    return "\n".join([*lines, "", "`bert-zoo COMMAND --help` lists a command's flags."])


def _dispatch(arguments: Sequence[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name in ("--help", "-h", "help", "--version"):
        print(f"keras-bert-zoo {__version__}" if name == "--version" else _overview())
        return
    if name not in COMMANDS:
        raise InputError(f'no command "{name}".{suggestion(name, COMMANDS)} See `bert-zoo --help`.')
    command = importlib.import_module(f"{__package__}.{name}")
    flags = parsing.define(command.FLAGS)
    if {"--help", "-h", "--helpfull"} & set(rest):
        print(f"bert-zoo {name}: {str(command.__doc__).strip()}\n\n{parsing.describe(flags)}")
        return
    parsing.parse(flags, rest)
    command.run(flags)


def run(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    try:
        with startup.notices_on_stderr():
            _dispatch(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"Error: {where}{error.strerror or error}.", file=sys.stderr)
        return 1
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return stop.status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON Lines are UTF-8, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))
