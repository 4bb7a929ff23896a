"""A run folder: whose it is, and what may be replaced in it."""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_bert_zoo import storage
from keras_bert_zoo.errors import require
from keras_bert_zoo.files import atomic, plain
from keras_bert_zoo.settings import FORMAT_VERSION, check_format_version
from keras_bert_zoo.storage import Folder

MANIFEST = "run.json"
METRICS = "metrics.json"
CARD = "README.md"
CARD_MARK = "<!-- Written by keras-bert-zoo. Remove this line to keep your edits. -->"
EVENT_FOLDERS = ("train", "validation")
_MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "vocab.txt", "vocab.json")
_IDENTIFYING = (
    "config.json",
    "*.safetensors",
    "*.weights.h5",
    "*.ckpt*.index",
    "vocab.*",
    "tokenizer*",
)


def fingerprint(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(json.dumps(part, sort_keys=True, default=str).encode() + b"\n")
    return digest.hexdigest()


def model_identity(source: str) -> Any:
    """A stored model by what it holds, and one from the Hub by its name."""
    path = storage.local_folder(source)
    if not path.exists():
        return source
    files = [path] if path.is_file() else sorted(f for p in _IDENTIFYING for f in path.glob(p))
    return [plain.digest(file) for file in files if file.is_file()]


def check_free(folder: Folder, overwrite: bool) -> None:
    """Refuses to write a model over one that is there."""
    taken = next(filter(folder.names().__contains__, _MODEL_FILES), None)
    require(
        overwrite or not taken,
        f"{folder}: already holds a {taken}. Choose another --output_dir, or pass "
        "--overwrite_output_dir.",
    )


class RunFolder:
    """run.json holds the run's fingerprint and the list of files that are ours.

    An earlier run's results stay whole until `results` replaces them. Every worker reads the
    folder, and only the chief writes.
    """

    def __init__(self, folder: Folder, run: str, overwrite: bool, is_chief: bool = True) -> None:
        self.folder, self.run, self.is_chief = folder, run, is_chief
        self.checkpoints, self.tensorboard = folder / "checkpoints", folder / "tensorboard"
        self.event_suffix = f".{run[:8]}"
        present = folder.names()
        stored = folder.read_json(MANIFEST) if MANIFEST in present else {}
        check_format_version(stored, folder / MANIFEST)
        self._earlier_files = list(filter(plain.stays_inside, stored.get("files", ())))
        is_same = stored.get("fingerprint") == run
        is_whole = all(name in present for name in self._earlier_files if "/" not in name)
        self.is_finished = bool(is_same and self._earlier_files and is_whole and not overwrite)
        self.metrics: dict[str, Any] = folder.read_json(METRICS) if self.is_finished else {}
        if not is_same:
            require(
                overwrite or not (self._earlier_files or self._checkpoint_names()),
                f"{folder}: holds a run with other flags or data. Choose another --output_dir, or "
                "pass --overwrite_output_dir.",
            )
            check_free(folder, overwrite)

    def __str__(self) -> str:
        return str(self.folder)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out."""
        with self.folder.locked() if self.is_chief else contextlib.nullcontext():
            if self.is_chief and not self._earlier_files:
                self._write_manifest([])
            yield

    @contextlib.contextmanager
    def results(self) -> Iterator[Path]:
        """Yields a place for the finished run's files, which then take the earlier ones' place."""
        place = self.folder.staged() if self.is_chief else tempfile.TemporaryDirectory()
        with place as scratch_name:
            yield (scratch := Path(scratch_name))
            if self._has_foreign_card():
                (scratch / CARD).unlink(missing_ok=True)
            files = [
                path.relative_to(scratch).as_posix() for path in atomic.files_in_order(scratch)
            ]
            self.metrics = plain.read_json_object(scratch / METRICS)
        if not self.is_chief:
            return
        for name in set(self._earlier_files) - {*files, CARD}:
            self.folder.remove(name)
        self.remove_events(keep_own=True)
        self._write_manifest(sorted(files))
        for name in self._checkpoint_names():
            self.checkpoints.remove(name)

    def remove_events(self, keep_own: bool) -> None:
        """TensorBoard's files: those of other runs, or else those of this one."""
        for events in (self.tensorboard / name for name in EVENT_FOLDERS):
            for name in events.names():
                if "tfevents" in name and name.endswith(self.event_suffix) != keep_own:
                    events.remove(name)

    def _has_foreign_card(self) -> bool:
        is_there = self.folder.size(CARD) is not None
        return is_there and CARD_MARK.encode() not in self.folder.fetch(CARD).read_bytes()

    def _checkpoint_names(self) -> list[str]:
        return [name for name in self.checkpoints.names() if name.startswith("step-")]

    def _write_manifest(self, files: list[str]) -> None:
        manifest = {"format_version": FORMAT_VERSION, "fingerprint": self.run, "files": files}
        self.folder.write_json(MANIFEST, manifest)
