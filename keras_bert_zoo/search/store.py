"""What `search` reads: all passages, their unit vectors and BM25, in files that map into memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from keras_bert_zoo import progress
from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files import urls
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.metrics.ranking import unit_length
from keras_bert_zoo.search import parts
from keras_bert_zoo.search.folder import Manifest
from keras_bert_zoo.text import bm25

MAX_PASSAGES = 2_000_000
MAX_QUERY_CHARACTERS = 10_000
_PASSAGES, _VECTORS, _BM25 = "passages.arrow", "vectors.f32", "bm25"
_SCORES_AT_ONCE = 2**24

Hit = dict[str, Any]  # a passage's source, start, end and text, and its score


def write(folder: Folder, names: Sequence[str], target: Path) -> None:
    """Gathers these parts, one at a time."""
    target.mkdir()
    schema = parts.read(folder, names[0], parts.PASSAGE_COLUMNS).schema
    with (
        open(target / _VECTORS, "wb") as vectors,
        open(target / _PASSAGES, "wb") as stream,
        pa.ipc.new_file(stream, schema) as passages,
    ):

        def each_text() -> Iterator[str]:
            for name in progress.counted(names, "Counting words", "parts"):
                table = parts.read(folder, name, [*parts.PASSAGE_COLUMNS, "embedding"])
                vectors.write(unit_length(parts.vectors_in(table)).data)
                passages.write_table(table.select(parts.PASSAGE_COLUMNS))
                yield from table["text"].to_pylist()

        bm25.BM25.of(each_text()).save(target / _BM25)


def check_query(query: str) -> None:
    require(query.strip(), "the query is empty.")
    require(
        len(query) <= MAX_QUERY_CHARACTERS,
        f"a query has {len(query):,} characters, and may have {MAX_QUERY_CHARACTERS:,}.",
    )


class Store:
    """It stays as it was opened, even after an update has removed its files."""

    def __init__(self, folder: Folder) -> None:
        self.manifest = manifest = Manifest.of_finished(folder)
        require(
            manifest.store,
            f"{folder}: has {manifest.passages:,} passages, and `search` takes {MAX_PASSAGES:,}. "
            "Load its Parquet parts into a vector database.",
        )
        try:
            path = urls.download_folder(str(folder / str(manifest.store)))
            self._passages = pa.ipc.open_file(pa.memory_map(str(path / _PASSAGES))).read_all()
            mapped = np.memmap(path / _VECTORS, np.float32, "r")
            self._vectors = np.asarray(mapped).reshape(manifest.passages, manifest.dimensions)
            self._bm25 = bm25.BM25.load(path / _BM25)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"{folder}: {manifest.store} is missing or damaged ({error!s:.100}). Delete it, "
                "and run `bert-zoo index` again."
            ) from None

    def hits(self, queries: Sequence[str], vectors: np.ndarray, count: int) -> Iterator[list[Hit]]:
        """Yields each query's best passages, by exact cosines fused with BM25."""
        size = max(_SCORES_AT_ONCE // len(self._vectors), 1)
        for start in range(0, len(queries), size):
            block = unit_length(vectors[start : start + size]) @ self._vectors.T
            for query, cosines in zip(queries[start : start + size], block, strict=True):
                scores = bm25.fused(cosines, self._bm25.scores(query))
                yield [self._hit(number, scores[number]) for number in bm25.best(scores, count)]

    def _hit(self, number: int, score: float) -> Hit:
        (passage,) = self._passages.slice(number, 1).to_pylist()
        return passage | {"score": float(score)}
