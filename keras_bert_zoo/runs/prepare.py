"""`bert-zoo prepare`: from a corpus to record files, on every core.

This process only reads. It loads TensorFlow only if the corpus is too small to share out.
"""

import collections
import dataclasses
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tqdm

from keras_bert_zoo.backend import startup
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files import paths
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import added_tokens, sources, vocabularies
from keras_bert_zoo.pretraining import chunks, manifest
from keras_bert_zoo.pretraining.corpus import Corpus, Document
from keras_bert_zoo.runs import workers
from keras_bert_zoo.runs.leave import Leave
from keras_bert_zoo.specs.commands import PrepareOptions
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.training import Preparation
from keras_bert_zoo.specs.vocabulary import Vocabulary

_UNFINISHED = ".part"
_CHUNKS_IN_THIS_PROCESS = 4  # fewer take less time than starting others does
_LOPSIDED = 0.6


def prepare(options: PrepareOptions) -> dict[str, Any]:
    """Returns the counts of each split."""
    corpus, how = Corpus.of(options.corpus), options.preparation
    vocabulary = sources.read_vocabulary(options.tokenizer)
    vocabulary = added_tokens.changed(vocabulary, options.do_lower_case, options.add_tokens)
    packing = "segment_pair" if vocabulary.is_wordpiece else "full_sentences"
    how = dataclasses.replace(how, packing=how.packing or packing)
    where = (Folder.at(options.output_dir), Leave.of(options), options.num_workers)
    described = write_records(corpus, vocabulary, how, *where)
    return {n: described[n] for n in (chunks.TRAIN, manifest.HELD_OUT) if n in described}


def write_records(
    corpus: Corpus,
    vocabulary: Vocabulary,
    how: Preparation,
    folder: Folder,
    leave: Leave = Leave(),  # noqa: B008
    num_workers: int | None = None,
) -> dict[str, Any]:
    """Returns the content of records.json."""
    earlier = _earlier_files(folder)
    is_model = "config.json" in folder.names()
    require(not is_model, f"{folder}: already holds a config.json. Choose another --output_dir.")
    leave.check(folder, [manifest.NAME])
    found = chunks.chunks(corpus, how)
    first = list(itertools.islice(found, _CHUNKS_IN_THIS_PROCESS + 1))
    num_workers = 1 if len(first) <= _CHUNKS_IN_THIS_PROCESS else num_workers
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    digests = {}
    wait = 1 if sys.stderr.isatty() else 30  # seconds; a log file needs few lines
    bar = {"delay": wait, "mininterval": wait, "maxinterval": wait, "leave": False}
    with folder.locked():
        with folder.staged() as scratch:
            named = _named(itertools.chain(first, found))
            jobs = ((documents, scratch / name, vocabulary, how) for name, documents in named)
            with workers.results(_write, jobs, num_workers, scratch) as written:
                for path, shard_counts, digest in tqdm.tqdm(written, unit=" shards", **bar):
                    split = chunks.TRAIN if path.parent == scratch else manifest.HELD_OUT
                    counts[split] += shard_counts
                    name = path.relative_to(scratch).with_suffix(manifest.RECORDS).as_posix()
                    digests[name] = digest
            for name in digests:
                (scratch / name).with_suffix(_UNFINISHED).rename(scratch / name)
            vocabularies.write(vocabulary, scratch, EncoderConfig.max_positions)
            vocabularies.supersede(scratch, folder.names())
            leave.check_changes(folder, scratch)
            # The manifest goes first, so that old and new records never pass for one set.
            for name in (manifest.NAME, *earlier):
                folder.remove_file(name)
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
) -> tuple[Path, collections.Counter[str], str]:
    startup.load_tensorflow()
    from keras_bert_zoo.backend.failures import writing
    from keras_bert_zoo.pretraining.shards import write_shard

    path.parent.mkdir(exist_ok=True)
    with writing(path):
        counts = write_shard(documents, path, vocabulary, how)
    return path, counts, paths.digest(path)


def _earlier_files(folder: Folder) -> list[str]:
    """Those that an earlier `prepare` wrote, whatever else a records.json may list."""
    stored = folder.peek_json(manifest.NAME)
    listed = stored.get("files", ()) if {"format_version", "vocabulary"} <= stored.keys() else ()
    pattern = re.compile(rf"({chunks.TRAIN}|({manifest.HELD_OUT})/\2)-\d+(?=\{manifest.RECORDS}$)")
    stems = [found[0] for name in listed if (found := pattern.match(str(name)))]
    return [stem + suffix for stem in stems for suffix in (manifest.RECORDS, manifest.SIZES)]
