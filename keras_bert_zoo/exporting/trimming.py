"""Leaves the tokens of other scripts and alphabets out of a vocabulary.

A token can only be part of a text that has all its characters. So a text whose characters are all
kept is split as before, whatever its words. Each single character stays too, to read other texts.
"""

import dataclasses
import os
import string
from collections.abc import Iterable, Iterator

from keras_bert_zoo.errors import log, require
from keras_bert_zoo.files.inputs import input_files
from keras_bert_zoo.formats import tokenizer_json
from keras_bert_zoo.formats.checkpoint import Checkpoint
from keras_bert_zoo.readers.tables import table
from keras_bert_zoo.specs.vocabulary import Vocabulary

Texts = str | os.PathLike[str] | Iterable[str]  # files, as a flag names them, or the texts
_TABLE = "encoder/embeddings/tokens"
_WORD_START, _WORD_REST = "▁", "##"  # as a unigram and WordPiece mark them


def _texts_in(patterns: str) -> Iterator[str]:
    """Yields a file's lines, or every cell of a table."""
    for file in input_files(patterns):
        if table.is_table(file) or file.path.is_dir():
            rows = table.Table(file, [["text"]], quoting="standard")
            yield from (str(cell) for row in rows for _, cell in row.written)
        else:
            yield from file.lines()


def _characters(texts: Iterable[str], vocabulary: Vocabulary) -> set[str]:
    """Returns them as the tokenizer sees them, with all of ASCII."""
    normalizer = tokenizer_json.build(vocabulary).normalizer
    characters = {*string.printable, _WORD_START}
    for text in texts:
        if not text.isascii():
            valid = text.encode(errors="replace").decode()
            characters.update(normalizer.normalize_str(valid) if normalizer else valid)
    return characters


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
    characters = _characters(texts, vocabulary)
    # A prompt, and a zero-shot classifier's labels, are read with each text.
    characters |= _characters([str(checkpoint.settings), str(checkpoint.entailment)], vocabulary)
    needed = {*vocabulary.special_ids, *(vocabulary.ids[t.text] for t in vocabulary.whole_tokens)}
    ids = [
        index
        for index, token in enumerate(vocabulary.tokens)
        if index in needed
        or characters.issuperset(token)
        or len(token.removeprefix(_WORD_START).removeprefix(_WORD_REST)) == 1
    ]
    log.info("Keeping %s of the %s tokens.", f"{len(ids):,}", f"{len(vocabulary.tokens):,}")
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
