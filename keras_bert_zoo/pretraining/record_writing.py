"""Turns a corpus into a folder of records, in a pool of processes or on Apache Beam."""

import collections
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

from keras_bert_zoo import progress
from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files import paths, urls
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import vocabularies
from keras_bert_zoo.parallel import processes
from keras_bert_zoo.parallel.beam import BeamRunner
from keras_bert_zoo.pretraining import beam_shards, chunks, manifest
from keras_bert_zoo.pretraining.corpus import Corpus
from keras_bert_zoo.pretraining.staging import Shard, StagingDir
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.training import Preparation
from keras_bert_zoo.specs.vocabulary import Vocabulary

_CHUNKS_IN_THIS_PROCESS = 4  # fewer take less time than starting others does
_LOPSIDED = 0.6


def write_records(
    corpus: Corpus,
    vocabulary: Vocabulary,
    preparation: Preparation,
    folder: Folder,
    overwrite_policy: OverwritePolicy = OverwritePolicy(),  # noqa: B008
    executor: BeamRunner | int | None = None,
) -> dict[str, Any]:
    """Returns the content of records.json. `executor` may be a number of local processes."""
    earlier = _earlier_files(folder)
    is_model = "config.json" in folder.names()
    require(not is_model, f"{folder}: already holds a config.json. Choose another --output_dir.")
    overwrite_policy.check(folder, [manifest.NAME])
    named_chunks, is_on_beam = chunks.chunks(corpus, preparation), isinstance(executor, BeamRunner)
    first = [] if is_on_beam else list(itertools.islice(named_chunks, _CHUNKS_IN_THIS_PROCESS + 1))
    with folder.locked(), folder.hidden() as hidden:
        staging_dir = StagingDir(hidden, vocabulary, preparation)
        if isinstance(executor, BeamRunner):
            shards = beam_shards.write_shards(executor, staging_dir, corpus)
        else:
            jobs = itertools.chain(first, named_chunks)
            count = 1 if len(first) <= _CHUNKS_IN_THIS_PROCESS else executor
            with processes.results(staging_dir.write, jobs, count, hidden) as written:
                shards = list(progress.counted(written, "Preparing", "shards"))
        overwrite_policy.check(folder, _replaced(shards, folder, overwrite_policy))
        with folder.staged() as scratch:
            vocabularies.write(vocabulary, scratch, EncoderConfig.max_positions)
            vocabularies.supersede(scratch, folder.names())
            overwrite_policy.check_changes(folder, scratch)
            # The manifest goes first, so that old and new records never pass for one set.
            folder.remove_file(manifest.NAME)
        urls.each(folder.remove_file, earlier)
        urls.each(functools.partial(staging_dir.deliver, folder=folder), shards)
        described = _manifest(staging_dir, shards)
        folder.write_json(manifest.NAME, described)
    if (share := described[chunks.TRAIN].get("random_pair_share", 0)) > _LOPSIDED:
        log.warning(
            "%.0f%% of the pairs are random, since most documents have only one sentence. "
            "Consider --packing=doc_sentences.",
            100 * share,
        )
    return described


def _replaced(
    shards: Sequence[Shard], folder: Folder, overwrite_policy: OverwritePolicy
) -> list[str]:
    """The folder's files that the shards would change. Those of a cut-off try stay as they are."""
    there = {
        *folder.names(),
        *(f"{manifest.HELD_OUT}/{n}" for n in (folder / manifest.HELD_OUT).names()),
    }

    def is_kept(shard: Shard) -> bool:
        # Where files may be overwritten, none needs to be read.
        if overwrite_policy.overwrite or shard.name() not in there:
            return False
        with urls.borrowed(str(folder / shard.name())) as path:
            return paths.digest(path) == shard.digest

    changed = (shard for shard in shards if not is_kept(shard))
    names = (shard.name(end) for shard in changed for end in (manifest.RECORDS, manifest.SIZES))
    return [name for name in names if name in there]


def _manifest(staging_dir: StagingDir, shards: Sequence[Shard]) -> dict[str, Any]:
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for shard in shards:
        counts[shard.split] += shard.counts
    digests = {shard.name(): shard.digest for shard in shards}
    return manifest.describe(staging_dir.preparation, staging_dir.vocabulary, counts, digests)


def _earlier_files(folder: Folder) -> list[str]:
    """Returns the files that an earlier `prepare` wrote, whatever else a records.json may list."""
    stored = folder.peek_json(manifest.NAME)
    listed = stored.get("files", ()) if {"format_version", "vocabulary"} <= stored.keys() else ()
    pattern = re.compile(rf"({chunks.TRAIN}|({manifest.HELD_OUT})/\2)-\d+(?=\{manifest.RECORDS}$)")
    stems = [match[0] for name in listed if (match := pattern.match(str(name)))]
    return [stem + suffix for stem in stems for suffix in (manifest.RECORDS, manifest.SIZES)]
