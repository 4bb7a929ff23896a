"""Any data set of tensorflow-datasets, with each split as a table."""

import contextlib
import functools
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from keras_bert_zoo import progress
from keras_bert_zoo.backend.values import to_python
from keras_bert_zoo.errors import InputError, listing, require, suggestion
from keras_bert_zoo.files import urls
from keras_bert_zoo.files.text_file import InputFile

TRAIN, VALIDATION, TEST = ("train",), ("val", "dev"), ("test",)  # how their splits' names begin


def prepared_builder(name: str, data_dir: Path | None = None) -> Any:
    import tensorflow_datasets as tfds  # slow to import, and a local copy does not need it

    try:
        builder = tfds.builder(name, **({"data_dir": data_dir} if data_dir else {}))
        with contextlib.redirect_stdout(sys.stderr):  # which is for the results alone
            builder.download_and_prepare()
    except Exception as error:  # it passes on whatever its downloader raises
        raise InputError(
            f"{name}: tensorflow-datasets could not fetch it ({error!s:.200}). Point --data_dir "
            "at a local copy."
        ) from error
    return builder


def check_known(name: str, data_dir: Path | None, others: Sequence[str]) -> None:
    """For an unknown name, tensorflow-datasets would search the network."""
    import tensorflow_datasets as tfds

    family, _, config = name.partition(":")[0].partition("/")
    folder = tfds.core.Path(data_dir or tfds.core.constants.get_default_data_dir())
    listed = tfds.list_builders(with_community_datasets=False)
    is_listed = family in listed and config in ("", *tfds.builder_cls(family).builder_configs)
    require(
        is_listed or (folder / family / config).exists(),
        f'no dataset "{name}".{suggestion(name, [*others, *listed])} Give one of '
        f"{listing(others)}, one of tensorflow-datasets, or one that is prepared in --data_dir.",
    )


def _leaves(feature: Any) -> list[Any]:
    """The features that hold values, within any lists and records."""
    from tensorflow_datasets import features

    if isinstance(feature, features.Sequence):
        return _leaves(feature.feature)
    if isinstance(feature, features.FeaturesDict):
        return [leaf for inner in feature.values() for leaf in _leaves(inner)]
    return [feature]


def _names_in(feature: Any) -> set[tuple[str, ...]]:
    return {tuple(leaf.names) for leaf in _leaves(feature) if hasattr(leaf, "names")}


def _columns(record: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yields the path of each feature that has only texts and numbers, and so no image or sound."""
    from tensorflow_datasets import features

    for name, feature in record.items():
        if isinstance(feature, features.FeaturesDict):
            yield from _columns(feature, (*path, name))
        elif all(
            isinstance(leaf, features.Tensor) and not isinstance(leaf, features.Audio)
            for leaf in _leaves(feature)
        ):
            yield (*path, name), feature


class PreparedSet:
    def __init__(self, name: str, data_dir: Path | None) -> None:
        self.name, self._builder = name, prepared_builder(name, data_dir)
        self._features = dict(_columns(self._builder.info.features))
        self.split = functools.cache(self._copied)

    def split_names(self, *kinds: tuple[str, ...]) -> list[str]:
        """Returns the splits of the first of these kinds that the set has."""
        splits = sorted(self._builder.info.splits)
        by_kind = ([split for split in splits if split.startswith(kind)] for kind in kinds)
        return next(filter(None, by_kind), [])

    def files(self, *kinds: tuple[str, ...]) -> list[InputFile]:
        """The same as files, of which there must be one."""
        names, there = self.split_names(*kinds), listing(sorted(self._builder.info.splits))
        require(names, f"{self.name}: has no {kinds[0][0]} split. Its splits are {there}.")
        return list(map(self.split, names))

    def _copied(self, split: str) -> InputFile:
        """The readers go through a table several times, and decoding a record is slow."""
        with tempfile.NamedTemporaryFile("w", dir=urls.copies(), delete=False) as copy:
            for record in progress.counted(self._records(split), "Reading"):
                cells = {"/".join(path): _at(path, record) for path in self._features}
                copy.write(json.dumps(cells) + "\n")
        file = InputFile(Path(copy.name), "utf-8", f"{self.name} {split}")
        file.class_names, file.usual_columns = self._class_names(), self._usual_columns()
        return file

    def _records(self, split: str) -> Iterator[Any]:
        import tensorflow_datasets as tfds

        if self._builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
            return iter(self._builder.as_data_source(split))
        return iter(tfds.as_numpy(self._builder.as_dataset(split, shuffle_files=False)))

    def _class_names(self) -> dict[str, tuple[str, ...]]:
        stated = {"/".join(path): _names_in(feature) for path, feature in self._features.items()}
        return {column: names.pop() for column, names in stated.items() if len(names) == 1}

    def _usual_columns(self) -> dict[str, str]:
        """The set's `supervised_keys`, or else its only text and its only `ClassLabel`."""
        from tensorflow_datasets import features

        match self._builder.info.supervised_keys:
            case (str(text), str(label)):
                return {"text": text, "label": label}
        usual: dict[str, str] = {}
        for role, kind in (("text", features.Text), ("label", features.ClassLabel)):
            paths = [path for path, feature in self._features.items() if isinstance(feature, kind)]
            usual |= {role: "/".join(paths[0])} if len(paths) == 1 else {}
        return usual


def _at(path: tuple[str, ...], record: Any) -> Any:
    return to_python(functools.reduce(lambda inner, name: inner[name], path, record))
