"""Has the workers of an Apache Beam runner write the shards.

This process reads the corpus, since where a chunk ends depends on all that is before it, and leaves
the chunks in the staging folder. So a fault in the corpus shows before any machine is started.
"""

import collections
import functools
import gzip
import json
from collections.abc import Iterable
from typing import Any

from keras_bert_zoo import progress
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.files import urls
from keras_bert_zoo.parallel.beam import BeamRunner
from keras_bert_zoo.pretraining.corpus import Document
from keras_bert_zoo.pretraining.staging import Shard, StagingDir

_RECEIPT = "receipt.json"  # written after an attempt's other files
_CHUNK = "documents.json.gz"


def write_shards(
    runner: BeamRunner, staging_dir: StagingDir, chunks: Iterable[tuple[str, list[Document]]]
) -> list[Shard]:
    """In the chunks' order."""
    stems = []
    for stem, documents in progress.counted(chunks, "Reading", "chunks"):
        with (staging_dir.folder / stem).staged() as scratch:
            (scratch / _CHUNK).write_bytes(gzip.compress(json.dumps(documents).encode(), 1))
        stems.append(stem)
    _run(runner, staging_dir, stems)
    by_stem = {}
    for receipt in urls.each(
        functools.partial(_receipt, staging_dir), staging_dir.attempts.names()
    ):
        if receipt:
            counts = collections.Counter(receipt["counts"])
            by_stem[receipt["stem"]] = Shard(**receipt | {"counts": counts})
    missing = [stem for stem in stems if stem not in by_stem]
    require(not missing, f"the Beam pipeline ended without {listing(missing, 5)}.")
    return [by_stem[stem] for stem in stems]


def _run(runner: BeamRunner, staging_dir: StagingDir, stems: list[str]) -> None:
    import apache_beam as beam  # an optional dependency

    chunks, shards = "Chunks" >> beam.Create(stems), "Shards" >> beam.Map(write_chunk, staging_dir)
    runner.run(lambda pipeline: pipeline | chunks | shards)


def write_chunk(stem: str, staging_dir: StagingDir) -> None:
    """What a worker runs, any number of times."""
    with urls.borrowed(str(staging_dir.folder / stem / _CHUNK)) as path:
        documents = json.loads(gzip.decompress(path.read_bytes()))
    shard = staging_dir.write(stem, documents)
    (staging_dir.attempts / shard.attempt).write_json(_RECEIPT, shard._asdict())


def _receipt(staging_dir: StagingDir, attempt: str) -> dict[str, Any]:
    return (staging_dir.attempts / attempt).peek_json(_RECEIPT)
