"""Sequences too long for memory, kept in a temporary file. A short one stays a plain list."""

import array
import bisect
import functools
import itertools
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

MOST_HELD_BYTES = 2**23  # as they are pickled; Python's objects take several times that
_BLOCK_BYTES = 2**15  # about so much is read for one item
_CACHED_BLOCKS = 32


class Lazy(Sequence[Any]):
    """A sequence whose items are made on demand. A slice is a list."""

    def __getitem__(self, index: Any) -> Any:
        places = range(len(self))[index]
        return list(map(self._item, places)) if isinstance(places, range) else self._item(places)

    def _item(self, place: int) -> Any:
        raise NotImplementedError


class _Spilled(Lazy):
    """The file has no name, so it goes with the process however that ends."""

    def __init__(self, blocks: Iterable[tuple[Sequence[Any], bytes]]) -> None:
        import pyarrow as pa  # slow to import

        codec, file = pa.Codec("lz4"), tempfile.TemporaryFile()  # noqa: SIM115
        # For each block: its first item's place, its offset in the file, and its unpacked size.
        self._starts, offsets, sizes = (
            array.array("q", [0]),
            array.array("q", [0]),
            array.array("q"),
        )
        try:
            for items, pickled in blocks:
                self._starts.append(self._starts[-1] + len(items))
                offsets.append(offsets[-1] + file.write(codec.compress(pickled)))
                sizes.append(len(pickled))
            file.flush()
        except OSError as error:
            error.filename = error.filename or tempfile.gettempdir()
            raise

        @functools.lru_cache(_CACHED_BLOCKS)
        def block(number: int) -> list[Any]:
            start, end = offsets[number : number + 2]
            packed = os.pread(file.fileno(), end - start, start)  # which threads may do at once
            return pickle.loads(pa.decompress(packed, sizes[number], "lz4", asbytes=True))

        self._block = block
        weakref.finalize(block, file.close)  # an iterator may outlive the sequence

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(map(self._block, range(len(self._starts) - 1)))

    def _item(self, place: int) -> Any:
        number = bisect.bisect_right(self._starts, place) - 1
        return self._block(number)[place - self._starts[number]]


class _Mapped(Lazy):
    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self._function, self._items = function, items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return map(self._function, self._items)

    def _item(self, place: int) -> Any:
        return self._function(self._items[place])


class _Joined(Lazy):
    def __init__(self, first: Sequence[Any], second: Sequence[Any]) -> None:
        self._first, self._second = first, second

    def __len__(self) -> int:
        return len(self._first) + len(self._second)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain(self._first, self._second)

    def _item(self, place: int) -> Any:
        count = len(self._first)
        return self._first[place] if place < count else self._second[place - count]


def _blocks(items: Iterable[Any]) -> Iterator[tuple[list[Any], bytes]]:
    remaining, count = iter(items), 1
    while block := list(itertools.islice(remaining, count)):
        yield block, (pickled := pickle.dumps(block, pickle.HIGHEST_PROTOCOL))
        count = min(max(count * _BLOCK_BYTES // len(pickled), 1), 2 * count)


def materialize(items: Iterable[Any]) -> Sequence[Any]:
    """Does what `list` does, but spills a long sequence to disk."""
    blocks, held, size = _blocks(items), [], 0
    for block in blocks:
        held.append(block)
        if (size := size + len(block[1])) > MOST_HELD_BYTES:
            return _Spilled(itertools.chain(held, blocks))
    return [item for block, _ in held for item in block]


def mapped(function: Callable[[Any], Any], items: Sequence[Any]) -> Sequence[Any]:
    return list(map(function, items)) if isinstance(items, list) else _Mapped(function, items)


def joined(first: Sequence[Any], second: Sequence[Any]) -> Sequence[Any]:
    if isinstance(first, list) and isinstance(second, list):
        return first + second
    return _Joined(first, second)


def hashes(values: Iterable[Any]) -> np.ndarray:
    """Returns 8-byte hashes, as a compact set. Among 100 million, two collide one time in 4,000."""
    return np.fromiter(map(hash, values), np.int64)


def numbered(values: Iterable[Any]) -> np.ndarray:
    """Returns each value's number among the distinct ones, in order of first appearance."""
    _, firsts, numbers = np.unique(hashes(values), return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[numbers]
