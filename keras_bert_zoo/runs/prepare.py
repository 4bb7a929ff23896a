"""`bert-zoo prepare`: from a corpus to record files, on every core.

This process only reads. It loads TensorFlow only if the corpus is too small to share out.
"""

import collections
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import joblib
import tqdm

from keras_bert_zoo.checkpoints import vocabularies
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files import plain
from keras_bert_zoo.pretraining import chunks, manifest
from keras_bert_zoo.pretraining.corpus import Corpus, Document
from keras_bert_zoo.settings import EncoderConfig, Preparation, Vocabulary
from keras_bert_zoo.storage import Folder

_UNFINISHED = ".part"
_CHUNKS_IN_THIS_PROCESS = 4  # fewer take less time than starting others does
_LOPSIDED = 0.6


def prepare(
    corpus: Corpus,
    vocabulary: Vocabulary,
    how: Preparation,
    folder: Folder,
    workers: int | None = None,
    overwrite: bool = False,
    start_up: Callable[[], None] | None = None,
) -> dict[str, Any]:
    """Returns the content of records.json. `start_up` runs in each process before TensorFlow."""
    taken = {manifest.NAME, "config.json"} & set(folder.names())
    require(
        not taken or (overwrite and taken == {manifest.NAME}),
        f"{folder}: already holds a {min(taken, default='')}. Choose another --output_dir, or, "
        "to replace records, pass --overwrite_output_dir.",
    )
    found = chunks.chunks(corpus, how)
    first = list(itertools.islice(found, _CHUNKS_IN_THIS_PROCESS + 1))
    workers = 1 if len(first) <= _CHUNKS_IN_THIS_PROCESS else workers or joblib.cpu_count()
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    digests = {}
    wait = 1 if sys.stderr.isatty() else 30  # seconds; a log file needs few lines
    bar = {"delay": wait, "mininterval": wait, "maxinterval": wait, "leave": False}
    with folder.locked():
        with folder.staged() as scratch:
            jobs = (
                joblib.delayed(_write)(
                    documents, scratch / name, vocabulary, how, start_up, os.getpid()
                )
                for name, documents in _named(itertools.chain(first, found))
            )
            written = joblib.Parallel(workers, return_as="generator", batch_size=1)(jobs)
            for path, shard_counts, digest in tqdm.tqdm(written, unit=" shards", **bar):
                counts[chunks.TRAIN if path.parent == scratch else manifest.HELD_OUT] += (
                    shard_counts
                )
                digests[path.relative_to(scratch).with_suffix(manifest.RECORDS).as_posix()] = digest
            for name in digests:
                (scratch / name).with_suffix(_UNFINISHED).rename(scratch / name)
            vocabularies.write(vocabulary, scratch, EncoderConfig.max_positions)
            _remove_earlier(folder)
        described = manifest.describe(how, vocabulary, counts, digests)
        folder.write_json(manifest.NAME, described)
    if (share := described[chunks.TRAIN].get("random_pair_share", 0)) > _LOPSIDED:
        log.warning(
            "%.0f%% of the pairs are random, since most documents have only one sentence. "
            "Consider --packing=doc_sentences.",
            100 * share,
        )
    return described


def _named(
    found: Iterator[tuple[str, list[Document]]],
) -> Iterator[tuple[str, list[Document]]]:
    numbers = {chunks.TRAIN: itertools.count(), manifest.HELD_OUT: itertools.count()}
    for split, documents in found:
        inside = "" if split == chunks.TRAIN else f"{split}/"
        yield f"{inside}{split}-{next(numbers[split]):05}{_UNFINISHED}", documents


def _write(
    documents: Sequence[Document],
    path: Path,
    vocabulary: Vocabulary,
    how: Preparation,
    start_up: Callable[[], None] | None,
    parent: int,
) -> tuple[Path, collections.Counter[str], str]:
    if os.getpid() != parent:  # a process of its own, on one core
        os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    if start_up:
        start_up()
    from keras_bert_zoo.pretraining.shards import write_shard

    path.parent.mkdir(exist_ok=True)
    counts = write_shard(documents, path, vocabulary, how)
    return path, counts, plain.digest(path)


def _remove_earlier(folder: Folder) -> None:
    """The manifest goes first, so that old and new records never pass for one set."""
    earlier = folder.read_json(manifest.NAME).get("files", ()) if folder.size(manifest.NAME) else ()
    folder.remove(manifest.NAME)
    for name in filter(plain.stays_inside, earlier):
        folder.remove(name)
        folder.remove(name.removesuffix(manifest.RECORDS) + manifest.SIZES)
    for name in vocabularies.FILES if earlier else ():
        folder.remove(name)
