"""A run folder: whose it is, and what may be replaced in it."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import require
from keras_bert_zoo.files import atomic, plain
from keras_bert_zoo.settings import FORMAT_VERSION, check_format_version

MANIFEST = "run.json"
METRICS = "metrics.json"
_MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "vocab.txt", "vocab.json")


def fingerprint(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(json.dumps(part, sort_keys=True, default=str).encode() + b"\n")
    return digest.hexdigest()


def check_free(folder: Path, overwrite: bool) -> None:
    """Refuses to write a model over one that is there."""
    taken = next((name for name in _MODEL_FILES if (folder / name).exists()), None)
    require(
        overwrite or not taken,
        f"{folder}: already holds a {taken}. Choose another --output_dir, or pass "
        "--overwrite_output_dir.",
    )


class RunFolder:
    """run.json holds the run's fingerprint and the list of files that are ours.

    An earlier run's results stay whole until `results` replaces them.
    """

    def __init__(self, path: Path, run: str, overwrite: bool) -> None:
        self.path, self.run = path, run
        self.best_so_far = path / "checkpoints/best"
        self.tensorboard = path / "tensorboard"
        stored = plain.read_json_object(path / MANIFEST) if (path / MANIFEST).exists() else {}
        check_format_version(stored, path / MANIFEST)
        self._earlier_files = [name for name in stored.get("files", ()) if _is_inside(name)]
        is_same = stored.get("fingerprint") == run
        is_whole = all((path / name).exists() for name in self._earlier_files if "/" not in name)
        self.is_finished = bool(is_same and self._earlier_files and is_whole and not overwrite)
        if not is_same:
            require(
                overwrite or not (self._earlier_files or self.best_so_far.exists()),
                f"{path}: holds a run with other flags or data. Choose another --output_dir, or "
                "pass --overwrite_output_dir.",
            )
            check_free(path, overwrite)

    def metrics(self) -> dict[str, Any]:
        return plain.read_json_object(self.path / METRICS)

    def begin(self) -> None:
        self._earlier_events = list(self.tensorboard.glob("*/events.out.tfevents.*"))
        if not self._earlier_files:
            self._write_manifest([])

    @contextlib.contextmanager
    def results(self) -> Iterator[Path]:
        """Yields a place for the finished run's files, which then take the earlier ones' place."""
        with atomic.staged_files(self.path) as scratch:
            yield scratch
            files = sorted(
                p.relative_to(scratch).as_posix() for p in scratch.rglob("*") if p.is_file()
            )
        stale = [self.path / name for name in self._earlier_files if name not in files]
        for path in (*stale, *self._earlier_events):
            path.unlink(missing_ok=True)
        self._write_manifest(files)
        shutil.rmtree(self.best_so_far, ignore_errors=True)

    def _write_manifest(self, files: list[str]) -> None:
        manifest = {"format_version": FORMAT_VERSION, "fingerprint": self.run, "files": files}
        atomic.write_json(self.path / MANIFEST, manifest)


def _is_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts
