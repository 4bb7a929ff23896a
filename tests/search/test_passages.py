"""Cutting documents, with each kind of tokenizer."""

import functools
import itertools

import hypothesis
import pytest
from hypothesis import strategies as st

from keras_bert_zoo.formats import tokenizer_json
from keras_bert_zoo.search.passages import Cutter
from tests.micro_models import vocabulary_of

SENTENCE = "The night train to Lisbon leaves from platform number {} at ten. "
PIECES = [
    "word",
    "Zoë",
    "東京",
    "🙂",
    "x" * 150,
    "1.5",
    " ",
    " ",
    ". ",
    "\n",
    "\n\n",
    "\n# ",
    "\t",
    "\u200b",
]


@functools.cache
def tokenizer_of(name):
    return tokenizer_json.build(vocabulary_of(name))


def cut(text, length=64):
    (spans,) = Cutter(tokenizer_of("bert-tiny"), length, "").spans([text])
    return [text[start:end] for start, end in spans]


def sentences(count):
    return "".join(map(SENTENCE.format, range(count))).strip()


@pytest.mark.parametrize("name", ["bert-tiny", "roberta-base", "xlm-roberta-base"])
@hypothesis.settings(max_examples=60)
@hypothesis.given(st.lists(st.sampled_from(PIECES), max_size=120).map("".join), st.integers(16, 70))
def test_each_passage_fits_the_model_and_only_white_space_is_left_out(name, text, length):
    tokenizer, prompt = tokenizer_of(name), "passage: "
    (spans,) = Cutter(tokenizer, length, prompt).spans([text])
    assert all(len(tokenizer.encode(prompt + text[slice(*span)])) <= length for span in spans)
    bounds = [0, *itertools.chain(*spans), len(text)]
    assert bounds == sorted(bounds) and all(start < end for start, end in spans)
    assert not "".join(text[a:b] for a, b in zip(bounds[::2], bounds[1::2], strict=True)).strip()


def test_a_paragraph_that_fits_is_a_passage():
    assert cut(f"{sentences(4)}\n\n{sentences(4)}\n", 256) == [sentences(4)] * 2


def test_a_long_paragraph_is_cut_between_sentences_into_parts_of_like_size():
    passages = cut(sentences(6).replace(" leaves", "\nleaves"))
    assert [passage.count("train") for passage in passages] == [3, 3]
    assert all(passage.startswith("The") and passage.endswith(".") for passage in passages)


def test_a_heading_goes_with_its_section_and_a_short_section_stays_apart():
    text = "# Travel\n\n## Trains\n\nBook early.\n\n- by app\n## Taxis\nKeep receipts.\n"
    assert cut(text) == [text[: text.index("\n## Taxis")], "## Taxis\nKeep receipts."]


def test_a_run_of_letters_that_is_one_token_is_cut_all_the_same():
    assert max(map(len, cut("x" * 100_000))) < 64 * 20
