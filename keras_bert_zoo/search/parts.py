"""An index's Parquet parts. Each has the passages of some whole documents, and never changes."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from keras_bert_zoo.errors import require
from keras_bert_zoo.files import urls
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.search.documents import Document
from keras_bert_zoo.search.embedder import Embedder
from keras_bert_zoo.specs.versions import FORMAT_VERSION, check_format_version, fingerprint

Key = tuple[str, str]  # a document's source and digest
PASSAGE_COLUMNS = ["source", "start", "end", "text"]
_FOOTER_KEY = b"keras_bert_zoo"
_NAME = re.compile(r"part-[0-9a-f]{16}\.parquet")


class Part(NamedTuple):
    documents: frozenset[Key]
    passages: int
    fingerprint: str  # of the export that gave its vectors


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def name_for(documents: Sequence[Document], model_fingerprint: str) -> str:
    keys = ((document.source, document.digest) for document in documents)
    return f"part-{fingerprint([model_fingerprint, *keys])[:16]}.parquet"


def read(folder: Folder, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    with urls.opened(str(folder / name)) as stream:
        return parquet.ParquetFile(stream).read(columns)


def survey(folder: Folder, name: str) -> Part | None:
    """Returns None for a damaged file."""
    try:
        table = read(folder, name, ["source", "digest"])
        noted = json.loads(table.schema.metadata[_FOOTER_KEY])
    except (pa.ArrowException, OSError, KeyError, TypeError):
        return None
    check_format_version(noted, folder / name)
    keys = zip(table["source"].to_pylist(), table["digest"].to_pylist(), strict=True)
    return Part(frozenset(keys), len(table), noted["fingerprint"])


def shape_of(folder: Folder, names: Sequence[str]) -> tuple[int, int]:
    """Returns the number of passages in these parts, and the width of their vectors."""
    count = 0
    for name in names:
        with urls.opened(str(folder / name)) as stream:
            count += (file := parquet.ParquetFile(stream)).metadata.num_rows
    return count, file.schema_arrow.field("embedding").type.list_size


def vectors_in(table: pa.Table) -> np.ndarray:
    return table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)


class _Passages(NamedTuple):
    """Those of one text."""

    spans: Sequence[tuple[int, int]]
    vectors: np.ndarray


def _stored(folder: Folder, holders: Mapping[str, str]) -> dict[str, _Passages]:
    """Reads the passages of these digests, each from the part that holds it."""
    stored: dict[str, _Passages] = {}
    for name in set(holders.values()):
        table = read(folder, name, ["digest", "start", "end", "embedding"])
        vectors, rows = vectors_in(table), dict[str, dict[tuple[int, int], int]]()
        for number, row in enumerate(table.select(["digest", "start", "end"]).to_pylist()):
            if holders.get(row["digest"]) == name:
                rows.setdefault(row["digest"], {})[row["start"], row["end"]] = number
        stored |= {
            d: _Passages([*by_span], vectors[[*by_span.values()]]) for d, by_span in rows.items()
        }
    return stored


def _embedded(embedder: Embedder, texts: Mapping[str, str]) -> dict[str, _Passages]:
    """Cuts and embeds texts, which are given by their digests."""
    if not texts:
        return {}
    spans = embedder.cutter().spans(list(texts.values()))
    passages = [
        t[slice(*span)] for t, own in zip(texts.values(), spans, strict=True) for span in own
    ]
    vectors = embedder.vectors("passage", passages)
    require(np.isfinite(vectors).all(), "the model gives vectors that are not finite.")
    by_text = np.split(vectors, np.cumsum([len(own) for own in spans])[:-1])
    return dict(zip(texts, map(_Passages, spans, by_text), strict=True))


def write(
    folder: Folder, documents: Sequence[Document], holders: Mapping[str, str], embedder: Embedder
) -> None:
    """Writes a part. `holders` names the parts that have some of these texts already, by digest."""
    by_digest = _stored(folder, holders)
    by_digest |= _embedded(
        embedder, {d.digest: d.text for d in documents if d.digest not in holders}
    )
    rows = [
        (document, *span) for document in documents for span in by_digest[document.digest].spans
    ]
    vectors = np.concatenate([by_digest[document.digest].vectors for document in documents])
    columns = {
        "source": [document.source for document, _, _ in rows],
        "start": pa.array([start for _, start, _ in rows], pa.int32()),
        "end": pa.array([end for _, _, end in rows], pa.int32()),
        "text": [document.text[start:end] for document, start, end in rows],
        "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]),
        "digest": [document.digest for document, _, _ in rows],
    }
    model_fingerprint = str(embedder.export.fingerprint)
    noted = json.dumps({"format_version": FORMAT_VERSION, "fingerprint": model_fingerprint})
    with (
        folder.delivered(name_for(documents, model_fingerprint)) as path,
        path.open("wb") as stream,
    ):
        table = pa.table(columns, metadata={_FOOTER_KEY: noted})
        parquet.write_table(table, stream, use_dictionary=["source", "digest"])
