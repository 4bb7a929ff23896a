"""A setting's flag, help, check and part in a run's fingerprint follow from its one declaration."""

import re
import typing
from dataclasses import dataclass, fields, is_dataclass

import pytest

from keras_bert_zoo.cli import flags, parsing, usage
from keras_bert_zoo.errors import InputError
from keras_bert_zoo.specs import checks, versions
from keras_bert_zoo.specs.commands import COMMANDS, FinetuneOptions
from keras_bert_zoo.specs.declaring import setting


@dataclass(frozen=True)
class Later(FinetuneOptions):
    """With a setting that no release had."""

    softness: int = setting(3, "How soft.", checks.COUNT)


@pytest.fixture
def options(monkeypatch):
    monkeypatch.setitem(COMMANDS, "finetune", Later)

    def parsed(*given):
        values = flags.define("finetune")
        parsing.parse(values, ["--output_dir=run", *given])
        return flags.options("finetune", values)

    return parsed


def test_it_has_a_flag_with_help_and_a_check(options):
    assert "How soft. Default: 3." in usage.of_command("finetune", is_full=True)
    assert options("--softness=4").softness == 4
    with pytest.raises(InputError, match="softness must be"):
        options("--softness=0")


def test_it_is_stored_and_tells_runs_apart_only_away_from_its_default(options):
    assert options().later_settings() == options("--softness=3").later_settings() == {}
    assert options("--softness=4", "--tag_unit=auto").later_settings() == {"softness": 4}
    assert options("--tag_unit=piece").later_settings() == {"tag_unit": "piece"}
    assert "softness" not in versions.stored(options())
    assert versions.stored(options("--softness=4"))["softness"] == 4


@pytest.mark.parametrize("options_class", COMMANDS.values())
def test_options_are_given_by_name_so_that_a_new_field_shifts_no_other(options_class):
    def classes_in(cls):
        groups = (hint for hint in typing.get_type_hints(cls).values() if is_dataclass(hint))
        return [cls, *(inner for group in groups for inner in classes_in(group))]

    for cls in classes_in(options_class):
        assert [field.name for field in fields(cls) if not field.kw_only] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_the_common_flags_and_helpfull_shows_all(command, name):
    short, full = (
        set(re.findall(r"(?m)^  --(?:\[no\])?(\w+)$", command(name, asked).out))
        for asked in ("--help", "--helpfull")
    )
    assert full == set(flags.define(name))
    assert short == (set(COMMANDS[name].common_flags.split()) or full)
