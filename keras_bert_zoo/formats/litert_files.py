"""An export's files for LiteRT, from which a .tflite file is assembled when the export is loaded.

The graph is stored without its large weights. The manifest says where each lies in the SavedModel's
variables, so an export has no second copy of them.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from keras_bert_zoo.errors import require
from keras_bert_zoo.files import text_file
from keras_bert_zoo.formats.export_folder import EXTRAS
from keras_bert_zoo.specs.versions import check_format_version

FOLDER = f"{EXTRAS}/litert"
MANIFEST, GRAPH = f"{FOLDER}/manifest.json", f"{FOLDER}/graph.bin"
OWN_WEIGHTS = f"{FOLDER}/weights.bin"  # the few that the SavedModel lacks in that form
# An export has one of these two, for the way from strings to the graph and back.
TOKENIZER, HOST_GRAPH = f"{FOLDER}/tokenizer.json", f"{FOLDER}/host_graph.pb"
STANDALONE_MODEL = "model.tflite"  # which `export --format=litert` writes


class GraphOutput(NamedTuple):
    name: str
    dtype: str
    shape: Sequence[int]  # of one row. -1 is the batch's width, or its number of positions
    strings: Sequence[str] | None = None  # for which the output's numbers are indices

    def shape_for(self, rows: int, places: int) -> list[int]:
        return [rows, *(places if size < 0 else size for size in self.shape)]

    @property
    def batch_shape(self) -> list[int | None]:
        return [None, *(None if size < 0 else size for size in self.shape)]


class StoredWeight(NamedTuple):
    file: str
    start: int
    crc32: int
    dtype: str
    shape: Sequence[int]
    is_transposed: bool  # whether the graph reads its transpose
    offset: int  # in the .tflite file

    def read(self, version: Path) -> np.ndarray:
        with open(version / self.file, "rb") as file:
            values = np.empty(self.shape, self.dtype)
            file.seek(self.start)
            is_whole = file.readinto(values.data) == values.nbytes
        require(is_whole and zlib.crc32(values.data) == self.crc32, _damaged(version, self.file))
        return values.T if self.is_transposed else values


class Manifest(NamedTuple):
    signatures: Mapping[str, Any]  # the SavedModel's, as JSON
    covered: Mapping[str, str]  # those that LiteRT runs, each with the name of its function
    outputs: Sequence[GraphOutput]
    weights: Sequence[StoredWeight]
    framing: Mapping[str, Any] | None  # a `Framing`, if there is a tokenizer.json
    sizes: Mapping[str, int]  # of the SavedModel's files
    checksums: Mapping[str, int]  # the CRC-32 of each file in this folder

    def to_json(self) -> dict[str, Any]:
        lists = {
            name: [x._asdict() for x in getattr(self, name)] for name in ("outputs", "weights")
        }
        return self._asdict() | lists

    @classmethod
    def read(cls, version: Path) -> Self:
        stored = text_file.read_json_object(version / MANIFEST)
        check_format_version(stored, version / MANIFEST)
        stored["outputs"] = [GraphOutput(**output) for output in stored["outputs"]]
        stored["weights"] = [StoredWeight(**weight) for weight in stored["weights"]]
        for name, size in stored["sizes"].items():
            path = version / name
            require(path.is_file() and path.stat().st_size == size, _damaged(version, name))
        for name, crc32 in stored["checksums"].items():
            path = version / name
            require(path.is_file() and checksum(path) == crc32, _damaged(version, name))
        return cls(**{name: stored[name] for name in cls._fields})

    def assemble(self, version: Path, path: Path) -> None:
        weights = ((weight.offset, weight.read(version)) for weight in self.weights)
        write_model(path, (version / GRAPH).read_bytes(), weights)


def checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def _damaged(version: Path, name: str) -> str:
    return f"{version}: the export is damaged or truncated ({name}). Copy or export it again."


def write_model(path: Path, graph: bytes, weights: Iterable[tuple[int, np.ndarray]]) -> None:
    """Writes a whole .tflite file: the flatbuffer, and behind it each weight at its offset."""
    with open(path, "wb") as file:
        file.write(graph)
        for offset, values in weights:
            file.seek(offset)
            file.write(np.ascontiguousarray(values).data)
