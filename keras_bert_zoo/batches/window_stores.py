"""All the windows of a training, by index: in memory if they are few, and otherwise on disk."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert_zoo.batches import elements
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.files import spill
from keras_bert_zoo.text.batch import NO_TARGET

_HELD_PER_SPILLED_BYTE = 8  # arrays take no more room in memory than on disk, unlike objects


class WindowStore(NamedTuple):
    size: int
    shape: tuple[int, ...]  # of the largest row's token ids
    fetch: Callable[[tf.Tensor], Element]  # each row padded to the largest of all


def of(chunks: Iterable[Element]) -> WindowStore:
    remaining, held, rows, row_bytes = iter(chunks), [], 0, 0.0
    for chunk in remaining:
        held.append(chunk)
        size = sum(part.shape.num_elements() * part.dtype.size for part in tf.nest.flatten(chunk))
        rows += len(chunk.weights)
        row_bytes = max(row_bytes, size / max(len(chunk.weights), 1))  # all are padded to that
        if rows * row_bytes > _HELD_PER_SPILLED_BYTE * spill.MOST_HELD_BYTES:
            return _OnDisk(chunk, itertools.chain(held, remaining)).table()
    return _in_memory(held)


def _fills(element: Element) -> Element:
    return tf.nest.map_structure(lambda _: 0, element)._replace(targets=NO_TARGET)


def _in_memory(chunks: Sequence[Element]) -> WindowStore:
    fills = _fills(chunks[0])
    whole = tf.nest.map_structure(lambda fill, *each: elements.stacked(each, fill), fills, *chunks)

    def fetch(rows: tf.Tensor) -> Element:
        return tf.nest.map_structure(lambda values: tf.gather(values, rows), whole)

    return WindowStore(len(whole.weights), tuple(whole.batch.input_ids.shape[1:]), fetch)


class _OnDisk:
    """A row is the bytes of one record, whose layout is that of its chunk."""

    def __init__(self, sample: Element, chunks: Iterable[Element]) -> None:
        self._fills, self._types = _fills(sample), [part.dtype for part in tf.nest.flatten(sample)]
        self._starts, self._layouts = [0], list[np.dtype]()
        self._rows = spill.materialize(self._records(chunks))
        by_part = zip(
            *([layout[n].shape for n in layout.names or ()] for layout in self._layouts),
            strict=True,
        )
        self._shapes = [tuple(np.max(shapes, axis=0).astype(int).tolist()) for shapes in by_part]

    def _records(self, chunks: Iterable[Element]) -> Iterator[bytes]:
        for chunk in chunks:
            parts = [part.numpy() for part in tf.nest.flatten(chunk)]
            layout = np.dtype(
                [(f"f{n}", part.dtype, part.shape[1:]) for n, part in enumerate(parts)]
            )
            self._layouts.append(layout)
            self._starts.append(self._starts[-1] + len(parts[0]))
            yield from (
                np.rec.fromarrays(parts, layout).view(f"V{layout.itemsize}", np.ndarray).tolist()
            )

    def _read(self, rows: np.ndarray) -> list[np.ndarray]:
        kinds = zip(self._shapes, tf.nest.flatten(self._fills), self._types, strict=True)
        parts = [
            np.full((len(rows), *size), fill, dtype.as_numpy_dtype) for size, fill, dtype in kinds
        ]
        for place, row in enumerate(rows.tolist()):
            layout = self._layouts[bisect.bisect_right(self._starts, row) - 1]
            record: Any = np.frombuffer(self._rows[row], layout)[0]
            for part, values in zip(parts, record, strict=True):
                part[place : place + 1][:, *map(slice, values.shape)] = values
        return parts

    def table(self) -> WindowStore:
        def fetch(rows: tf.Tensor) -> Element:
            parts = tf.numpy_function(self._read, [rows], self._types, stateful=False)
            shaped = [
                tf.ensure_shape(p, (None, *s)) for p, s in zip(parts, self._shapes, strict=True)
            ]
            return tf.nest.pack_sequence_as(self._fills, shaped)

        return WindowStore(len(self._rows), self._shapes[0], fetch)
