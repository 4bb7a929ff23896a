"""Learns a vocabulary from text, with the learners of the `tokenizers` package."""

import json
from collections.abc import Iterable

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, trainers

from keras_bert_zoo.errors import require
from keras_bert_zoo.formats import vocabularies
from keras_bert_zoo.specs.vocabulary import Vocabulary

_BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]  # positions count from <pad>'s id


def learn_wordpiece(texts: Iterable[str], size: int, lowercase: bool) -> Vocabulary:
    require(size >= 100, "--vocab_size must be at least 100.")
    tokenizer = tokenizers.Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordPieceTrainer(
        vocab_size=size,
        special_tokens=_BERT_SPECIALS,
        limit_alphabet=size // 3,  # a character can take two entries, with and without ##
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return vocabularies.build(_in_order(tokenizer), options={"do_lower_case": lowercase})


def learn_byte_bpe(texts: Iterable[str], size: int) -> Vocabulary:
    least = 256 + len(_ROBERTA_SPECIALS)
    require(size > least, f"--vocab_size must be above {least}: the bytes and the special tokens.")
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=_ROBERTA_SPECIALS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    merges = [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]
    return vocabularies.build(_in_order(tokenizer), merges)


def _in_order(tokenizer: tokenizers.Tokenizer) -> list[str]:
    ids = tokenizer.get_vocab()
    return sorted(ids, key=ids.__getitem__)
