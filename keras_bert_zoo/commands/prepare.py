"""`bert-zoo prepare`: from a corpus to record files, on every core or on Apache Beam.

This process only reads. It loads TensorFlow only for a URL, or a corpus too small to share out.
"""

import dataclasses
from typing import Any

from keras_bert_zoo.errors import require
from keras_bert_zoo.files.overwrite import OverwritePolicy
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import added_tokens, sources
from keras_bert_zoo.parallel.beam import BeamRunner
from keras_bert_zoo.pretraining import chunks, manifest
from keras_bert_zoo.pretraining.corpus import Corpus
from keras_bert_zoo.pretraining.record_writing import (
    write_records,
)
from keras_bert_zoo.specs.commands import PrepareOptions


def prepare(options: PrepareOptions) -> dict[str, Any]:
    """Returns the counts of each split."""
    executor = _executor(options)
    corpus = Corpus.of(options.corpus)
    preparation = options.preparation
    vocabulary = sources.read_vocabulary(options.tokenizer)
    vocabulary = added_tokens.changed(vocabulary, options.do_lower_case, options.add_tokens)
    packing = "segment_pair" if vocabulary.is_wordpiece else "full_sentences"
    preparation = dataclasses.replace(preparation, packing=preparation.packing or packing)
    folder, policy = Folder.at(options.output_dir), OverwritePolicy.of(options)
    described = write_records(corpus, vocabulary, preparation, folder, policy, executor)
    return {n: described[n] for n in (chunks.TRAIN, manifest.HELD_OUT) if n in described}


def _executor(options: PrepareOptions) -> BeamRunner | int | None:
    if not options.beam.beam_runner:
        return options.num_workers
    require(
        not options.num_workers,
        "--num_workers counts local processes. Give the number of Beam's workers in "
        "--beam_pipeline_options.",
    )
    return BeamRunner(options.beam, options.output_dir)
