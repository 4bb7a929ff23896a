"""A corpus of a few dozen words, a one-layer model for it, and records of it."""

import random
import string
from pathlib import Path
from typing import NamedTuple

import keras

import keras_bert_zoo as zoo
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import vocabularies
from keras_bert_zoo.pretraining.corpus import Corpus
from keras_bert_zoo.pretraining.record_writing import write_records
from keras_bert_zoo.specs.training import Preparation

WORDS = ["good", "bad", "fine", "awful", "food", "people", "we", "go", "there", "is", "far", "in"]
LETTERS = [prefix + c for prefix in ("", "##") for c in string.ascii_lowercase + string.digits]
VOCABULARY = vocabularies.build(
    ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *WORDS, *LETTERS]
)


class Toy(NamedTuple):
    model: Path
    corpus: Path
    records: Path  # 128 would be slow, so they have 24 tokens


def text(documents=12, seed=0):
    rng = random.Random(seed)

    def sentence():
        return " ".join(rng.choices(WORDS, k=rng.randint(2, 7))).capitalize() + "."

    return "\n\n".join(" ".join(sentence() for _ in range(5)) for _ in range(documents)) + "\n"


def make(root):
    toy = Toy(root / "model", root / "corpus.txt", root / "records")
    keras.utils.set_random_seed(1)
    tokenizer = zoo.Tokenizer(VOCABULARY)
    model = zoo.Pretrainer.from_architecture("1-16-2", tokenizer, initializer_range=0.1)
    model.save_pretrained(toy.model)
    toy.corpus.write_text(text())
    how = Preparation(packing="segment_pair", max_seq_length=24, held_out_share=0.2)
    write_records(Corpus(str(toy.corpus)), VOCABULARY, how, Folder.at(toy.records))
    return toy
