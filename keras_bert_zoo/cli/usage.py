"""What `--help` and `--helpfull` print."""

import inspect
import textwrap
from typing import NamedTuple

from absl.flags import Flag

from keras_bert_zoo.cli import flags
from keras_bert_zoo.specs.commands import COMMANDS

_FIRST_SECTIONS = ("Model", "Data", "General", "Task", "Training", "Optimizer")
_WIDTH, _INDENT = 96, " " * 6


class FlagHelp(NamedTuple):
    name: str  # as it is typed, such as --[no]dry_run
    text: str

    @classmethod
    def of(cls, flag: Flag) -> "FlagHelp":
        text = str(flag.help).split(";\n    repeat")[0]  # absl's note on a repeatable flag
        default = ",".join(flag.default) if isinstance(flag.default, list) else flag.default
        if default:
            text += f" Default: {default}."
        return cls(f"--{'[no]' if flag.boolean else ''}{flag.name}", text)


def overview() -> str:
    lines = ["Usage: bert-zoo COMMAND [FLAGS]", ""]
    for command in COMMANDS:
        lines.append(f"  {command:<12}{about(command).splitlines()[0]}")
    return "\n".join([*lines, "", "`bert-zoo COMMAND --help` lists a command's flags."])


def about(command: str) -> str:
    return inspect.cleandoc(str(COMMANDS[command].__doc__))


def sections(command: str, is_full: bool) -> dict[str, list[FlagHelp]]:
    """The flags under each heading: all of them, or those that most runs need."""
    by_section = flags.define(command).flags_by_module_dict()
    common = [] if is_full else COMMANDS[command].common_flags.split()
    shown = {
        title: [
            FlagHelp.of(flag) for flag in by_section[title] if not common or flag.name in common
        ]
        for title in dict.fromkeys([*_FIRST_SECTIONS, *by_section])
        if title in by_section
    }
    return {title: entries for title, entries in shown.items() if entries}


def of_command(command: str, is_full: bool) -> str:
    lines = [f"bert-zoo {command}: {about(command)}"]
    for title, entries in sections(command, is_full).items():
        lines += ["", f"{title}:"]
        for name, text in entries:
            wrapped = textwrap.wrap(text, _WIDTH - len(_INDENT), break_on_hyphens=False)
            lines += [f"  {name}", *(_INDENT + line for line in wrapped)]
    if not is_full and COMMANDS[command].common_flags:
        count = len(flags.define(command))
        lines += ["", f"`bert-zoo {command} --helpfull` lists all {count} flags."]
    return "\n".join(lines)
