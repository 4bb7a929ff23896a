"""A model's newest sound version, which is swapped for another only once that is warm."""

import threading
import time
import weakref
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from starlette.exceptions import HTTPException

from keras_bert_zoo.backend import memory
from keras_bert_zoo.errors import InputError, log
from keras_bert_zoo.formats import export_folder
from keras_bert_zoo.formats.interfaces import Interface, breaks
from keras_bert_zoo.inference.input_columns import ENTITY_THRESHOLD
from keras_bert_zoo.inference.predictions import Prediction
from keras_bert_zoo.prediction import redaction
from keras_bert_zoo.prediction.runtimes.base import Columns, Request, SignatureRuntime
from keras_bert_zoo.prediction.runtimes.opening import open_export
from keras_bert_zoo.server.batching import LANES, Arrays, Batcher
from keras_bert_zoo.server.drift import Drift
from keras_bert_zoo.server.monitoring import Monitoring

# Each signature that is warmed keeps a copy of the kernels. So others are once a client uses them.
_ASKED_BY_OUR_ROUTES = ("serving_default", "query", "passage")
_Settings = TypeVar("_Settings")


class Version(NamedTuple):
    """A request keeps the one that it began with, whose memory goes with the last such request."""

    number: int
    files: Any  # by which a version that has been written anew is noticed
    export: SignatureRuntime
    sample: dict[str, Any]  # a row to show a request with
    batcher: Batcher
    signatures_in_use: set[str]  # shared with the model's other versions
    loaded_at: int  # in seconds since 1970

    def settings(self, kind: type[_Settings]) -> _Settings:
        """Returns the export's settings, for a route that has checked its task."""
        assert self.export.settings
        return self.export.settings.narrowed(kind)

    async def call(self, request: Request) -> Arrays:
        self.signatures_in_use.add(request.signature)
        return await self.batcher.call(request)

    async def predict(self, x: Columns) -> list[Prediction]:
        """The rows that a `Predictor` gives for this export, but with vectors as arrays."""
        request = self.export.request_for(x)
        return self.export.predictions_in(request, await self.call(request))


class Failure(NamedTuple):
    files: Any
    cause: str


def _files_in(folder: Path) -> list[tuple[Path, int, int]]:
    statuses = ((path, path.stat()) for path in sorted(folder.rglob("*")) if path.is_file())
    return [(path, status.st_size, status.st_mtime_ns) for path, status in statuses]


class ServedModel:
    def __init__(
        self,
        name: str,
        folder: Path,
        monitoring: Monitoring,
        source: str | None = None,
        engine: str = "auto",
    ) -> None:
        self.name, self._folder, self._monitoring = name, folder, monitoring
        self.source = source  # as --model had it
        self.searches = False  # whether it is the embedder of the index that is served
        self._engine = engine
        self.drift = Drift(name, monitoring)
        self._failed_loads = monitoring.failed_loads.labels(name)
        self._is_pinned = export_folder.find_version(folder) == folder
        self.current: Version | None = None
        self.failures: dict[int, Failure] = {}
        self._has_let_go = threading.Event()  # of an old version, after its last request
        self._signatures_in_use = set(_ASKED_BY_OUR_ROUTES)
        # New threads for each version would compile anew, and get memory of their own from malloc.
        self._lanes = [f"{name}, lane {lane}" for lane in range(LANES)]

    def version(self) -> Version:
        if not (current := self.current):
            raise HTTPException(503, f"{self.name} is still loading.", {"Retry-After": "2"})
        return current

    def _on_disk(self) -> dict[int, Path]:
        if self._is_pinned:
            name = self._folder.resolve().name
            return {int(name) if name.isdecimal() else 1: self._folder}
        numbered = export_folder.version_numbers(self._folder)
        return {number: path for number, path in numbered.items() if path.is_dir()}

    def refresh(self) -> None:
        """Moves to the newest version that loads. With none at all, the one in memory stays."""
        if self._has_let_go.is_set():
            self._has_let_go.clear()
            memory.release_freed()
        try:
            found = {number: (path, _files_in(path)) for number, path in self._on_disk().items()}
        except OSError:  # someone is moving files just now
            found = {}
        self.failures = {n: failure for n, failure in self.failures.items() if n in found}
        for number, (path, files) in sorted(found.items(), reverse=True):
            is_current = self.current and self.current.number == number
            is_known = self.current and self.current.files == files
            has_failed = number in self.failures and self.failures[number].files == files
            if is_known or (not has_failed and self._swap_to(number, path, files)) or is_current:
                break
        if not self.current:
            raise InputError(f"{self._folder}: has no version that loads, so nothing is served.")

    def _check_successor(self, number: int, export: SignatureRuntime) -> None:
        """A rollback is meant to give up what a later version added, but not its task."""
        if not (current := self.current):
            return
        if number < current.number and export.task_name == current.export.task_name:
            return
        old, new = (Interface(e.description, e.metadata()) for e in (current.export, export))
        if changes := breaks(old, new):
            raise InputError(
                f"{export.name}: clients of version {current.number} would break: {changes}. "
                "Restart the server to serve it all the same."
            )

    def _swap_to(self, number: int, path: Path, files: Any) -> bool:
        try:
            export = open_export(str(path), lanes=self._lanes, engine=self._engine)
            self._check_successor(number, export)
            sample = export_folder.sample_instance(path)
            if export.task_name == "regression":  # which may be a reranker
                self._signatures_in_use |= {"text_pair", "tokenize"}
            export.warm(self._signatures_in_use)
            if ENTITY_THRESHOLD in self._signatures_in_use & export.signatures.keys():
                export.predict_batch(redaction.inputs([sample["text"]]))  # it has no warm-up file
        except Exception as error:  # a damaged file can fail in any way
            cause = str(error) if isinstance(error, InputError) else f"{path}: {error!r:.200}"
            self.failures = self.failures | {number: Failure(files, cause)}
            self._failed_loads.inc()
            log.error("Version %d of %s is not served. %s", number, self.name, cause)
            return False
        batcher = Batcher(export, self._monitoring.batch_rows.labels(self.name).observe)
        self.drift.declare(export)
        if self.current:
            weakref.finalize(self.current.export, self._has_let_go.set)
        in_use, now = self._signatures_in_use, int(time.time())
        self.current = Version(number, files, export, sample, batcher, in_use, now)
        self.failures = {n: failure for n, failure in self.failures.items() if n != number}
        self._monitoring.version.labels(self.name).set(number)
        log.info("Version %d of %s is warm, and is served.", number, self.name)
        memory.release_freed()
        return True
