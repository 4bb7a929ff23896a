"""Leaves the tokens of other scripts out of a vocabulary.

A token can only be part of a text that has all its characters. So a text in the scripts that are
kept is split as before, whatever its words. Each single character stays too, to read other texts.
"""

import dataclasses
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator

from keras_bert_zoo.backend.values import encodable
from keras_bert_zoo.errors import listing, log, require
from keras_bert_zoo.files.inputs import input_files
from keras_bert_zoo.formats import tokenizer_json
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.readers.tables import table
from keras_bert_zoo.specs.vocabulary import Vocabulary

Texts = str | os.PathLike[str] | Iterable[str]  # files, as a flag names them, or the texts
_TABLE = "encoder/embeddings/tokens"
_WORD_START, _WORD_REST = "▁", "##"  # as a unigram and WordPiece mark them
_LAST_LATIN = "\u036f"  # of the blocks of Latin letters, their modifiers and their accents


def _texts_in(patterns: str) -> Iterator[str]:
    """Yields a file's lines, or every cell of a table."""
    for file in input_files(patterns):
        if table.is_table(file) or file.path.is_dir():
            rows = table.Table(file, [["text"]], quoting="standard")
            yield from (str(cell) for row in rows for _, cell in row.written)
        else:
            yield from file.lines()


def _scripts_in(text: str) -> set[str]:
    """Returns those beside Latin. A letter's or a mark's name begins with its script's."""
    letters = (c for c in set(text) if c > _LAST_LATIN and unicodedata.category(c)[0] in "LM")
    return {re.split("[ -]", unicodedata.name(letter, ""))[0] for letter in letters} - {"LATIN"}


def _scripts_read(texts: Iterable[str], vocabulary: Vocabulary) -> set[str]:
    """Returns the texts' scripts as the tokenizer sees them."""
    normalizer = tokenizer_json.build(vocabulary).normalizer
    normalize = normalizer.normalize_str if normalizer else str
    others = (encodable(text) for text in texts if not text.isascii())
    return {script for text in others for script in _scripts_in(normalize(text))}


def trimmed(checkpoint: Checkpoint, corpus: Texts) -> Checkpoint:
    vocabulary = checkpoint.vocabulary
    require(
        not vocabulary.is_byte_bpe,
        "a byte BPE vocabulary cannot be trimmed, since its tokens split characters.",
    )
    require(
        checkpoint.task != "fill-mask",
        "a masked LM scores every token, so trimming its vocabulary would change each answer.",
    )
    texts = _texts_in(os.fspath(corpus)) if isinstance(corpus, str | os.PathLike) else corpus
    # A prompt, and a zero-shot classifier's labels, are read with each text.
    texts = itertools.chain(texts, [str(checkpoint.settings), str(checkpoint.entailment)])
    scripts = _scripts_read(texts, vocabulary)
    needed = {*vocabulary.special_ids, *(vocabulary.ids[t.text] for t in vocabulary.whole_tokens)}
    ids = [
        index
        for index, token in enumerate(vocabulary.tokens)
        if index in needed
        or _scripts_in(token) <= scripts
        or len(token.removeprefix(_WORD_START).removeprefix(_WORD_REST)) == 1
    ]
    names = listing(["Latin", *map(str.capitalize, sorted(scripts))])
    log.info(f"Keeping {len(ids):,} of the {len(vocabulary.tokens):,} tokens, for {names}.")
    smaller = dataclasses.replace(
        vocabulary,
        tokens=tuple(vocabulary.tokens[index] for index in ids),
        scores=tuple(vocabulary.scores[index] for index in ids if index < len(vocabulary.scores)),
    )
    rows = checkpoint.weights[_TABLE]
    return dataclasses.replace(
        checkpoint,
        config=checkpoint.config.override(vocab_size=len(ids)),
        vocabulary=smaller,
        weights={**checkpoint.weights, _TABLE: rows._replace(read=lambda: rows.read()[ids])},
    )
