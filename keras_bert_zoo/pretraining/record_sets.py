"""Record files, checked and indexed, so that any record can be read without those before it."""

import functools
import hashlib
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend.failures import explained_errors
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.batches.shapes import RowSizes
from keras_bert_zoo.errors import InputError, located, require
from keras_bert_zoo.files import storage, tfrecords, urls
from keras_bert_zoo.files.inputs import input_files
from keras_bert_zoo.files.paths import split_patterns
from keras_bert_zoo.pretraining import manifest, records
from keras_bert_zoo.readers.tables import example_records
from keras_bert_zoo.specs.training import Masking
from keras_bert_zoo.specs.versions import check_format_version
from keras_bert_zoo.specs.vocabulary import Vocabulary

_READS_AT_ONCE = 32  # from a bucket, where each has to wait
_SAMPLE_RECORDS = 1024

Sources = urls.Location | Sequence[urls.Location]


class _File(NamedTuple):
    path: str
    sizes: np.ndarray
    digest: str
    shape: records.RecordShape
    folder: storage.Folder | None  # that of its records.json, unless the original wrote it


def paths_of(sources: Sources) -> list[str]:
    """A folder stands for the record files in it."""
    patterns = [sources] if isinstance(sources, str | os.PathLike) else sources
    paths = []
    for pattern in (p for source in patterns for p in split_patterns(os.fspath(source))):
        if urls.is_folder(pattern):
            folder = storage.Folder.at(pattern)
            paths += [str(folder / n) for n in folder.names() if n.endswith(manifest.RECORDS)]
        else:
            paths += urls.matches(pattern)
    return paths


def are_records(patterns: str) -> bool:
    """Whether they are TFRecords of token ids. Any others are a table of texts."""
    for path in paths_of(patterns):
        if not (urls.is_url(path) or os.path.isfile(path)):  # a pipe can be read only once
            return False
        file = input_files(path, copies_urls=False)[0]
        if not tfrecords.is_tfrecord(file):
            return False
        if features := example_records.first_features(file):
            return "input_ids" in features
    return False


class RecordSet:
    """Files, globs or folders that `prepare` or google-research/bert wrote."""

    def __init__(self, sources: Sources) -> None:
        self.name = str(sources if isinstance(sources, str | os.PathLike) else sources[0])
        self._manifest = functools.cache(self._read_manifest)
        self.files = [self._open(path) for path in paths_of(sources)]
        require(
            self.files, f"{self.name}: no records are there. Run `bert-zoo prepare` to its end."
        )
        shapes = [file.shape for file in self.files]
        require(
            len({bool(shape.slots) for shape in shapes}) == 1,
            f"{self.name}: some records have static masks and some none. Prepare them alike.",
        )
        widths, slots, pairs = zip(*shapes, strict=True)
        self.shape = records.RecordShape(max(widths), max(slots), all(pairs))
        self.count = sum(len(file.sizes) for file in self.files)
        self.digests = [file.digest for file in self.files]
        self.folders = list({str(f.folder): f.folder for f in self.files if f.folder}.values())

    @property
    def rule(self) -> Masking | None:
        """The masking that `prepare` was told of."""
        stored = self._manifest(str(self.folders[0]))["settings"] if self.folders else None
        return stored and Masking(**stored["rule"])

    def held_out(self) -> "RecordSet | None":
        """Returns the records that `prepare` held out of the same corpora."""
        files = [
            str(f / manifest.HELD_OUT) for f in self.folders if (f / manifest.HELD_OUT).names()
        ]
        return RecordSet(files) if files else None

    def check_vocabulary(self, vocabulary: Vocabulary) -> None:
        for folder in self.folders:
            stored = self._manifest(str(folder))["vocabulary"]
            require(stored == manifest.vocabulary_digest(vocabulary), records.foreign(folder))
        if not all(file.folder for file in self.files):  # then only their ids can tell
            with explained_errors():
                next(iter(self.in_order(vocabulary, 1024)))

    def in_order(self, vocabulary: Vocabulary, batch_size: int) -> tf.data.Dataset:
        serialized = tf.data.TFRecordDataset([file.path for file in self.files]).batch(batch_size)
        parsed = serialized.map(lambda batch: self.shape.parse(batch, vocabulary, self.name))
        return feeds.without_autotuning(parsed)

    def feed(self, vocabulary: Vocabulary, order: feeds.Order) -> feeds.Feed:
        paths = tf.constant([file.path for file in self.files])
        ends = tf.constant(np.cumsum([len(file.sizes) for file in self.files]), tf.int32)
        framed = [file.sizes.astype(np.int64) + tfrecords.FRAME_BYTES for file in self.files]
        offsets = tf.constant(np.concatenate([np.cumsum(sizes) - sizes for sizes in framed]))
        at_once = _READS_AT_ONCE if urls.is_url(self.files[0].path) else None

        def read(path: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
            variant = tf.raw_ops.TFRecordDatasetV2(
                filenames=path[None],
                compression_type="",
                buffer_size=4096,
                byte_offsets=offset[None],
            )
            records = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
            return records.take(1).get_single_element()

        def fetch(rows: tf.Tensor) -> Element:
            places = (
                tf.gather(paths, tf.searchsorted(ends, rows, "right")),
                tf.gather(offsets, rows),
            )
            serialized = tf.map_fn(
                lambda place: read(*place),
                places,
                fn_output_signature=tf.string,
                parallel_iterations=at_once or 1,
            )
            return self.shape.parse(serialized, vocabulary, self.name)

        def measured() -> feeds.Feed:
            sample = tf.range(0, self.count, -(-self.count // _SAMPLE_RECORDS))
            sizes = RowSizes.of(tf.function(fetch, autograph=False)(sample).batch)
            return feed._replace(sizes=sizes._replace(unseen=self.shape.width))

        feed = feeds.from_table(self.count, fetch, self.shape.width, order)
        return feed._replace(measured=measured)

    @staticmethod
    def _read_manifest(location: str) -> dict[str, Any]:
        folder = storage.Folder.at(location)
        require(
            folder.size(manifest.NAME),
            f"{folder}: there is no {manifest.NAME}, so `prepare` did not finish. Run it again.",
        )
        stored = folder.read_json(manifest.NAME)
        check_format_version(stored, folder / manifest.NAME)
        return stored

    def _open(self, path: str) -> _File:
        parent, name = os.path.split(path)
        folder, sizes_name = storage.Folder.at(parent), os.path.splitext(name)[0] + manifest.SIZES
        home, digest = None, ""
        if folder.size(sizes_name) is None:
            sizes, digest = _scanned(path)
        else:
            sizes = np.fromfile(folder.fetch(sizes_name), "<u4")
            expected = int(sizes.sum(dtype=np.int64)) + tfrecords.FRAME_BYTES * len(sizes)
            actual = folder.size(name)
            require(
                actual == expected,
                f"{path}: the file is truncated or damaged: it has {actual:,} bytes, where "
                f"{expected:,} were written. Copy or prepare it again.",
            )
            home = folder
            if not folder.size(manifest.NAME) and os.path.basename(parent) == manifest.HELD_OUT:
                home = storage.Folder.at(os.path.dirname(parent))
                name = f"{manifest.HELD_OUT}/{name}"
            digest = self._manifest(str(home))["files"].get(name, "")
            require(digest, f"{path}: {manifest.NAME} does not list it. Run `prepare` again.")
        require(len(sizes), f"{path}: the file holds no records.")
        with located(path), explained_errors():
            shape = records.RecordShape.of(next(iter(tf.data.TFRecordDataset(path))).numpy())
        return _File(path, sizes, digest, shape, home)


def _scanned(path: str) -> tuple[np.ndarray, str]:
    """The records' sizes and their digest, for a file that has no index."""
    sizes, digest = [np.zeros(0, np.int32)], hashlib.sha256()
    try:
        for batch in feeds.without_autotuning(tf.data.TFRecordDataset(path).batch(4096)):
            sizes.append(tf.strings.length(batch).numpy())
            digest.update(tf.strings.reduce_join(batch).numpy())
    except tf.errors.DataLossError as error:
        cause = error.message.rpartition("}} ")[2].split(" [Op")[0]
        raise InputError(
            f"{path}: the file is truncated or damaged ({cause:.100}). Copy or prepare it again."
        ) from None
    return np.concatenate(sizes), digest.hexdigest()
