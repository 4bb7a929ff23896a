"""The tensors that `torch.save` wrote, in its zip form or its older one, read without PyTorch."""

import contextlib
import io
import math
import struct
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from keras_bert_zoo.errors import InputError, located, require
from keras_bert_zoo.formats import pickles

MAX_PICKLE_BYTES = 4 * 2**20  # of the names and shapes; BERT-large's take 60 kB
_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C  # with which the older form begins
_MOST_AXES = 8
_DTYPES = {
    f"torch.{name}Storage": np.dtype(kind)
    for name, kind in {
        **{"Float": "<f4", "Half": "<f2", "BFloat16": ml_dtypes.bfloat16, "Double": "<f8"},
        **{"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"},
    }.items()
}


class _Storage(NamedTuple):
    key: str
    dtype: np.dtype
    size: int  # in values


class _Tensor(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span(self) -> int:
        """The number of the storage's values from the tensor's first to its last."""
        steps = ((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return 1 + sum(steps) if all(self.shape) else 0


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def _are_counts(*values: Any) -> bool:
    return all(type(value) is int and 0 <= value < 2**48 for value in values)


def _tensor(storage: Any, offset: Any, shape: Any, strides: Any, *others: Any) -> _Tensor:
    """`others` are whether it needs a gradient, its hooks, and perhaps flags such as negation."""
    _expect(isinstance(storage, _Storage) and not any(others[2:3]), "a tensor is not plain")
    _expect(len(shape) == len(strides) <= _MOST_AXES, "a shape does not match its strides")
    _expect(_are_counts(offset, *shape, *strides), "a size is not a count")
    tensor = _Tensor(storage, offset, tuple(shape), tuple(strides))
    _expect(not tensor.span or offset + tensor.span <= storage.size, "a tensor passes its storage")
    return tensor


def _ordered_dict(pairs: Any = ()) -> dict[str, Any]:
    """Stands in for OrderedDict. Pairs, which only Python 2 gave, are consumed to avoid copies."""
    copy = pickles.as_dict(pairs)
    if pairs:
        list.clear(pairs)
    return copy


def _with_attributes(rebuild: Any, kind: Any, arguments: Any, _attributes: Any) -> _Tensor:
    is_plain = kind in (pickles.Name("torch.Tensor"), pickles.Name("torch.nn.parameter.Parameter"))
    _expect(is_plain and _KNOWN[rebuild.path] is _tensor, "a tensor is not plain")
    return _tensor(*arguments)


# Training code leaves such values on parameters, and `weights_only` loads them. None is read here.
_IN_ATTRIBUTES = """
    torch.Size torch.device builtins.set builtins.complex builtins.bytearray __builtin__.set
    __builtin__.complex __builtin__.bytearray _codecs.encode collections.Counter
    """.split()  # noqa: SIM905
_ONLY_NAMED = """
    Tensor nn.parameter.Parameter float32 float16 bfloat16 float64 int64 int32 int8 uint8 bool
    """.split()  # noqa: SIM905
_KNOWN: dict[str, Any] = {
    **dict.fromkeys([*_DTYPES, *(f"torch.{name}" for name in _ONLY_NAMED)]),
    **dict.fromkeys(_IN_ATTRIBUTES, lambda *_: None),
    "collections.OrderedDict": _ordered_dict,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, _needs_gradient, _hooks: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
}


class TorchFile:
    """Opening one checks every tensor's place. A tensor is read only when it is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._storages: dict[str, _Storage] = {}
        self._starts: dict[str, int] = {}  # of each storage's values in the file
        self._pickles = pickles.Reader(_KNOWN, self._storage)
        with self._opened() as stream:
            is_zip = stream.read(4) == b"PK\x03\x04"
            held = self._open_zip(stream) if is_zip else self._open_stream(stream)
            for key, storage in self._storages.items():
                end = self._starts[key] + storage.size * storage.dtype.itemsize
                _expect(end <= path.stat().st_size, "the file ends before its last tensor")
            self.tensors: dict[str, _Tensor] = held if isinstance(held, dict) else {}
            require(
                self.tensors and all(isinstance(value, _Tensor) for value in self.tensors.values()),
                "holds something other than tensors by their names. Save the model's state_dict().",
            )

    @contextlib.contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with located(self.path):
            try:
                with self.path.open("rb") as stream:
                    yield stream
            except InputError:
                raise
            except Exception as error:  # zipfile and pickletools have many, and no code has run
                cause = f"{type(error).__name__}: {error!s:.100}"
                raise InputError(
                    f"missing, damaged or truncated ({cause}). Fetch it again."
                ) from None

    def _storage(self, identity: Any) -> _Storage:
        kind, name, key, _device, size, *view = identity[:6]
        _expect(kind == "storage" and isinstance(name, pickles.Name), "an id names no storage")
        _expect(isinstance(key, str) and _are_counts(size), "a storage has no key or no size")
        _expect(not any(view), "a storage is a view of another, as before PyTorch 0.4")
        storage = _Storage(key, _DTYPES[name.path], size)
        _expect(self._storages.setdefault(key, storage) == storage, "two storages have one key")
        return storage

    def _open_zip(self, stream: IO[bytes]) -> Any:
        archive = zipfile.ZipFile(stream)
        records = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        is_packed = any(info.compress_type != zipfile.ZIP_STORED for info in records.values())
        require(not is_packed, "is compressed, which no file of torch.save's weights is.")
        _expect(records["data.pkl"].compress_size <= MAX_PICKLE_BYTES, "its pickle is past 4 MB")
        if "byteorder" in records:
            _expect(archive.open(records["byteorder"]).read(9) == b"little", "it is big-endian")
        held = self._pickles.read(io.BytesIO(archive.read(records["data.pkl"])))
        for key, storage in self._storages.items():
            record, size = records[f"data/{key}"], storage.size * storage.dtype.itemsize
            _expect(record.file_size == record.compress_size == size, "a storage has another size")
            stream.seek(record.header_offset)
            mark, *lengths = struct.unpack("<4s22xHH", stream.read(30))  # of its name and padding
            _expect(mark == b"PK\x03\x04", "a record is not where the index says")
            self._starts[key] = stream.tell() + sum(lengths)
        _expect(
            sum(info.file_size for info in records.values()) <= stream.seek(0, 2), "records overlap"
        )
        for record in (records[f"data/{key}"] for key in self._storages):
            with archive.open(record) as data:
                while record.CRC and data.read(2**20):  # which checks the sum, if one was written
                    pass
        return held

    def _open_stream(self, stream: IO[bytes]) -> Any:
        """Five pickles, of which the last lists the storages. Each follows, after its size."""
        stream.seek(0)
        start = stream.read(MAX_PICKLE_BYTES)
        require(not start.startswith(b"version https:"), "is only a pointer. Run `git lfs pull`.")
        is_tar = start[257:262] == tarfile.POSIX_MAGIC[:5]
        require(not is_tar, "is a tar file, as PyTorch wrote before 2017. Save it again.")
        head = io.BytesIO(start)
        _expect(self._pickles.read(head) == _MAGIC_NUMBER, "it was not written by torch.save")
        _version, system, held, keys = (self._pickles.read(head) for _ in range(4))
        _expect(system["little_endian"], "it is big-endian")
        stream.seek(head.tell())
        for key in keys:
            _expect(isinstance(key, str), "a storage has no key")
            storage = self._storages[key]
            _expect(struct.unpack("<q", stream.read(8))[0] == storage.size, "a size is wrong")
            self._starts[key] = stream.tell()
            stream.seek(storage.size * storage.dtype.itemsize, io.SEEK_CUR)
        return held

    def read(self, name: str) -> np.ndarray:
        tensor = self.tensors[name]
        dtype = tensor.storage.dtype
        with self._opened() as stream:
            # Under a stride of 0, a few bytes could stand for any number of values.
            _expect(math.prod(tensor.shape) <= tensor.span, f"{name} repeats its values")
            stream.seek(self._starts[tensor.storage.key] + tensor.offset * dtype.itemsize)
            values = np.fromfile(stream, dtype, tensor.span)
            strides = [stride * dtype.itemsize for stride in tensor.strides]
            return np.ndarray(tensor.shape, dtype, values.view(np.uint8), strides=strides)
