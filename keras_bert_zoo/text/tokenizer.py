"""The tokenizer as a Keras layer."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import tensorflow as tf

from keras_bert_zoo.backend import arrays, as_tensors
from keras_bert_zoo.backend.placement import on_host
from keras_bert_zoo.errors import require
from keras_bert_zoo.formats import sources, vocabularies
from keras_bert_zoo.specs.versions import FORMAT_VERSION, without_version
from keras_bert_zoo.specs.vocabulary import BYTE_BPE, UNIGRAM, WORDPIECE, Vocabulary
from keras_bert_zoo.text import ragged, truncation
from keras_bert_zoo.text.batch import ENCODER_INPUTS
from keras_bert_zoo.text.byte_bpe import ByteBpe
from keras_bert_zoo.text.pieces import Pieces
from keras_bert_zoo.text.splitter import Splitter
from keras_bert_zoo.text.unigram import Unigram
from keras_bert_zoo.text.windows import Runs, Windows, fit
from keras_bert_zoo.text.wordpiece import WordPiece

_SPLITTERS: dict[str, Any] = {WORDPIECE: WordPiece, BYTE_BPE: ByteBpe, UNIGRAM: Unigram}
_CHUNK_BYTES = 400_000
_MOST_FROM_THE_END = 4 * truncation.MOST_CHARACTERS


@functools.lru_cache(maxsize=4)
@on_host
def splitter_for(vocabulary: Vocabulary) -> Splitter:
    """Building one takes a while, and models often share a vocabulary."""
    with tf.init_scope():
        return _SPLITTERS[vocabulary.kind](vocabulary)


def _as_tensor(
    texts: Any, convert: Callable[[list[str]], tf.Tensor] = as_tensors.strings
) -> tf.Tensor:
    if tf.is_tensor(texts):
        return texts
    column = arrays.ExampleColumns.of(texts).x["text"]
    arrays.check_texts("text", column, rank=1)
    return convert(column)


def _flat(pieces: Pieces) -> tuple[tf.Tensor, ...]:
    return pieces.ids, pieces.starts, pieces.ends, ragged.counts_of(pieces.splits)


@keras.saving.register_keras_serializable("keras_bert_zoo")
class Tokenizer(keras.layers.Layer):
    """A layer from strings to token ids, which runs inside a graph and in TF-Serving.

    Args:
        vocabulary: The tokens and the rules. `from_pretrained` reads them from a model's files.
        max_seq_length: The maximum number of tokens in a row, special ones included.
        **kwargs: Those of any Keras layer.

    Returns:
        When called with texts or with `{"text", "text_pair"}`, a padded batch: a dict of
        `input_ids`, `segment_ids` and `lengths`.

    >>> tokenizer = zoo.Tokenizer.from_pretrained("bert-tiny")
    >>> tokenizer.tokenize(["Hello there"]).to_list()
    [[7592, 2045]]
    >>> tokenizer({"text": ["Hello"], "text_pair": ["there"]})["input_ids"].numpy().tolist()
    [[101, 7592, 102, 2045, 102]]
    """

    def __init__(self, vocabulary: Vocabulary, max_seq_length: int = 128, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(max_seq_length >= 5, f"max_seq_length must be at least 5, not {max_seq_length}.")
        self.vocabulary, self.max_seq_length = vocabulary, max_seq_length
        self.splitter = splitter_for(vocabulary)
        self._span_splitter: Splitter | None = None
        self.supports_jit = False
        self.built = True

    @classmethod
    def from_pretrained(
        cls,
        source: sources.Source,
        revision: str | None = None,
        do_lower_case: bool | None = None,
        **kwargs: Any,
    ) -> "Tokenizer":
        """Loads a model's tokenizer.

        Args:
            source: A short name from `bert-zoo models`, a Hugging Face id or a folder.
            revision: The branch, tag or commit of a model that is downloaded.
            do_lower_case: Overrules what the tokenizer's files say.
            **kwargs: Those of the constructor, such as `max_seq_length`.

        Returns:
            The tokenizer.
        """
        vocabulary = sources.read_vocabulary(source, revision)
        return cls(vocabularies.with_case(vocabulary, do_lower_case), **kwargs)

    def span_splitter(self) -> Splitter:
        """The splitter for tasks that extract spans. Offsets leave out the space before a piece."""
        if self.vocabulary.trims_offsets or not self.vocabulary.is_byte_bpe:
            return self.splitter
        if self._span_splitter is None:
            trimming = dataclasses.replace(self.vocabulary, trims_offsets=True)
            self._span_splitter = splitter_for(trimming)
        return self._span_splitter

    def resources(self) -> list[object]:
        """Returns what a SavedModel has to track."""
        return [
            r
            for splitter in (self.splitter, self._span_splitter)
            if splitter
            for r in splitter.resources
        ]

    def __call__(self, texts: Any, **kwargs: Any) -> Any:
        # Keras would take a list of strings for a list of inputs.
        def convert(value: Any) -> Any:
            return value if keras.backend.is_keras_tensor(value) else _as_tensor(value, self.starts)

        if isinstance(texts, Mapping):
            return super().__call__({name: convert(v) for name, v in texts.items()}, **kwargs)
        return super().__call__(convert(texts), **kwargs)

    @tf.autograph.experimental.do_not_convert
    def call(self, texts: Any) -> dict[str, tf.Tensor]:
        texts = texts if isinstance(texts, Mapping) else {"text": texts}
        return self.windows(texts).batch.as_dict()

    @on_host
    def windows(self, texts: Mapping[str, tf.Tensor], max_length: int | None = None) -> Windows:
        """Makes windows for `text` and perhaps `text_pair`."""
        return fit(self.vocabulary, max_length or self.max_seq_length, *self.runs(texts))

    def runs(self, texts: Mapping[str, tf.Tensor]) -> tuple[Runs, Runs | None]:
        """Returns all the pieces of `text` and of `text_pair`."""

        def whole(name: str) -> Runs:
            return Runs.whole(self.splitter(tf.reshape(texts[name], [-1])))

        return whole("text"), whole("text_pair") if "text_pair" in texts else None

    @on_host
    def starts(self, texts: Sequence[str], max_length: int | None = None) -> tf.Tensor:
        """Returns a prefix of each text that gives the same window as the whole."""
        if self.vocabulary.cuts_start:  # so it is the end that is read
            require(
                max(map(len, texts), default=0) <= _MOST_FROM_THE_END,
                f"with truncation_side=left, a text may have {_MOST_FROM_THE_END:,} characters.",
            )
            return as_tensors.strings(texts)
        pieces = max_length or self.max_seq_length
        return as_tensors.strings(truncation.starts(texts, pieces, self._count_within))

    def _count_within(self, texts: list[str], characters: int) -> list[int]:
        with tf.init_scope():
            ends = self.tokenize_with_offsets(texts)[2]
            return tf.reduce_sum(tf.cast(ends <= characters, tf.int32), axis=1).numpy().tolist()

    def tokenize(self, texts: Any) -> tf.RaggedTensor:
        """Returns each text's ids, untruncated and without special tokens."""
        return self.tokenize_with_offsets(texts)[0]

    @on_host
    def tokenize_with_offsets(self, texts: Any) -> tuple[tf.RaggedTensor, ...]:
        """Returns ids, starts and ends. Each token came from `text[start:end]`."""
        texts = _as_tensor(texts)
        if tf.executing_eagerly() and tf.reduce_sum(tf.strings.length(texts)) > _CHUNK_BYTES:
            ids, starts, ends, counts = self._split_on_all_cores(texts)
        else:
            ids, starts, ends, counts = _flat(self.splitter(texts))
        return tuple(
            tf.RaggedTensor.from_row_lengths(values, counts, validate=False)
            for values in (ids, starts, ends)
        )

    def _split_on_all_cores(self, texts: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Tokenizes in chunks that stay in a core's cache."""
        numbers = tf.cumsum(tf.cast(tf.strings.length(texts), tf.int64)) // _CHUNK_BYTES
        chunks = tf.split(texts, tf.unique_with_counts(numbers).count)
        self.splitter.traced(texts[:0])  # so that the threads find it traced
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            parts = list(map(_flat, pool.map(self.splitter.traced, chunks)))
        return tuple(tf.concat(values, axis=0) for values in zip(*parts, strict=True))

    def compute_output_spec(self, texts: Any) -> dict[str, keras.KerasTensor]:
        rows = keras.tree.flatten(texts)[0].shape[0]
        return {
            name: keras.KerasTensor((rows,) if name == "lengths" else (rows, None), "int32")
            for name in ENCODER_INPUTS
        }

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "format_version": FORMAT_VERSION,
            "vocabulary": self.vocabulary.to_json(),
            "max_seq_length": self.max_seq_length,
        }

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Tokenizer":
        options = without_version(config)
        return cls(Vocabulary.from_json(options.pop("vocabulary")), **options)
