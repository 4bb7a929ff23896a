"""The files in which a compiled step travels. This needs only NumPy."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np


def drawn(entry: Mapping[str, Any], seed: int) -> np.ndarray:
    if not entry["stddev"]:
        return np.full(entry["shape"], entry["mean"], entry["dtype"])
    noise = np.random.default_rng(seed).standard_normal(entry["shape"], np.float32)
    return np.asarray(entry["mean"] + entry["stddev"] * noise, entry["dtype"])


@dataclasses.dataclass
class Program:
    """Its arguments are a batch's arrays and then the state. A step returns the new variables."""

    name: str
    kind: str  # finetune, pretrain or predict, which are timed; check; or count, for its FLOPs
    sizes: dict[str, int]
    state: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # TensorFlow's loss and gradient norm, and each variable's norm after the step. Adam's first
    # moments are then the gradients.
    expected: list[float] = dataclasses.field(default_factory=list)

    def save(
        self, folder: Path, text: str, batches: Sequence[Any], constants: Sequence[np.ndarray]
    ) -> None:
        (folder := folder / self.name).mkdir(parents=True, exist_ok=True)
        (folder / "program.mlir").write_text(text)
        (folder / "program.json").write_text(json.dumps(dataclasses.asdict(self)))
        np.savez_compressed(folder / "batches.npz", *map(np.stack, zip(*batches, strict=True)))
        np.savez_compressed(folder / "constants.npz", *constants)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / "program.json").read_text()))

    def first_state(self, folder: Path) -> list[np.ndarray]:
        constants = list(np.load(folder / "constants.npz").values())
        return [
            constants[entry["constant"]] if "constant" in entry else drawn(entry, number)
            for number, entry in enumerate(self.state)
        ]


def batches_in(folder: Path) -> list[tuple[np.ndarray, ...]]:
    return list(zip(*np.load(folder / "batches.npz").values(), strict=True))
