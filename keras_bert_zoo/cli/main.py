"""`bert-zoo COMMAND`: finds the command, parses its flags, and turns errors into one message."""

import errno
import importlib
import io
import os
import signal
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


def _discard_output() -> None:
    """If standard output cannot be written, or Python would complain of that again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    try:
        with startup.notices_on_stderr():
            _dispatch(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        _discard_output()
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        cause = "standard output is closed" if error.errno == errno.EBADF else error.strerror
        print(f"Error: {where}{cause or error}.", file=sys.stderr)
        _discard_output()
        return 1
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return stop.status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def _stop(number: int, frame: object) -> None:
    """Unwinds as Ctrl-C does, so that nothing half written stays."""
    raise Interrupted(f"Stopped by {signal.Signals(number).name}.", number)


def main() -> None:
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if (
            getattr(sys, name) is None
        ):  # closed, so the next file to be opened would stand in for it
            os.dup2(os.open(os.devnull, os.O_RDWR if number == 2 else os.O_RDONLY), number)
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) == signal.SIG_DFL:  # and not ignored, as under nohup
            signal.signal(number, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON Lines are UTF-8, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))
