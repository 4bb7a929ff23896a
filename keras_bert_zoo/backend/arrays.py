"""Turns what users pass to `fit`, `evaluate` and `predict` into Python columns."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_bert_zoo import progress
from keras_bert_zoo.backend.values import CHUNK_CHARACTERS, input_key, to_python
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files import spill


def transpose(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class ExampleColumns(NamedTuple):
    """Examples as plain Python columns."""

    x: dict[str, Any]  # lists; a command's may be `spill.Lazy`, whose parts are lists
    y: Sequence[Any] | None = None
    weights: Sequence[float] | None = None

    @classmethod
    def of(cls, x: Any, y: Any = None, weights: Any = None) -> "ExampleColumns":
        x, y, weights = map(to_python, (x, y, weights))
        if isinstance(x, list):
            is_records = bool(x) and all(isinstance(row, dict) for row in x)
            x = {name: [row.get(name) for row in x] for name in x[0]} if is_records else {"text": x}
        require(
            isinstance(x, dict)
            and x
            and all(isinstance(column, list | spill.Lazy) for column in x.values()),
            "x must be a list of texts, or a dict of lists. Put a single text in a list.",
        )
        y = transpose(y) if isinstance(y, dict) else y
        arguments = {**x, "y": y, "sample_weight": weights}
        sizes = {name: len(column) for name, column in arguments.items() if column is not None}
        require(len(set(sizes.values())) == 1, f"the inputs differ in length: {sizes}.")
        return cls(x, y, weights)

    @classmethod
    def join(cls, chunks: Sequence["ExampleColumns"]) -> "ExampleColumns":
        x = {name: flatten(chunk.x[name] for chunk in chunks) for name in chunks[0].x}
        y, weights = (flatten(chunk[field] or () for chunk in chunks) or None for field in (1, 2))
        return cls(x, y, weights)

    @property
    def size(self) -> int:
        return len(next(iter(self.x.values())))

    def part(self, start: int, end: int) -> "ExampleColumns":
        y, weights = (None if v is None else v[start:end] for v in (self.y, self.weights))
        return ExampleColumns(
            {name: column[start:end] for name, column in self.x.items()}, y, weights
        )

    def groups(self) -> np.ndarray:
        """Returns each row's number among those with distinct inputs, in the order of the rows."""
        rows = zip(*self.x.values(), strict=True)
        return spill.numbered(input_key(dict(zip(self.x, row, strict=True))) for row in rows)

    def where(self, are_wanted: np.ndarray) -> "ExampleColumns":
        def kept(column: Any) -> Any:
            keep: Any = spill.materialize if self.is_spilled else list
            return None if column is None else keep(itertools.compress(column, are_wanted))

        x = {name: kept(column) for name, column in self.x.items()}
        return ExampleColumns(x, kept(self.y), kept(self.weights))

    def split(self, share: float) -> tuple["ExampleColumns", "ExampleColumns"]:
        """The last `share` of the rows apart from the others. A copy goes with its original."""
        groups = self.groups()
        count = int(groups.max(initial=-1)) + 1
        kept = int(count * (1 - share))
        require(0 < kept < count, f"validation_split={share} leaves no rows.")
        return self.where(groups < kept), self.where(groups >= kept)

    @property
    def is_spilled(self) -> bool:
        return isinstance(next(iter(self.x.values())), spill.Lazy)

    def shown_chunks(self, description: str) -> Iterator["ExampleColumns"]:
        """Yields chunks, with a progress bar if the rows were spilled to disk."""
        with progress.bar(description, self.size, self.is_spilled) as bar:
            for chunk in self.chunks():
                yield chunk
                bar.update(chunk.size)

    def chunks(self, size: int = 4096) -> Iterator["ExampleColumns"]:
        """Yields chunks of `size` rows, or of fewer where their texts are very long."""
        start, characters, count = 0, 0, self.size
        for end, row in enumerate(zip(*self.x.values(), strict=True), 1):
            characters += sum(len(value) for value in row if isinstance(value, str))
            if end - start == size or characters > CHUNK_CHARACTERS or end == count:
                yield self.part(start, end)
                start, characters = end, 0


def check_texts(name: str, column: Sequence[Any], rank: int) -> None:
    for index, value in enumerate(column):
        texts = [value] if rank == 1 else value
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            wanted = "a string" if rank == 1 else "a list of strings"
            raise InputError(f"{name}[{index}] is {value!r:.60}, where {wanted} is needed.")


def numbers(y: Sequence[Any]) -> np.ndarray:
    """[examples, 1]."""
    try:
        values = np.array(y, np.float32).reshape(len(y), 1)
    except (ValueError, TypeError) as error:
        raise InputError(f"y must hold one number per example: {error}.") from None
    require(np.isfinite(values).all(), "y holds a missing or infinite value.")
    return values


def flatten(rows: Iterable[Iterable[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(rows))
