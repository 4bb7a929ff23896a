"""A user's row, as every reader gives it."""

import collections
import itertools
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from keras_bert_zoo.backend.values import CHUNK_CHARACTERS
from keras_bert_zoo.errors import InputError, listing, log, require
from keras_bert_zoo.files import storage
from keras_bert_zoo.files.plain import InputFile
from keras_bert_zoo.files.tables import Row
from keras_bert_zoo.specs.options import Columns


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


Reader = Callable[[InputFile, Columns, bool], Iterator[Example]]  # the bool: whether to read labels


def stream(reader: Reader, patterns: str, columns: Columns, labelled: bool) -> Iterator[Example]:
    files = storage.input_files(patterns, columns.encoding)  # here, a wrong path fails at once
    found = (example for file in files for example in reader(file, columns, labelled))
    # The rows would double the memory of a training set. The first is enough to tell its columns.
    return (e._replace(row=None) if labelled and n else e for n, e in enumerate(found))


def usable(examples: Iterable[Example], source: str, training: bool) -> list[Example]:
    """Leaves out the flawed examples, and says which, and which were mended."""
    kept, flawed, noted = [], collections.defaultdict(list), collections.defaultdict(list)
    for example in examples:
        if example.flaw is None or (example.can_be_scored and not training):
            kept.append(example)
            for note in example.notes:
                noted[note].append(example.where)
        else:
            flawed[example.flaw].append(example.where)
    reasons = [f"{len(rows):,} with {flaw} ({listing(rows, 5)})" for flaw, rows in flawed.items()]
    require(kept, f"{source}: there is no usable row. {'; '.join(reasons)}".strip())
    for reason in reasons:
        log.warning("Rows left out: %s.", reason)
    for note, rows in noted.items():
        log.warning("Rows mended: %s with %s (%s).", f"{len(rows):,}", note, listing(rows, 5))
    return kept


def take(examples: Iterator[Example], count: int) -> list[Example]:
    """The next ones: `count`, or fewer where their texts are very long."""
    taken, characters = [], 0
    for example in itertools.islice(examples, count):
        taken.append(example)
        characters += sum(map(len, example.x.values()))
        if characters > CHUNK_CHARACTERS:
            break
    return taken


def ids_of(examples: Sequence[Example]) -> list[str]:
    """Their own ids if each has a distinct one, and otherwise their numbers from 0."""
    ids = [example.id for example in examples if example.id]
    return ids if len(set(ids)) == len(examples) else list(map(str, range(len(examples))))


def hold_out(
    examples: Sequence[Example], share: float, seed: int
) -> tuple[list[Example], list[Example]]:
    """A seeded split into training and held-out rows, each in the file's order."""
    require(len(examples) > 1, f"{examples[0].where}: one row is too few to train on.")
    owners = [index if e.group is None else e.group for index, e in enumerate(examples)]
    groups = list(dict.fromkeys(owners))
    require(groups[1:], f"{examples[0].where}: all rows have one query. Give --eval_file.")
    count = min(max(round(share * len(groups)), 1), len(groups) - 1)
    held = {groups[index] for index in random.Random(seed).sample(range(len(groups)), count)}
    owned = list(zip(examples, owners, strict=True))
    return [e for e, own in owned if own not in held], [e for e, own in owned if own in held]


def check_inputs(example: Example, first: Example, optional: Collection[str] = ()) -> None:
    if (example.x.keys() ^ first.x.keys()).difference(optional):
        raise InputError(
            f"{example.where}: has {listing(example.x)}, but {first.where} has {listing(first.x)}."
        )


def unzip(examples: Sequence[Example]) -> tuple[dict[str, list[Any]], Any]:
    """The `x` and `y` of `fit`. That is None if no example has one."""
    for example in examples:
        check_inputs(example, examples[0])
    y = [example.y for example in examples]
    x = {name: [example.x[name] for example in examples] for name in examples[0].x}
    return x, y if any(own is not None for own in y) else None
