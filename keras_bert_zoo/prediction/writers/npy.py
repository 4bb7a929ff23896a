"""Writes embeddings for an index as one array, without holding them all."""

from collections.abc import Iterable
from typing import IO

import numpy as np


def write(vectors: Iterable[np.ndarray | None], width: int, stream: IO[bytes]) -> None:
    """A row that has no vector is NaN, so that the others keep their places."""

    def describe(rows: int) -> None:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
        np.lib.format.write_array_header_1_0(stream, header)

    describe(count := 0)  # NumPy leaves room for the number of rows to grow
    for vector in vectors:
        stream.write(np.full(width, np.nan if vector is None else vector, "<f4").tobytes())
        count += 1
    stream.seek(0)
    describe(count)
