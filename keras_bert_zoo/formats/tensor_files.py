"""The arrays of a folder's safetensors files, whole or sharded."""

import contextlib
import errno
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
import safetensors
import safetensors.numpy

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files import plain

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework="np") as opened:
            yield opened
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(
            f"{path}: missing, damaged or cut off ({error}). Fetch it again."
        ) from None


def _shards(folder: Path, source: str) -> list[Path]:
    if (folder / WEIGHTS).exists():
        return [folder / WEIGHTS]
    if not (folder / INDEX).exists():
        raise InputError(
            f"{source}: there is no {WEIGHTS}. A pytorch_model.bin is a pickle that can run code, "
            "so it is never loaded. If you trust it, convert it with transformers and the model's "
            f'own class: AutoModelForSequenceClassification.from_pretrained("{source}")'
            '.save_pretrained("converted"), then save its AutoTokenizer there too.'
        )
    weight_map = plain.read_json_object(folder / INDEX).get("weight_map")
    if not isinstance(weight_map, dict):
        raise InputError(f"{folder / INDEX}: there is no weight_map.")
    names = sorted(set(map(str, weight_map.values())))
    for name in names:
        require(Path(name).name == name, f'{folder / INDEX}: "{name}" is outside the folder.')
    return [folder / name for name in names]


def _modern(name: str) -> str:
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def write(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file(dict(arrays), path, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:  # such as a full disk
        raise OSError(errno.EIO, str(error), str(path)) from None
    path.chmod(mode)  # it is born private


class TensorFiles:
    def __init__(self, folder: Path, source: str) -> None:
        self.places: dict[str, tuple[Path, str]] = {}
        self.bytes = 0
        for path in _shards(folder, source):
            with _opened(path) as opened:
                self.places |= {_modern(name): (path, name) for name in opened.keys()}  # noqa: SIM118
            self.bytes += path.stat().st_size

    def read(self, name: str) -> np.ndarray:
        path, stored_name = self.places[name]
        # Opened anew each time: the pages of a file that stays mapped count as memory in use.
        with _opened(path) as opened:
            array = opened.get_tensor(stored_name)
        require("float" in array.dtype.name, f"{path}: {name} is {array.dtype}, not a float.")
        return array.astype(np.float32, copy=False)
