"""The options that name a command's data, and say how to read it."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.specs import checks
from keras_bert_zoo.specs.declaring import (
    Declared,
    field_names,
    like,
    setting,
)
from keras_bert_zoo.specs.labels import Label
from keras_bert_zoo.specs.settings import USING_A_TASK
from keras_bert_zoo.specs.tasks import NAMED_TASKS


@dataclass(frozen=True, kw_only=True)
class ColumnMapping:
    """The choice of columns for reading a file. A role is an input's name, or "label"."""

    chosen: Mapping[str, str] = field(default_factory=dict)  # by role, columns that must be there
    remembered: Mapping[str, str] = field(default_factory=dict)  # by role, those to try first
    names: tuple[str, ...] = ()  # for a file with no header
    bare_tabs: bool = False  # the file is known to have tabs and no quoting
    quoting: str | None = None  # as the flag
    label_separator: str | None = None
    encoding: str | None = None  # in place of the one that is detected
    needs_pair: bool = False
    needs_labels: bool = True  # or else an embedder's texts need not be in pairs
    is_scored: bool = False  # and not trained on, which chooses among a folder's splits
    keeps_bad_rows: bool = False  # as examples with an `error`, where they would else raise it
    limits_length: bool = True  # of a text that is read to its end
    known_labels: tuple[Label, ...] = ()  # the model's, or those of --labels
    are_labels_given: bool = False  # by --labels, whose order is then that of the file's numbers


def _files(help: str, *commands: str) -> Any:
    return setting(None, help, commands=commands or None, reads="data")


_for_tasks = functools.partial(setting, None, commands=USING_A_TASK)


@dataclass(frozen=True, kw_only=True)
class DataOptions(Declared):
    section = "Data"

    train_file: str | None = _files(
        "The examples to train on: a file, a quoted glob or a folder.", "finetune", "audit"
    )
    unlabelled_file: str | None = setting(
        None,
        "More texts to train on, which --teacher labels.",
        commands=("finetune",),
        identifies=False,  # its content does
        reads="data",
    )
    eval_file: str | None = _files(
        "The examples to score. Several files, separated by commas, are scored separately.",
        "finetune",
        "evaluate",
        "compare",
        "export",
    )
    input_file: str | None = _files(
        "The rows to read: a file, a quoted glob or a pipe. By default standard input.",
        "predict",
        "features",
    )
    dataset: str | None = _for_tasks(
        "In place of your own files, a benchmark (glue/NAME, squad/v1.1, squad/v2.0 or conll2003) "
        "or any other text set of tensorflow-datasets."
    )
    data_dir: Path | None = _for_tasks(
        "The folder in which tensorflow-datasets keeps --dataset, or one with a benchmark's files."
    )
    text_column: str | None = setting(
        None,
        "The column of texts, by its name, or in CoNLL by its number. By default the one that the "
        "model was trained on, or one with a usual name.",
    )
    text_pair_column: str | None = setting(None, "The column of second texts, for pairs.")
    label_column: str | None = setting(
        None,
        "The column of labels. For multi-label data, it can be one column for each label: a,b,c.",
        commands=(*USING_A_TASK, "audit"),
    )
    negative_column: str | None = _for_tasks("The column of hard negatives, for search.")
    question_column: str | None = _for_tasks("The column of questions, for question answering.")
    context_column: str | None = _for_tasks(
        "The column of contexts, for question answering and multiple choice."
    )
    choices_column: str | None = _for_tasks(
        "The column with a list of choices, or one column for each choice: a,b,c."
    )
    column_names: tuple[str, ...] = setting(
        (), "Names for the columns of a file that has no header, separated by commas."
    )
    label_separator: str | None = _for_tasks(
        "The separator between several labels in one cell, such as a semicolon."
    )
    encoding: str | None = setting(
        None,
        "The files' text encoding, such as cp1252. By default it is detected.",
        checks.ENCODING,
        identifies=False,
    )
    quoting: str | None = setting(
        None,
        "How to read the quotes in CSV and TSV: as RFC 4180 does, or as text. By default the "
        "first, but a quoted cell whose lines look like rows is refused.",
        checks.one_of("standard", "none"),
        identifies=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.dataset or not self.data_dir, "--data_dir goes with --dataset.")

    def check_for_dataset(self, is_benchmark: bool) -> None:
        """A benchmark's columns are fixed. Another data set's can be chosen."""
        if not any((self.train_file, self.unlabelled_file, self.eval_file, self.input_file)):
            of_files = filter(vars(self).get, ("column_names", "encoding", "quoting"))
            for flag in (*(self._reading_flags if is_benchmark else ()), *of_files):
                raise InputError(f"--{flag} is for your own files, not --dataset.")

    @property
    def chosen_columns(self) -> dict[str, str]:
        """Returns the columns that the flags name, by role."""
        return {role: column for role in ROLES if (column := getattr(self, f"{role}_column"))}

    @property
    def _reading_flags(self) -> list[str]:
        """The given ones of those that only some tasks use."""
        columns = [f"{role}_column" for role in self.chosen_columns]
        return columns + (["label_separator"] if self.label_separator else [])

    def check_for(self, task: str) -> None:
        for flag in self._reading_flags:
            users = [name for name, spec in NAMED_TASKS.items() if flag in spec.reading_flags]
            require(task in users, f"{task} has no use for --{flag}. It is for {listing(users)}.")

    def check_for_inputs(self, names: Collection[str]) -> None:
        """Checks the flags against the inputs of a user's own model."""
        for flag in self._reading_flags:
            require(
                flag.removesuffix("_column") in names,
                f"this model has no use for --{flag}. It reads the columns {listing(names)}.",
            )

    def columns(self, **others: Any) -> ColumnMapping:
        """`others` are the fields of `ColumnMapping` that no flag gives."""
        return ColumnMapping(
            chosen=self.chosen_columns,
            names=self.column_names,
            label_separator=self.label_separator,
            encoding=self.encoding,
            quoting=self.quoting,
            **others,
        )


# Those whose column a flag can choose.
ROLES = [n.removesuffix("_column") for n in field_names(DataOptions) if n.endswith("_column")]


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(Declared):
    section = "Data"

    input_file: str | None = _files(
        "The corpus: files, folders or quoted globs of text, separated by commas."
    )
    dataset: str | None = setting(
        None, "A text set of tensorflow-datasets in place of files, such as wikipedia/20230601.en."
    )
    data_dir: Path | None = setting(
        None, "The folder in which tensorflow-datasets keeps --dataset."
    )
    text_column: str | None = setting(
        None, "The column of texts, where the corpus is a table. By default it is text."
    )
    encoding: str | None = like(DataOptions, "encoding")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.input_file or self.dataset,
            "there is no text to read: give --input_file or --dataset.",
        )
