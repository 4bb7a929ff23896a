"""The arrays of a folder's safetensors or pytorch_model.bin, whole or sharded."""

import contextlib
import errno
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import safetensors
import safetensors.numpy

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files import text_file
from keras_bert_zoo.formats.torch_files import TorchFile

WEIGHTS = "model.safetensors"
_TORCH_WEIGHTS = "pytorch_model.bin"
_INDEX = ".index.json"  # after either name
_SIZE_BYTES = 8  # with which a safetensors file gives the length of its header


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework="np") as opened:
            yield opened
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{path}: missing, damaged or truncated ({error}). Fetch it again."
        ) from None


class _SafetensorsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with _opened(path) as opened:
            self.tensors, self.notes = opened.keys(), opened.metadata() or {}

    def read(self, name: str) -> np.ndarray:
        # Opened anew each time: the pages of a file that stays mapped count as memory in use.
        with _opened(self.path) as opened:
            return opened.get_tensor(name)


_KINDS = {WEIGHTS: _SafetensorsFile, _TORCH_WEIGHTS: TorchFile}  # the first that is there counts


def are_in(folder: Path) -> bool:
    return any((folder / f"{name}{end}").exists() for name in _KINDS for end in ("", _INDEX))


def _files(folder: Path, source: str) -> list[Any]:
    for name, kind in _KINDS.items():
        if (folder / name).exists():
            return [kind(folder / name)]
        if (folder / f"{name}{_INDEX}").exists():
            return [kind(shard) for shard in _shards(folder / f"{name}{_INDEX}")]
    raise InputError(f"{source}: has no weights: neither {WEIGHTS} nor {_TORCH_WEIGHTS} is there.")


def _shards(index: Path) -> list[Path]:
    weight_map = text_file.read_json_object(index).get("weight_map")
    if not isinstance(weight_map, dict):
        raise InputError(f"{index}: there is no weight_map.")
    names = sorted(set(map(str, weight_map.values())))
    for name in names:
        require(Path(name).name == name, f'{index}: "{name}" is outside the folder.')
    return [index.parent / name for name in names]


def _modern(name: str) -> str:
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def write(arrays: Mapping[str, np.ndarray], path: Path, notes: Mapping[str, str] = {}) -> None:
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file(dict(arrays), path, metadata={"format": "pt", **notes})
    except safetensors.SafetensorError as error:  # such as a full disk
        raise OSError(errno.EIO, str(error), str(path)) from None
    path.chmod(mode)  # it is born private
    if notes:
        _sort_notes(path)


def _sort_notes(path: Path) -> None:
    """safetensors writes them in a random order, and equal models should be equal files."""
    with path.open("r+b") as file:
        size = int.from_bytes(file.read(_SIZE_BYTES), "little")
        header = json.loads(file.read(size))
        header["__metadata__"] = dict(sorted(header["__metadata__"].items()))
        file.seek(_SIZE_BYTES)
        file.write(json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode())


class TensorFiles:
    def __init__(self, folder: Path, source: str) -> None:
        files = _files(folder, source)
        self.places = {_modern(name): (file, name) for file in files for name in file.tensors}
        self.notes: Mapping[str, str] = getattr(files[0], "notes", {}) if files else {}
        self.bytes = sum(file.path.stat().st_size for file in files)
        self._shares: dict[str, tuple[int, int]] = {}  # which of how many parts of a fused weight

    def tie(self, name: str, twin: str) -> None:
        """A file may hold two tied weights under the name of either."""
        if name not in self.places and twin in self.places:
            self.places[name] = self.places.pop(twin)

    def rename(self, replacements: Mapping[str, str]) -> None:
        """Replaces each pattern in every name."""
        for pattern, new in replacements.items():
            self.places = {re.sub(pattern, new, name): at for name, at in self.places.items()}

    def split(self, fused: Mapping[str, Sequence[str]]) -> None:
        """Offers each fused layer as the layers whose rows it holds, in equal shares."""
        for layer, parts in fused.items():
            for name in [name for name in self.places if f".{layer}." in name]:
                place = self.places.pop(name)
                for number, part in enumerate(parts):
                    self.places[part_name := name.replace(layer, part)] = place
                    self._shares[part_name] = number, len(parts)

    def read(self, name: str) -> np.ndarray:
        file, stored_name = self.places[name]
        array = file.read(stored_name)
        require("float" in array.dtype.name, f"{file.path}: {name} is {array.dtype}, not a float.")
        if share := self._shares.get(name):
            array = np.array_split(array, share[1])[share[0]]
        return array.astype(np.float32, copy=False)
