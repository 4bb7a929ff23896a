"""An index's folder. Names other than the parts' begin with `_`, so tables' readers skip them."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from keras_bert_zoo.errors import InputError, require
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.specs.versions import FORMAT_VERSION, check_format_version

MANIFEST = "_index.json"
EMBEDDER = "_embedder"  # an export, so that queries are embedded as the passages were
STORE_PREFIX = "_search-"


@dataclasses.dataclass(frozen=True)
class Manifest:
    """It is written after the files that it names, so readers never see half an update."""

    model: str  # its name, for messages
    identity: str  # of what --model and its flags named
    fingerprint: str  # of the export
    parts: Sequence[str] = ()  # none until the first job has finished
    passages: int = 0
    dimensions: int = 0
    store: str | None = None  # the folder that `search` reads, unless the passages are too many

    @classmethod
    def of(cls, folder: Folder) -> Self | None:
        if folder.size(MANIFEST) is None:
            return None
        stored = folder.read_json(MANIFEST)
        check_format_version(stored, folder / MANIFEST)
        try:
            return cls(**{field.name: stored[field.name] for field in dataclasses.fields(cls)})
        except KeyError as error:
            raise InputError(f"{folder / MANIFEST}: lacks {error}, so it is no index's.") from None

    @classmethod
    def of_finished(cls, folder: Folder) -> Self:
        if not (manifest := cls.of(folder)):
            raise InputError(f"{folder}: is not an index. Make one with `bert-zoo index`.")
        require(manifest.parts, f"{folder}: is unfinished. Run its `bert-zoo index` again.")
        return manifest

    def write(self, folder: Folder) -> None:
        folder.write_json(MANIFEST, {"format_version": FORMAT_VERSION} | dataclasses.asdict(self))
