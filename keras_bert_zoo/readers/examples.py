"""A user's row, as every reader gives it."""

import collections
import contextlib
import functools
import itertools
import operator
import random
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_bert_zoo import progress
from keras_bert_zoo.backend.values import CHUNK_CHARACTERS, input_key
from keras_bert_zoo.errors import InputError, NoRows, listing, log, require
from keras_bert_zoo.files import spill
from keras_bert_zoo.files.inputs import input_files
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers.tables.table import Row
from keras_bert_zoo.specs.data import ColumnMapping
from keras_bert_zoo.specs.labels import Label, lacking, typed_labels

_LISTED = 5  # of the rows that have one flaw


class Example(NamedTuple):
    x: dict[str, Any]  # by input name
    y: Any  # as the task's `fit` takes it; None when only the inputs were read
    where: str  # file and line
    id: str | None = None
    flaw: str | None = None  # why it is of no use for training, such as "no label"
    can_be_scored: bool = False  # in spite of the flaw
    row: Row | None = None  # of a table, with all its columns
    notes: tuple[str, ...] = ()  # what was mended in it, such as "overlapping spans"
    labels: tuple[Any, ...] = ()  # all that there are, where the file's layout tells
    group: str | None = None  # a query, whose rows are held out together
    error: str | None = None  # why it has no inputs, where bad rows are kept

    @property
    def size(self) -> int:
        """The characters of its texts, and the entries of its lists."""
        return sum(len(value) for value in self.x.values() if isinstance(value, str | list))


# Its last argument says whether to read the labels.
Reader = Callable[[InputFile, ColumnMapping, bool], Iterator[Example]]


def files_to_read(patterns: str, encoding: str | None, copies_urls: bool = True) -> list[InputFile]:
    files = input_files(patterns, encoding, copies_urls)
    paths = {file.path for file in files}
    # brat's reader reads an .ann with its text, so a glob for both would give each twice.
    return [f for f in files if f.suffix != ".ann" or f.path.with_suffix(".txt") not in paths]


def _examples_in(
    file: InputFile, reader: Reader, columns: ColumnMapping, labelled: bool
) -> Iterator[Example]:
    with contextlib.suppress(NoRows) if file.is_part else contextlib.nullcontext():
        yield from reader(file, columns, labelled)


def stream(
    reader: Reader, source: str | Sequence[InputFile], columns: ColumnMapping, labelled: bool
) -> Iterator[Example]:
    """`source` is what a file flag says, or the files."""
    # Here, a wrong path fails at once.
    files = files_to_read(source, columns.encoding) if isinstance(source, str) else source
    examples = (e for file in files for e in _examples_in(file, reader, columns, labelled))
    # The rows would double the memory of a training set. The first is enough to tell its columns.
    return (e._replace(row=None) if labelled and n else e for n, e in enumerate(examples))


def usable(examples: Iterable[Example], source: str, training: bool) -> Sequence[Example]:
    """Leaves out the flawed examples, and says which, and which were mended."""
    flawed, noted = (collections.defaultdict[str, _Places](_Places) for _ in range(2))

    def is_usable(example: Example) -> bool:
        if example.flaw is not None and (training or not example.can_be_scored):
            flawed[example.flaw].add(example.where)
            return False
        for note in example.notes:
            noted[note].add(example.where)
        return True

    kept = spill.materialize(filter(is_usable, progress.counted(examples, "Reading")))
    reasons = [places.described(flaw) for flaw, places in flawed.items()]
    require(kept, f"{source}: there is no usable row. {'; '.join(reasons)}".strip())
    for reason in reasons:
        log.warning("Rows left out: %s.", reason)
    for note, places in noted.items():
        log.warning("Rows mended: %s.", places.described(note))
    return kept


class _Places:
    """A count of rows that have something in common, and the locations of the first few."""

    def __init__(self) -> None:
        self.count, self.first = 0, list[str]()

    def add(self, where: str) -> None:
        self.count += 1
        self.first += [where] if self.count <= _LISTED else []

    def described(self, what: str) -> str:
        return f"{self.count:,} with {what} ({listing(self.first, _LISTED, self.count)})"


def take(examples: Iterator[Example], count: int) -> list[Example]:
    """The next ones: `count`, or fewer where their texts are very long."""
    taken, characters = [], 0
    for example in itertools.islice(examples, count):
        taken.append(example)
        characters += example.size
        if characters > CHUNK_CHARACTERS:
            break
    return taken


def ids_of(examples: Sequence[Example]) -> Sequence[str]:
    """Their own ids if each has a distinct one, and otherwise their numbers from 0."""
    if len(np.unique(spill.hashes(e.id for e in examples if e.id))) == len(examples):
        return spill.mapped(lambda example: example.id, examples)
    return spill.mapped(str, range(len(examples)))


def group_of(example: Example) -> Hashable:
    """Rows of one group are held out together: a query's, or those with equal inputs."""
    return input_key(example.x if example.group is None else {"query": example.group})


def hold_out(
    examples: Sequence[Example], share: float, seed: int, keys: Iterable[Hashable]
) -> tuple[Sequence[Example], Sequence[Example]]:
    """A seeded split into training and held-out rows, each in the file's order.

    `keys` has one for each row, and rows with equal keys stay together.
    """
    first = examples[0]
    require(len(examples) > 1, f"{first.where}: one row is too few to train on.")
    owners = spill.numbered(keys)
    groups, shared = int(owners.max()) + 1, "text" if first.group is None else "query"
    require(groups > 1, f"{first.where}: all rows have one {shared}. Give --eval_file.")
    count = min(max(round(share * groups), 1), groups - 1)
    is_held = np.isin(owners, random.Random(seed).sample(range(groups), count))
    training, held_out = (
        spill.materialize(itertools.compress(examples, o)) for o in (~is_held, is_held)
    )
    return training, held_out


def check_inputs(example: Example, first: Example, optional: Collection[str] = ()) -> None:
    present, wanted = example.x.keys(), first.x.keys()
    if present != wanted and (present ^ wanted).difference(optional):
        raise InputError(
            f"{example.where}: has {listing(example.x)}, but {first.where} has {listing(first.x)}."
        )


def stated_labels(examples: Sequence[Example], present: Sequence[Label]) -> list[Label] | None:
    """Returns the labels that the files' layout lists, if those include all that are `present`."""
    stated = dict.fromkeys(itertools.chain(*{example.labels: None for example in examples}))
    return list(typed_labels(stated)) if stated and not lacking(present, list(stated)) else None


def unzip(examples: Sequence[Example]) -> tuple[dict[str, Any], Any]:
    """The `x` and `y` of `fit`. That is None if no example has one."""
    first = examples[0]
    for example in examples:
        check_inputs(example, first)
    x = {name: spill.mapped(functools.partial(_input, name), examples) for name in first.x}
    y = labels_of(examples)
    return x, y if any(label is not None for label in y) else None


def labels_of(examples: Sequence[Example]) -> Sequence[Any]:
    return spill.mapped(operator.attrgetter("y"), examples)


def _input(name: str, example: Example) -> Any:
    return example.x[name]
