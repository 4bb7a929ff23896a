"""What a command may write over: never an input, and a file that is not its own only when told."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_bert_zoo.errors import InputError, listing, require
from keras_bert_zoo.files import atomic, hub, paths, urls
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.specs.options import Options

# Of a folder that holds a model, a run, records or an export, the files that are read.
_READ_FROM_FOLDERS = (
    *hub.TOKENIZER_FILES,
    *(
        "config.json",
        "bert_config.json",
        "*.safetensors*",
        "pytorch_model*",
        "*.h5",
        "*.ckpt*",
        "assets/*/*",
    ),
    *hub.SENTENCE_TRANSFORMERS_FILES,
    *("run.json", "run.flags", "metrics.json", "records.json", "*.tfrecord", "*.sizes"),
    *("saved_model.pb", "fingerprint.pb", "variables/*", "assets.extra/*", "[0-9]*/**/*"),
    *("models.config", "monitoring.config", "*_Dense/*"),
)
_SCORES = "metrics.json"
_RECEIPT = ".bert-zoo.json"  # the digests of the reports that were written beside it


@dataclass(frozen=True)
class OverwritePolicy:
    overwrite: bool = False  # --overwrite_output_dir
    inputs: Sequence[str] = ()  # paths or globs of data, joined by commas
    models: Sequence[str] = ()  # names, folders or files
    flagfiles: Sequence[str] = ()

    @classmethod
    def of(cls, options: Options) -> "OverwritePolicy":
        sources = {"data": [paths.STANDARD_INPUT], "model": []}
        for owner, name, declared in options.walk():
            if declared.reads and (value := getattr(owner, name)):
                sources[declared.reads] += [value] if isinstance(value, str) else value
        if tokens := options.overrides().get("add_tokens"):
            sources["data"].append(str(tokens))
        overwrite = getattr(options, "overwrite_output_dir", False)
        return cls(overwrite, sources["data"], sources["model"], options.flagfile)

    def _read(self) -> Iterator[Path]:
        for pattern in (p for patterns in self.inputs for p in paths.split_patterns(patterns)):
            with contextlib.suppress(InputError):  # a URL, or a wrong path, which its reader names
                for path in paths.find("/dev/stdin" if pattern == "-" else pattern):
                    yield from paths.visible_files(path) if path.is_dir() else [path]
        for path in (Path(model).expanduser() for model in self.models):
            yield from (match for pattern in _READ_FROM_FOLDERS for match in path.glob(pattern))
            yield path

    def spare_inputs(self, *targets: object, ours: Collection[object] = ()) -> None:
        """A run's own run.flags may be written again by the run that it repeats."""
        there = {_identity(str(t)): t for t in targets if os.path.isfile(str(t))}
        flagfiles = (path for path in self.flagfiles if there.get(_identity(path)) not in ours)
        for path in [*self._read(), *flagfiles] if there else []:
            if target := there.get(_identity(str(path))):
                raise InputError(f"{target}: is an input of this command. Write somewhere else.")

    def check(self, folder: Folder, names: Iterable[str], ours: Collection[str] = ()) -> None:
        """Refuses to write these files unless each is new, the command's own, or given up."""
        there = [name for name in names if folder.size(name) is not None]
        foreign = [name for name in there if name not in ours]
        self.spare_inputs(*(str(folder / n) for n in there), ours=[str(folder / n) for n in ours])
        if urls.is_url(str(folder)) and there:
            is_model = str(folder) in (model.rstrip("/") for model in self.models)
            require(not is_model, f"{folder}: is an input of this command. Write somewhere else.")
        require(
            self.overwrite or not foreign,
            f"{folder}: already holds {listing(foreign, 5)}. Choose another --output_dir, or pass "
            "--overwrite_output_dir.",
        )

    def check_changes(self, folder: Folder, scratch: Path, ours: Collection[str] = ()) -> None:
        """The same for the files in `scratch`, but for those that would stay as they are."""
        names = atomic.names_in(scratch)
        self.check(folder, [name for name in names if not _has(folder, name, scratch / name)], ours)

    @contextlib.contextmanager
    def staged(self, folder: Folder, ours: Collection[str] = ()) -> Iterator[Path]:
        with folder.staged() as scratch:
            yield scratch
            self.check_changes(folder, scratch, ours)

    def check_reports(self, output_dir: Path, names: Iterable[str]) -> None:
        self.check(Folder.at(output_dir), names, _own_reports(Folder.at(output_dir)))

    @contextlib.contextmanager
    def reports(self, output_dir: Path) -> Iterator[Path]:
        """Yields a scratch folder for reports, which replace earlier ones that are unedited."""
        folder = Folder.at(output_dir)
        with self.staged(folder, _own_reports(folder)) as scratch:
            yield scratch
            written = {name: paths.digest(scratch / name) for name in atomic.names_in(scratch)}
        if written.keys() - {_SCORES}:
            folder.write_json(_RECEIPT, folder.peek_json(_RECEIPT) | written)


def _own_reports(folder: Folder) -> list[str]:
    receipt = folder.peek_json(_RECEIPT)
    listed = (name for name in folder.names() if name in receipt and folder.size(name))
    unchanged = [name for name in listed if receipt[name] == paths.digest(folder.fetch(name))]
    are_our_scores = {"format_version", "examples"} <= folder.peek_json(_SCORES).keys()
    return unchanged + ([_SCORES] if are_our_scores else [])


def _identity(path: str) -> tuple[int, int] | None:
    """The same for all names of a file, links included."""
    with contextlib.suppress(OSError):
        return (status := os.stat(path)).st_dev, status.st_ino
    return None


def _has(folder: Folder, name: str, content: Path) -> bool:
    is_alike = folder.size(name) == content.stat().st_size
    return is_alike and paths.digest(folder.fetch(name)) == paths.digest(content)
