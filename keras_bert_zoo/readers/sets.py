"""Reads the sets of examples that a command's `DataOptions` name."""

import dataclasses
import functools
import importlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence

from keras_bert_zoo.errors import require
from keras_bert_zoo.files import paths
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers import benchmarks, examples, label_cells, prepared_sets
from keras_bert_zoo.readers.examples import Example, Reader
from keras_bert_zoo.readers.prepared_sets import TEST, TRAIN, VALIDATION
from keras_bert_zoo.readers.tables.headers import column_key
from keras_bert_zoo.specs.data import ColumnMapping, DataOptions
from keras_bert_zoo.specs.tasks import ZERO_SHOT, spec_of


def reader_for(task: str) -> Reader:
    module, _, function = spec_of(task).reader.partition(".")
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)


class DataSource:
    """Files, a benchmark, or another data set of tensorflow-datasets."""

    def __init__(self, data: DataOptions) -> None:
        self.data = data
        self.benchmark = benchmarks.find(data.dataset) if data.dataset else None
        self._is_prepared = bool(data.dataset) and not self.benchmark
        if data.dataset:
            data.check_for_dataset(bool(self.benchmark))
        if self._is_prepared:
            prepared_sets.check_known(str(data.dataset), data.data_dir, list(benchmarks.BENCHMARKS))

    @functools.cached_property
    def _prepared(self) -> prepared_sets.PreparedSet:
        return prepared_sets.PreparedSet(str(self.data.dataset), self.data.data_dir)

    def task_name(self, task_flag: str | None) -> str | None:
        """The task that the user or the benchmark asks for."""
        task = self.benchmark.task if self.benchmark else task_flag
        fitting: tuple[str | None, ...] = (
            None,
            task,
            "embedding" if task == "regression" else None,
        )  # of scored pairs
        fitting += (ZERO_SHOT,) if task == "text-classification" else ()
        require(task_flag in fitting, f"{self.data.dataset} is {task}, not {task_flag}.")
        return task_flag or task

    def chosen_columns(self) -> dict[str, str]:
        named = None if self.data.train_file else self.benchmark
        return dict((named.columns("dev") if named else self.data.columns()).chosen)

    def training_set(self, reader: Reader, columns: ColumnMapping) -> Sequence[Example]:
        if self.benchmark and not self.data.train_file:
            rows = self.benchmark.read("train", self.data.data_dir)
            return examples.usable(rows, self.training_name, training=True)
        source = self.data.train_file or self._prepared.files(TRAIN)
        streamed = examples.stream(reader, source, columns, True)
        kept = examples.usable(streamed, self.training_name, training=True)
        label_cells.check_numbering(kept, columns.known_labels, self.training_name)
        return kept

    def unlabelled_set(self, reader: Reader, columns: ColumnMapping) -> Sequence[Example]:
        """Whatever labels the file has are not read."""
        if not (pattern := self.data.unlabelled_file):
            return []
        rows = (e._replace(row=None) for e in examples.stream(reader, pattern, columns, False))
        return examples.usable(rows, pattern, training=True)

    @property
    def training_name(self) -> str:
        return str(self.data.train_file or self.data.dataset)

    def eval_sets(
        self, reader: Reader, columns: ColumnMapping, chooses: bool = False
    ) -> dict[str, Sequence[Example]]:
        """Returns them by name.

        The files of one glob are one set; names joined by commas are a set each. Rows that a
        run `chooses` its epoch by are never a data set's test split.
        """
        sets: dict[str, Iterable[Example]] = {}
        columns = dataclasses.replace(columns, is_scored=True)
        if self.data.eval_file:
            for pattern in paths.split_patterns(self.data.eval_file):
                sets[pattern] = examples.stream(reader, pattern, columns, True)
        elif self.benchmark:
            splits = self.benchmark.split_names("dev")
            sets = {name: self.benchmark.read(name, self.data.data_dir) for name in splits}
        elif self._is_prepared and (not chooses or self._prepared.split_names(VALIDATION)):
            files = self._prepared.files(VALIDATION, TEST)
            sets = {file.name: examples.stream(reader, [file], columns, True) for file in files}
        kept = {name: examples.usable(rows, name, training=False) for name, rows in sets.items()}
        if self.data.eval_file and not self.data.train_file:  # whose numbers have settled it
            for name, kept_rows in kept.items():
                label_cells.check_numbering(kept_rows, columns.known_labels, name)
        return kept

    def input_patterns(self) -> str:
        """Returns the input files, by default standard input unless that is a terminal."""
        is_piped = stat.S_IFMT(os.fstat(0).st_mode) in (stat.S_IFIFO, stat.S_IFREG, stat.S_IFSOCK)
        require(
            self.data.input_file or is_piped,
            "there are no rows to read: give --input_file, or pipe the rows in.",
        )
        return self.data.input_file or paths.STANDARD_INPUT

    def input_files(self) -> list[InputFile]:
        """Returns the files that `predict` reads, none of which is downloaded."""
        if self._is_prepared and not self.data.input_file:
            return self._prepared.files(TEST, VALIDATION)
        return examples.files_to_read(self.input_patterns(), self.data.encoding, copies_urls=False)

    def inputs(self, reader: Reader, columns: ColumnMapping) -> Iterator[Example]:
        """Streams the examples, without labels."""
        return examples.stream(reader, self.input_patterns(), columns, False)

    def submitted(self) -> Iterator[tuple[str, Sequence[Example]]]:
        """The benchmark's splits that a leaderboard wants predictions for."""
        assert self.benchmark
        for split in self.benchmark.submitted_splits():
            yield split, self.benchmark.read(split, self.data.data_dir, labelled=False)

    def submission_names(self, task: str | None) -> list[str]:
        assert self.benchmark
        is_fit = task in (None, self.benchmark.task)
        require(is_fit, f"the leaderboard's files come from {self.benchmark.task}, not {task}.")
        splits, files = self.benchmark.submitted_splits(), self.benchmark.submission
        return [name for split in splits for name in (f"{split}.jsonl", *files(split, []))]


def columns_in(example: Example, columns: Mapping[str, str]) -> dict[str, str]:
    """Returns the columns that the example's table has."""
    has = example.row.cells.__contains__ if example.row else lambda _: True
    named = ((role, name, [name, *name.split(",")]) for role, name in columns.items())
    return {role: name for role, name, parts in named if any(map(has, map(column_key, parts)))}
