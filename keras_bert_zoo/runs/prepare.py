"""`bert-zoo prepare`: from a corpus to record files, on every core or on Apache Beam.

This process only reads. It loads TensorFlow only for a URL, or a corpus too small to share out.
"""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files import bars, paths, urls
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import added_tokens, sources, vocabularies
from keras_bert_zoo.pretraining import chunks, manifest
from keras_bert_zoo.pretraining.corpus import Corpus, Document
from keras_bert_zoo.pretraining.workshop import Shard, Workshop
from keras_bert_zoo.runs import beam, workers
from keras_bert_zoo.runs.leave import Leave
from keras_bert_zoo.specs.commands import PrepareOptions
from keras_bert_zoo.specs.encoder import EncoderConfig
from keras_bert_zoo.specs.training import Preparation
from keras_bert_zoo.specs.vocabulary import Vocabulary

_CHUNKS_IN_THIS_PROCESS = 4  # fewer take less time than starting others does
_LOPSIDED = 0.6


def prepare(options: PrepareOptions) -> dict[str, Any]:
    """Returns the counts of each split."""
    crew, corpus, how = _crew(options), Corpus.of(options.corpus), options.preparation
    vocabulary = sources.read_vocabulary(options.tokenizer)
    vocabulary = added_tokens.changed(vocabulary, options.do_lower_case, options.add_tokens)
    packing = "segment_pair" if vocabulary.is_wordpiece else "full_sentences"
    how = dataclasses.replace(how, packing=how.packing or packing)
    where = (Folder.at(options.output_dir), Leave.of(options), crew)
    described = write_records(corpus, vocabulary, how, *where)
    return {n: described[n] for n in (chunks.TRAIN, manifest.HELD_OUT) if n in described}


def _crew(options: PrepareOptions) -> beam.Pipeline | int | None:
    if not options.beam_runner:
        require(
            not options.beam_pipeline_options, "--beam_pipeline_options goes with --beam_runner."
        )
        return options.num_workers
    require(
        not options.num_workers,
        "--num_workers is for this machine's pool. Give Beam's in --beam_pipeline_options.",
    )
    return beam.Pipeline(options.beam_runner, options.beam_pipeline_options, options.output_dir)


def write_records(
    corpus: Corpus,
    vocabulary: Vocabulary,
    how: Preparation,
    folder: Folder,
    leave: Leave = Leave(),  # noqa: B008
    crew: beam.Pipeline | int | None = None,
) -> dict[str, Any]:
    """Returns the content of records.json. `crew` may be a number of local processes."""
    earlier = _earlier_files(folder)
    is_model = "config.json" in folder.names()
    require(not is_model, f"{folder}: already holds a config.json. Choose another --output_dir.")
    leave.check(folder, [manifest.NAME])
    found = _named(chunks.chunks(corpus, how))
    first = list(itertools.islice(found, _CHUNKS_IN_THIS_PROCESS + 1))
    with folder.locked(), folder.hidden() as hidden:
        shop, jobs = Workshop(hidden, vocabulary, how), itertools.chain(first, found)
        if isinstance(crew, beam.Pipeline):
            shards = crew.shards(shop, jobs)
        else:
            count = 1 if len(first) <= _CHUNKS_IN_THIS_PROCESS else crew
            with workers.results(shop.write, jobs, count, hidden) as written:
                shards = list(bars.counted(written, "Preparing", "shards"))
        leave.check(folder, _replaced(shards, folder, leave))
        with folder.staged() as scratch:
            vocabularies.write(vocabulary, scratch, EncoderConfig.max_positions)
            vocabularies.supersede(scratch, folder.names())
            leave.check_changes(folder, scratch)
            # The manifest goes first, so that old and new records never pass for one set.
            folder.remove_file(manifest.NAME)
        urls.each(folder.remove_file, earlier)
        urls.each(functools.partial(shop.deliver, folder=folder), shards)
        described = _manifest(shop, shards)
        folder.write_json(manifest.NAME, described)
    if (share := described[chunks.TRAIN].get("random_pair_share", 0)) > _LOPSIDED:
        log.warning(
            "%.0f%% of the pairs are random, since most documents have only one sentence. "
            "Consider --packing=doc_sentences.",
            100 * share,
        )
    return described


def _named(found: Iterable[tuple[str, list[Document]]]) -> Iterator[tuple[str, list[Document]]]:
    numbers = {chunks.TRAIN: itertools.count(), manifest.HELD_OUT: itertools.count()}
    for split, documents in found:
        yield f"{split}-{next(numbers[split]):05}", documents


def _replaced(shards: Sequence[Shard], folder: Folder, leave: Leave) -> list[str]:
    """The folder's files that the shards would change. Those of a cut-off try stay as they are."""
    there = {
        *folder.names(),
        *(f"{manifest.HELD_OUT}/{n}" for n in (folder / manifest.HELD_OUT).names()),
    }

    def is_kept(shard: Shard) -> bool:
        if leave.overwrite or shard.name() not in there:  # with leave, none needs to be read
            return False
        with urls.borrowed(str(folder / shard.name())) as path:
            return paths.digest(path) == shard.digest

    changed = (shard for shard in shards if not is_kept(shard))
    names = (shard.name(end) for shard in changed for end in (manifest.RECORDS, manifest.SIZES))
    return [name for name in names if name in there]


def _manifest(shop: Workshop, shards: Sequence[Shard]) -> dict[str, Any]:
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for shard in shards:
        counts[shard.split] += shard.counts
    digests = {shard.name(): shard.digest for shard in shards}
    return manifest.describe(shop.how, shop.vocabulary, counts, digests)


def _earlier_files(folder: Folder) -> list[str]:
    """Those that an earlier `prepare` wrote, whatever else a records.json may list."""
    stored = folder.peek_json(manifest.NAME)
    listed = stored.get("files", ()) if {"format_version", "vocabulary"} <= stored.keys() else ()
    pattern = re.compile(rf"({chunks.TRAIN}|({manifest.HELD_OUT})/\2)-\d+(?=\{manifest.RECORDS}$)")
    stems = [found[0] for name in listed if (found := pattern.match(str(name)))]
    return [stem + suffix for stem in stems for suffix in (manifest.RECORDS, manifest.SIZES)]
