"""Turns a few megabytes of documents into one record file. Each process of `prepare` runs this."""

import collections
import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import sentencex
import tensorflow as tf

from keras_bert_zoo.backend.traced import Traced
from keras_bert_zoo.errors import require
from keras_bert_zoo.pretraining import instances, manifest, masking, records
from keras_bert_zoo.pretraining.corpus import Document
from keras_bert_zoo.pretraining.instances import Instance, Sentences
from keras_bert_zoo.specs.training import Masking, Preparation
from keras_bert_zoo.specs.vocabulary import Vocabulary
from keras_bert_zoo.text.batch import Batch
from keras_bert_zoo.text.tokenizer import splitter_for

_SENTENCES_AT_ONCE = 512
_ROWS_AT_ONCE = 512

Counts = collections.Counter[str]


def write_shard(
    documents: Sequence[Document], path: Path, vocabulary: Vocabulary, preparation: Preparation
) -> Counts:
    """The bytes depend on the arguments and the file's name alone."""
    rng = random.Random(f"{preparation.seed} {path.name}")
    tokenized = _tokenized(documents, vocabulary, preparation.language)
    require(
        len(tokenized) > preparation.has_pairs,
        f'the documents from "{documents[0][0]:.40}" on have too few tokens to make an instance.',
    )
    counts = Counts(documents=len(tokenized), sentences=sum(map(len, tokenized)))
    packed = (
        instance
        for _ in range(preparation.copies)
        for instance in instances.pack(tokenized, vocabulary, preparation, rng)
    )
    sizes = []
    with tf.io.TFRecordWriter(str(path)) as writer:
        while group := list(itertools.islice(packed, _ROWS_AT_ONCE)):
            for record in records.serialize(_features(group, vocabulary, preparation, rng, counts)):
                writer.write(record)
                sizes.append(len(record))
    path.with_suffix(manifest.SIZES).write_bytes(np.array(sizes, "<u4").tobytes())
    return counts


@functools.lru_cache(maxsize=1)
def _tokenizer(vocabulary: Vocabulary) -> Callable[[tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
    splitter = splitter_for(vocabulary)

    def ids_and_splits(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pieces = splitter(texts)
        return pieces.ids, pieces.splits

    return Traced(ids_and_splits)


@functools.lru_cache(maxsize=1)
def _masker(vocabulary: Vocabulary, rule: Masking) -> Traced:
    return Traced(lambda batch, seed: masking.mask_tokens(batch, vocabulary, rule, seed))


def _ids_of(texts: Iterable[str], vocabulary: Vocabulary) -> Iterator[list[int]]:
    """A `[SEP]` or `[MASK]` in the corpus is dropped, since it would pass for one of ours."""
    tokenize, remaining = _tokenizer(vocabulary), iter(texts)
    special = set(vocabulary.special_ids) - {vocabulary.ids[vocabulary.unk_token]}
    while group := list(itertools.islice(remaining, _SENTENCES_AT_ONCE)):
        ids, splits = (t.numpy().tolist() for t in tokenize(tf.constant(group)))
        for start, end in itertools.pairwise(splits):
            sentence_ids = ids[start:end]
            yield (
                sentence_ids
                if special.isdisjoint(sentence_ids)
                else [i for i in sentence_ids if i not in special]
            )


def _tokenized(
    documents: Sequence[Document], vocabulary: Vocabulary, language: str
) -> list[Sentences]:
    split = [
        [sentence.strip() for line in document for sentence in sentencex.segment(language, line)]
        for document in documents
    ]
    # Byte BPE spells a word by the space before it.
    texts = (
        (" " if n > 0 else "") + text for sentences in split for n, text in enumerate(sentences)
    )
    ids = _ids_of(texts, vocabulary)
    tokenized = (list(filter(None, itertools.islice(ids, len(sentences)))) for sentences in split)
    return [sentences for sentences in tokenized if sentences]


def _features(
    group: Sequence[Instance],
    vocabulary: Vocabulary,
    preparation: Preparation,
    rng: random.Random,
    counts: Counts,
) -> dict[str, np.ndarray]:
    """The records' features, rows first. It adds what it finds to `counts`."""
    lengths = np.array([len(instance.ids) for instance in group], np.int32)
    real = np.arange(preparation.max_seq_length) < lengths[:, None]
    ids = np.full(real.shape, vocabulary.ids[vocabulary.pad_token], np.int32)
    ids[real] = list(itertools.chain.from_iterable(instance.ids for instance in group))
    segments = np.zeros_like(ids)
    segments[real] = list(itertools.chain.from_iterable(i.segment_ids for i in group))
    features = {"input_ids": ids, "input_mask": real.astype(int), "segment_ids": segments}
    if preparation.has_pairs:
        features["next_sentence_labels"] = np.array([[i.is_random] for i in group], int)
        counts["random_pairs"] += int(features["next_sentence_labels"].sum())

    # Dynamic masks are measured on a sample.
    if preparation.masking == "static" or not counts["records"]:
        batch = Batch(*map(tf.constant, (ids, segments, lengths)))
        seed = tf.constant([rng.getrandbits(62), 0], tf.int64)
        masked, targets = _masker(vocabulary, preparation.rule)(batch, seed)
        masked_ids, positions = masked.input_ids.numpy(), masked.positions.numpy()
        used = targets.numpy() >= 0
        seen = np.take_along_axis(masked_ids, positions, axis=1)[used]
        counts.update(
            measured_tokens=int(lengths.sum()),
            chosen=len(seen),
            masked=int((seen == vocabulary.ids[vocabulary.mask_token]).sum()),
            kept=int((seen == targets.numpy()[used]).sum()),
        )
        if preparation.masking == "static":
            slots = preparation.rule.max_predictions_per_seq or records.default_slots(preparation)
            growth = [(0, 0), (0, slots - used.shape[1])]
            features |= {
                "input_ids": masked_ids,
                "masked_lm_positions": np.pad(positions, growth),
                "masked_lm_ids": np.pad(targets.numpy() * used, growth),
                "masked_lm_weights": np.pad(used.astype(np.float32), growth),
            }
    counts.update(records=len(group), tokens=int(lengths.sum()))
    return features
