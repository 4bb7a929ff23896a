"""Finds where each tensor lies in the data files of a TensorFlow checkpoint.

TensorFlow has no function for that. The index is an uncompressed LevelDB table of
`BundleEntryProto`s.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tensorflow.core.protobuf import tensor_bundle_pb2

_FOOTER_BYTES = 48


class Extent(NamedTuple):
    file: Path
    start: int
    size: int


def extents(prefix: Path) -> Iterator[Extent]:
    table = Path(f"{prefix}.index").read_bytes()
    footer = io.BytesIO(table[-_FOOTER_BYTES:])
    _block(table, footer)  # of metadata
    handles = _values(_block(table, footer))
    _header, *entries = (
        v for handle in handles for v in _values(_block(table, io.BytesIO(handle)))
    )
    files = sorted(prefix.parent.glob(f"{prefix.name}.data-*"))
    for entry in map(tensor_bundle_pb2.BundleEntryProto.FromString, entries):
        yield Extent(files[entry.shard_id], entry.offset, entry.size)


def _varint(stream: io.BytesIO) -> int:
    (byte,) = stream.read(1)
    return byte if byte < 128 else byte - 128 + (_varint(stream) << 7)


def _block(table: bytes, handle: io.BytesIO) -> bytes:
    start, size = _varint(handle), _varint(handle)
    return table[start : start + size]


def _values(block: bytes) -> Iterator[bytes]:
    restarts = int.from_bytes(block[-4:], "little")
    stream, end = io.BytesIO(block), len(block) - 4 * (restarts + 1)
    while stream.tell() < end:
        _shared_key_size, key_size, value_size = (_varint(stream) for _ in range(3))
        yield stream.read(key_size + value_size)[key_size:]
