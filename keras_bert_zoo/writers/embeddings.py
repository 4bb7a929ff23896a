"""Writes embeddings for an index, as .npy or Parquet, without holding them all."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.readers.examples import Example

Embedded = Iterable[tuple[Example, Prediction]]
_ROWS_IN_A_GROUP = 8192


def _write_npy(embedded: Embedded, path: Path) -> None:
    with path.open("wb") as stream:

        def describe(*shape: int) -> None:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(stream, header)

        count = 0
        for count, (_, row) in enumerate(embedded, 1):
            vector = np.asarray(row["embedding"], "<f4")
            if count == 1:  # NumPy leaves room for the number of rows to grow
                describe(0, len(vector))
            stream.write(vector.tobytes())
        stream.seek(0)
        describe(count, len(vector) if count else 0)


def _write_parquet(embedded: Embedded, path: Path) -> None:
    import pyarrow as pa  # slow to import
    from pyarrow import parquet

    def table(group: list[tuple[int, tuple[Example, Prediction]]]) -> pa.Table:
        vectors = np.stack([row["embedding"] for _, (_, row) in group])
        ids = (example.id or str(number) for number, (example, _) in group)
        texts = (text for _, (example, _) in group for text in example.x.values())
        columns = {
            name: pa.array([value.encode(errors="replace") for value in values], pa.string())
            for name, values in (("id", ids), ("text", texts))
        }
        columns["embedding"] = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        return pa.table(columns | {"truncated": [row["truncated"] for _, (_, row) in group]})

    numbered = enumerate(embedded)
    tables = map(table, iter(lambda: list(itertools.islice(numbered, _ROWS_IN_A_GROUP)), []))
    with parquet.ParquetWriter(path, (first := next(tables)).schema) as writer:
        for group_table in itertools.chain([first], tables):
            writer.write_table(group_table)


WRITERS = {".npy": _write_npy, ".parquet": _write_parquet}
