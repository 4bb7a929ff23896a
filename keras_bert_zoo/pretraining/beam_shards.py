"""Has the workers of an Apache Beam runner write the shards.

Where a chunk ends depends on all that is before it. So the documents are first left in the staging
folder, in blocks, and this process deals them into chunks by their sizes alone.
"""

import collections
import functools
import gzip
import itertools
import json
from collections.abc import Iterator
from typing import Any

from keras_bert_zoo import progress
from keras_bert_zoo.errors import listing, require
from keras_bert_zoo.files import urls
from keras_bert_zoo.files.inputs import is_copy
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.parallel.beam import BeamRunner
from keras_bert_zoo.pretraining import chunks
from keras_bert_zoo.pretraining.corpus import Corpus, Document
from keras_bert_zoo.pretraining.staging import Shard, StagingDir

_RECEIPT = "receipt.json"  # written after an attempt's other files
_SIZES, _PLACES = "sizes", "places"
_BLOCK_CHARACTERS = 2_000_000

Place = tuple[int, int, int]  # of a document: its source, its block, and its number in that


def _store(folder: Folder, name: str, content: Any) -> None:
    with folder.delivered(name) as path:
        path.write_bytes(gzip.compress(json.dumps(content).encode(), 1))


def _load(folder: Folder, name: str) -> Any:
    with urls.opened(str(folder / name)) as stream:
        return json.loads(gzip.decompress(stream.read()))


def _source_folder(staging_dir: StagingDir, source: int) -> Folder:
    return staging_dir.folder / f"source-{source}"


def stage_documents(source: int, corpus: Corpus, staging_dir: StagingDir) -> None:
    """Stages one file's documents. A worker may run this more than once."""
    folder, documents = _source_folder(staging_dir, source), corpus.documents()
    blocks: list[list[tuple[str, int]]] = []
    while block := _next_block(documents):
        _store(folder, str(len(blocks)), block)
        blocks.append([chunks.split_and_size(d, staging_dir.preparation) for d in block])
    _store(folder, _SIZES, {"count": corpus.count, "blocks": blocks})


def _stage_file(numbered: tuple[int, Corpus], staging_dir: StagingDir) -> None:
    stage_documents(*numbered, staging_dir)


def _next_block(documents: Iterator[Document]) -> list[Document]:
    block, size = [], 0
    while size < _BLOCK_CHARACTERS and (document := next(documents, None)):
        block.append(document)
        size += sum(map(len, document))
    return block


def _workers_can_read(corpus: Corpus, staging_dir: StagingDir) -> bool:
    """Workers that write to a bucket may not see this machine's files."""
    local = [file for file in corpus.files if not isinstance(file, str)]
    is_apart = local and (urls.is_url(str(staging_dir.folder)) or any(map(is_copy, local)))
    return len(corpus.files) > 1 and not corpus.dataset and not is_apart


def _described(
    staging_dir: StagingDir, corpus: Corpus, sources: int
) -> Iterator[tuple[Place, str, int]]:
    corpus.count = 0
    for source in range(sources):
        sizes = _load(_source_folder(staging_dir, source), _SIZES)
        corpus.count += sizes["count"]
        for block, documents in enumerate(sizes["blocks"]):
            for number, (split, size) in enumerate(documents):
                yield (source, block, number), split, size
    corpus.check_count()


def write_shards(runner: BeamRunner, staging_dir: StagingDir, corpus: Corpus) -> list[Shard]:
    """Writes the shards, and returns them in the chunks' order."""
    import apache_beam as beam  # an optional dependency

    sources = 1
    if _workers_can_read(corpus, staging_dir):
        files, sources = "Files" >> beam.Create(enumerate(corpus.by_file())), len(corpus.files)
        reading = "Read" >> beam.Map(_stage_file, staging_dir)
        runner.run(lambda pipeline: pipeline | files | reading)
    else:
        stage_documents(0, corpus, staging_dir)
    stems, described = [], _described(staging_dir, corpus, sources)
    dealt = chunks.dealt(described, corpus, staging_dir.preparation)
    for stem, places in progress.counted(dealt, "Planning", "chunks"):
        _store(staging_dir.folder / stem, _PLACES, places)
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

    names, shards = "Chunks" >> beam.Create(stems), "Shards" >> beam.Map(write_chunk, staging_dir)
    runner.run(lambda pipeline: pipeline | names | shards)


def write_chunk(stem: str, staging_dir: StagingDir) -> None:
    """Writes one shard. A worker may run this more than once."""
    documents, places = [], _load(staging_dir.folder / stem, _PLACES)
    for (source, block), within in itertools.groupby(places, lambda place: place[:2]):
        stored = _load(_source_folder(staging_dir, source), str(block))
        documents += [stored[number] for *_, number in within]
    shard = staging_dir.write(stem, documents)
    (staging_dir.attempts / shard.attempt).write_json(_RECEIPT, shard._asdict())


def _receipt(staging_dir: StagingDir, attempt: str) -> dict[str, Any]:
    return (staging_dir.attempts / attempt).peek_json(_RECEIPT)
