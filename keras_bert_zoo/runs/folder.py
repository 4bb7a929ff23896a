"""A run folder: whose it is, and what may be replaced in it."""

import contextlib
import fnmatch
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from keras_bert_zoo.errors import require
from keras_bert_zoo.files import atomic, hub, text_file
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import vocabularies
from keras_bert_zoo.specs.commands import FinetuneOptions, PretrainOptions, RunOptions
from keras_bert_zoo.specs.versions import (
    FORMAT_VERSION,
    DefaultsOf,
    check_format_version,
    fingerprint,
)

MANIFEST = "run.json"
METRICS = "metrics.json"
CARD = "README.md"
CARD_MARK = "<!-- Written by keras-bert-zoo. Remove this line to keep your edits. -->"
EVENT_FOLDERS = ("train", "validation")
MARKER = "checkpoint.json"
SWEEP_FILES = SWEEP, SWEEP_PLOT = ("sweep.json", "sweep.png")
OPTIMIZER = "optimizer.safetensors"
MODEL_FILES = ("config.json", "model.safetensors", *hub.TOKENIZER_FILES)
_ALWAYS_WRITTEN = (*MODEL_FILES, METRICS, "run.flags", "loss.png")
# Whatever a run.json lists, no file of another name is removed.
_EVER_WRITTEN = (
    *(*_ALWAYS_WRITTEN, "confusion.png", "reliability.png", *SWEEP_FILES),
    *("*predictions.json", "null_odds.json"),
    *("dev.jsonl", "test.jsonl", "test_*matched.jsonl", "CoLA.tsv", "SST-2.tsv", "MRPC.tsv"),
    *("QQP.tsv", "STS-B.tsv", "MNLI-m.tsv", "MNLI-mm.tsv", "QNLI.tsv", "RTE.tsv", "WNLI.tsv"),
)
_OF_EMBEDDERS = re.compile(
    r"(modules|config_sentence_transformers|sentence_bert_config)\.json"
    r"|\d+_(Pooling|Dense)(/config\.json|/model\.safetensors)?"
)


def run_fingerprint(options: RunOptions, identity: Sequence[Any]) -> str:
    """`identity` covers the first settings and the inputs. Later settings join it here."""
    return fingerprint([*identity, *filter(None, [options.later_settings()])])


def _our_names(listed: Any) -> list[str]:
    def is_ours(name: str) -> bool:
        is_known = any(fnmatch.fnmatchcase(name, known) for known in _EVER_WRITTEN)
        return bool(_OF_EMBEDDERS.fullmatch(name)) or (is_known and "/" not in name)

    return [name for name in listed or () if isinstance(name, str) and is_ours(name)]


class RunFolder:
    """run.json holds the run's fingerprint and the list of files that are ours.

    An earlier run's results stay whole until `results` replaces them. Every worker reads the
    folder, and only the chief writes.
    """

    def __init__(
        self,
        folder: Folder,
        run: str,
        overwrite_policy: OverwritePolicy,
        is_chief: bool = True,
        defaults_of: DefaultsOf = DefaultsOf.TODAY,
        dtype: str = "float32",
    ) -> None:
        self.folder = folder
        self.run = run
        self.overwrite_policy = overwrite_policy
        self.is_chief = is_chief
        self._owner = {"fingerprint": run, "defaults": defaults_of.value, "dtype": dtype}
        self.checkpoints, self.tensorboard = folder / "checkpoints", folder / "tensorboard"
        self.cache = self.checkpoints / _cache_name(run)  # of what its trials share
        self.event_suffix = f".{run[:8]}"
        stored = folder.peek_json(MANIFEST)
        has_fingerprint = re.fullmatch("[0-9a-f]{64}", str(stored.get("fingerprint")))
        self._is_ours = bool(has_fingerprint and "format_version" in stored)
        check_format_version(stored if self._is_ours else {}, folder / MANIFEST)
        self._manifest: Any = stored if self._is_ours else {"fingerprint": run, "files": []}
        finished = _our_names(self._manifest.get("files"))
        # `pending` are the files that a run was moving in when it was killed.
        pending = _our_names(self._manifest.get("pending"))
        self._our_files = [*finished, *pending, *([MANIFEST] if self._is_ours else [])]
        # Each of the runs that have begun here has TensorBoard events of its own.
        self._begun = {self._manifest["fingerprint"], *self._manifest.get("begun", ()), run}
        is_same = self._manifest["fingerprint"] == run and self._is_ours
        is_whole = finished and None not in map(folder.size, finished) and "pending" not in stored
        self.is_finished = bool(is_same and is_whole and not overwrite_policy.overwrite)
        self.metrics: dict[str, Any] = folder.read_json(METRICS) if self.is_finished else {}
        require(
            is_same or overwrite_policy.overwrite or not (finished or self.checkpoint_steps()),
            f"{folder}: holds a run with other flags or data. Choose another --output_dir, or "
            "pass --overwrite_output_dir.",
        )

    @classmethod
    def of(
        cls,
        options: FinetuneOptions | PretrainOptions,
        identity: Sequence[Any],
        is_chief: bool,
        defaults_of: DefaultsOf = DefaultsOf.TODAY,
    ) -> "RunFolder":
        run = run_fingerprint(options, identity)
        folder, policy = Folder.at(options.output_dir), OverwritePolicy.of(options)
        return cls(folder, run, policy, is_chief, defaults_of, options.running.dtype)

    def __str__(self) -> str:
        return str(self.folder)

    def check_free(self, *others: str) -> None:
        """Checks that no result would overwrite a user's file.

        `others` are the results that only some runs have.
        """
        self.overwrite_policy.check(
            self.folder, [MANIFEST, *_ALWAYS_WRITTEN, *others], self._our_files
        )
        for name in filter(re.compile(r"step-\d{8,}").fullmatch, self.checkpoints.names()):
            require(
                int(name[5:]) in self.checkpoint_steps(),
                f"{self.checkpoints / name}: is named like a run's checkpoint, and is not one. "
                "Move it, or choose another --output_dir.",
            )

    def checkpoint_steps(self) -> list[int]:
        """Returns the steps of the checkpoints that runs wrote here, whole or not."""

        def is_ours(folder: Folder) -> bool:
            known = (*MODEL_FILES, OPTIMIZER, MARKER)
            others = (n for n in folder.names() if n not in known and not atomic.is_scratch(n))
            has_others = not all(map(_OF_EMBEDDERS.fullmatch, others))
            return "fingerprint" in folder.peek_json(MARKER) or (self._is_ours and not has_others)

        named = filter(re.compile(r"step-\d{8,}").fullmatch, self.checkpoints.names())
        folders = (name for name in named if self.checkpoints.size(name) is None)
        return sorted(int(name[5:]) for name in folders if is_ours(self.checkpoints / name))

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out."""
        with self.folder.locked() if self.is_chief else contextlib.nullcontext():
            is_replacing = self._manifest.get("files")  # whose owner stays, until they are replaced
            owner = {"dtype": self._owner["dtype"]} if is_replacing else self._owner
            self._note(self._manifest | owner | {"begun": sorted(self._begun)})
            yield

    @contextlib.contextmanager
    def results(self) -> Iterator[Path]:
        """Yields a place for the finished run's files, which then take the earlier ones' place."""
        place = self.folder.staged() if self.is_chief else tempfile.TemporaryDirectory()
        with place as scratch_name:
            yield (scratch := Path(scratch_name))
            self.metrics = text_file.read_json_object(scratch / METRICS)
            if not self.is_chief:
                return
            foreign = {*self.folder.names()} - {*self._our_files}
            vocabularies.supersede(scratch, foreign)
            if self._has_foreign_card():
                (scratch / CARD).unlink(missing_ok=True)
            files = sorted(atomic.names_in(scratch))
            self.overwrite_policy.check(self.folder, files, [*self._our_files, CARD])
            self._note(self._manifest | {"pending": sorted({*files, *self._our_files})})
        for name in set(self._our_files) - {*files, MANIFEST}:
            self.folder.remove_file(name)
        self.remove_events(self._begun - {self.run})
        self._note(self._owner | {"files": files})
        for step in self.checkpoint_steps():
            self.checkpoints.remove(checkpoint_name(step))
        for name in {*map(_cache_name, self._begun)} & {*self.checkpoints.names()}:
            self.checkpoints.remove(name)

    def remove_events(self, runs: Iterable[str]) -> None:
        """Removes those runs' TensorBoard files."""
        suffixes = tuple(f".{run[:8]}" for run in runs)
        for events in (self.tensorboard / name for name in EVENT_FOLDERS):
            for name in events.names():
                if "tfevents" in name and name.endswith(suffixes):
                    events.remove_file(name)

    def _has_foreign_card(self) -> bool:
        is_there = self.folder.size(CARD) is not None
        return is_there and CARD_MARK.encode() not in self.folder.fetch(CARD).read_bytes()

    def _note(self, manifest: dict[str, Any]) -> None:
        self._manifest, self._is_ours = {"format_version": FORMAT_VERSION} | manifest, True
        if self.is_chief:
            self.folder.write_json(MANIFEST, self._manifest)


def checkpoint_name(step: int) -> str:
    return f"step-{step:08}"


def _cache_name(run: str) -> str:
    """Earlier releases kept only a teacher's predictions there."""
    return f"teacher-{run[:16]}"
