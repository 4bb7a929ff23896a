"""`add_tokens`: grows a vocabulary, and the weights that have a row for each token."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_bert_zoo.errors import listing, log, require
from keras_bert_zoo.files import text_file
from keras_bert_zoo.formats import tokenizer_json, vocabularies
from keras_bert_zoo.formats.checkpoint import Checkpoint, Weight
from keras_bert_zoo.specs.vocabulary import Vocabulary, WholeToken

TokenSource = (
    str | os.PathLike[str] | Iterable[str] | None
)  # a file with a token on each line, or a list
_BY_TOKEN = ("encoder/embeddings/tokens", "head/bias")


def _listed(add_tokens: Any) -> list[str]:
    is_file = isinstance(add_tokens, str | os.PathLike)
    lines = list(
        text_file.InputFile(Path(add_tokens).expanduser()).lines() if is_file else add_tokens
    )
    where = f"{add_tokens}:" if is_file else "add_tokens, item "
    for number, line in enumerate(lines, 1):
        require(
            isinstance(line, str) and not {"\0", "\t"} & set(line.strip()),
            f"{where}{number}: {line!r:.60} is not one token. Give one on each line, and no more.",
        )
    tokens = [token for token in dict.fromkeys(line.strip() for line in lines) if token]
    require(tokens or not is_file, f"{add_tokens}: the file is empty.")
    return tokens


def changed(
    vocabulary: Vocabulary, do_lower_case: bool | None, add_tokens: TokenSource
) -> Vocabulary:
    """Applies the casing and the added tokens to a vocabulary that has no weights yet."""
    return _grown_vocabulary(vocabularies.with_case(vocabulary, do_lower_case), add_tokens)[0]


def _grown_vocabulary(
    vocabulary: Vocabulary, add_tokens: TokenSource
) -> tuple[Vocabulary, list[list[int]]]:
    """Returns the vocabulary with the new tokens at its end, and the ids that each replaces."""
    if add_tokens is None:
        return vocabulary, []
    tokenizer, new, known = tokenizer_json.build(vocabulary), {}, []
    normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    seen: set[str] = set()
    for token in _listed(add_tokens):
        ids = tokenizer.encode(token, add_special_tokens=False).ids
        require(ids, f"add_tokens: normalization leaves nothing of {token!a}.")
        is_one_piece = len(ids) == 1 and vocabulary.tokens[ids[0]] != vocabulary.unk_token
        if is_one_piece or token in vocabulary.ids or normalize(token) in seen:
            known.append(token)  # added, it would also cut every word that holds it
        else:
            new[token] = ids
            seen.add(normalize(token))
    if known:
        log.warning("These are single tokens already, so they are not added: %s.", listing(known))
    log.info("Added %s tokens to the vocabulary.", f"{len(new):,}")
    whole = (WholeToken(token, is_special=False, is_normalized=True) for token in new)
    grown = dataclasses.replace(
        vocabulary,
        tokens=(*vocabulary.tokens, *new),
        whole_tokens=(*vocabulary.whole_tokens, *whole),
    )
    return grown, list(new.values())


def grown(checkpoint: Checkpoint, add_tokens: TokenSource) -> Checkpoint:
    """Adds tokens. Each new embedding is the mean of those of the pieces that it replaces."""
    first = len(checkpoint.vocabulary.tokens)
    vocabulary, replaced = _grown_vocabulary(checkpoint.vocabulary, add_tokens)
    if not replaced:
        return checkpoint

    def with_rows(weight: Weight) -> Weight:
        def read() -> np.ndarray:
            old = weight.read()
            new = [old[ids].mean(axis=0) for ids in replaced]
            return np.concatenate([old[:first], new, old[first + len(new) :]])  # spare rows stay

        return weight._replace(read=read)

    size = max(checkpoint.config.vocab_size, len(vocabulary.tokens))
    weights: Mapping[str, Weight] = {
        name: with_rows(weight) if name in _BY_TOKEN else weight
        for name, weight in checkpoint.weights.items()
    }
    config = checkpoint.config.override(vocab_size=size)
    return dataclasses.replace(checkpoint, config=config, vocabulary=vocabulary, weights=weights)
