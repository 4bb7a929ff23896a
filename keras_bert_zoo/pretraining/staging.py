"""The hidden folder in which shards are made, by a local process or by a Beam worker alike.

Each attempt at a shard has a folder of its own, so one that is repeated or truncated harms no
other. This module imports no TensorFlow until it writes.
"""

import collections
import uuid
from collections.abc import Sequence
from typing import NamedTuple

from keras_bert_zoo.backend import startup
from keras_bert_zoo.files import paths
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.pretraining import manifest
from keras_bert_zoo.pretraining.corpus import Document
from keras_bert_zoo.specs.training import Preparation
from keras_bert_zoo.specs.vocabulary import Vocabulary

_UNFINISHED = ".part"  # a shard's seed follows from its name with this ending


class Shard(NamedTuple):
    stem: str  # such as train-00000
    attempt: str
    counts: collections.Counter[str]
    digest: str

    @property
    def split(self) -> str:
        return self.stem.rpartition("-")[0]

    def name(self, suffix: str = manifest.RECORDS) -> str:
        """Returns the file's name within the finished folder."""
        return (f"{self.split}/" if self.split == manifest.HELD_OUT else "") + self.stem + suffix


class StagingDir(NamedTuple):
    folder: Folder
    vocabulary: Vocabulary
    preparation: Preparation

    @property
    def attempts(self) -> Folder:
        return self.folder / "attempts"

    def write(self, stem: str, documents: Sequence[Document]) -> Shard:
        startup.configure_command()
        startup.import_keras()
        from keras_bert_zoo.backend.failures import writing
        from keras_bert_zoo.pretraining.shards import write_shard

        attempt = uuid.uuid4().hex
        with (self.attempts / attempt).staged() as scratch:
            with writing(path := scratch / (stem + _UNFINISHED)):
                counts = write_shard(documents, path, self.vocabulary, self.preparation)
            return Shard(stem, attempt, counts, paths.digest(path))

    def deliver(self, shard: Shard, folder: Folder) -> None:
        for made, suffix in ((_UNFINISHED, manifest.RECORDS), (manifest.SIZES, manifest.SIZES)):
            (self.attempts / shard.attempt).move(shard.stem + made, folder / shard.name(suffix))
