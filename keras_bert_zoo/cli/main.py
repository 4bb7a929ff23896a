"""`bert-zoo COMMAND`: finds the command, parses its flags, and turns errors into one message."""

import errno
import importlib
import io
import json
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from keras_bert_zoo import __version__
from keras_bert_zoo.backend import startup
from keras_bert_zoo.cli import flags, notices, parsing, usage
from keras_bert_zoo.errors import InputError, Interrupted, suggestion
from keras_bert_zoo.files import urls
from keras_bert_zoo.specs.commands import COMMANDS
from keras_bert_zoo.specs.options import Options


def _without_details(scores: Mapping[str, Any]) -> dict[str, Any]:
    """The scores of each label can run to hundreds of lines."""
    return {
        name: _without_details(value) if isinstance(value, Mapping) else value
        for name, value in scores.items()
        if name not in ("per_label", "format_version")
    }


def _a_line_for_each_key(scores: Mapping[str, Any]) -> str:
    """Formats scores as compact JSON, so that a run's summary stays on the screen."""
    lines = (json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in scores.items())
    return "{\n  " + ",\n  ".join(lines) + "\n}"


def _reads_a_bucket(options: Options) -> bool:
    values = (getattr(owner, name) for owner, name, _ in options.walk())
    texts = (text for v in values for text in (v if isinstance(v, list | tuple) else [v]))
    return any(isinstance(t, str) and urls.is_url(t) and not urls.is_http(t) for t in texts)


def _import_libraries(options: Options) -> None:
    startup.configure_command(options.only_answers)
    if not options.imports_lazily:
        startup.import_keras()
    elif _reads_a_bucket(options):  # which tf.io.gfile does
        startup.import_tensorflow_alone()


def _dispatch(arguments: Sequence[str]) -> None:
    name, *rest = arguments or ["--help"]
    if name in ("--help", "-h", "help", "--version"):
        print(f"keras-bert-zoo {__version__}" if name == "--version" else usage.overview())
        return
    if name not in COMMANDS:
        raise InputError(f'no command "{name}".{suggestion(name, COMMANDS)} See `bert-zoo --help`.')
    if {"--help", "-h", "--helpfull"} & set(rest):
        print(usage.of_command(name, is_full="--helpfull" in rest))
        return
    values = flags.define(name)
    parsing.parse(values, rest)
    options = flags.options(name, values)
    if options.needs_tensorflow:
        _import_libraries(options)
    result = getattr(importlib.import_module(f"keras_bert_zoo.commands.{name}"), name)(options)
    if isinstance(result, str):
        print(result)
    elif result:
        print(_a_line_for_each_key(_without_details(result)))


def _discard_output() -> None:
    """Redirects a broken standard output, or Python would report it again as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    try:
        with notices.on_stderr():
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
        if getattr(sys, name) is None:  # closed, so the next file opened would stand in for it
            os.dup2(os.open(os.devnull, os.O_RDWR if number == 2 else os.O_RDONLY), number)
            setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) == signal.SIG_DFL:  # and not ignored, as under nohup
            signal.signal(number, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):  # JSON Lines are UTF-8, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))
