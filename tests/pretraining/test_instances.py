import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_bert_zoo.pretraining.instances import pack
from keras_bert_zoo.specs.training import Preparation
from tests.toy import VOCABULARY

CLS, SEP, STRIDE = 2, 3, 10_000
SIZES = st.lists(st.lists(st.integers(1, 30), min_size=1, max_size=8), min_size=2, max_size=6)


def documents_of(sizes):
    """Each token tells its document, and its place in it."""
    counters = (itertools.count(STRIDE * number) for number in range(1, len(sizes) + 1))
    return [[list(itertools.islice(c, n)) for n in s] for c, s in zip(counters, sizes, strict=True)]


def packed(sizes, packing, length=24):
    how = Preparation(packing=packing, max_seq_length=length)
    found = list(pack(documents_of(sizes), VOCABULARY, how, random.Random(0)))
    assert all(len(i.ids) <= length and (i.ids[0], i.ids[-1]) == (CLS, SEP) for i in found)
    return found


def runs_in(instance):
    groups = itertools.groupby(instance.ids, lambda token: token >= STRIDE)
    return [list(tokens) for is_text, tokens in groups if is_text]


@pytest.mark.parametrize("packing", ["full_sentences", "doc_sentences"])
@given(sizes=SIZES)
def test_packing_keeps_every_token_and_parts_documents(packing, sizes):
    found, sentences = packed(sizes, packing), list(itertools.chain(*documents_of(sizes)))
    runs = [run for instance in found for run in runs_in(instance)]
    assert list(itertools.chain(*runs)) == list(itertools.chain(*sentences))
    assert all(run[0] // STRIDE == run[-1] // STRIDE for run in runs)
    assert packing == "full_sentences" or len(runs) == len(found)
    assert sum(i.ids.count(SEP) for i in found) == len(runs)
    for sentence in sentences:
        assert len(sentence) > 22 or any(set(sentence) <= set(run) for run in runs)


@pytest.mark.parametrize("packing", ["segment_pair", "sentence_pair"])
@given(sizes=SIZES)
def test_b_follows_a_or_is_from_another_document_as_the_label_says(packing, sizes):
    for instance in packed(sizes, packing):
        first, second = runs_in(instance)
        assert (first[0] // STRIDE != second[0] // STRIDE) == instance.is_random
        assert instance.ids[instance.segment_ids.index(1)] == second[0]
        was_cut = len(instance.ids) == 24
        assert instance.is_random or was_cut or second[0] == first[-1] + 1


def test_half_of_the_pairs_are_random_even_among_short_documents():
    sizes = [[9] * count for count in np.random.default_rng(0).integers(1, 12, 1500)]
    pairs, singles = packed(sizes, "segment_pair", 64), packed(sizes, "sentence_pair", 64)
    assert {len(instance.ids) for instance in singles} == {21}
    for found in (pairs, singles):
        assert np.mean([i.is_random for i in found]) == pytest.approx(0.5, abs=0.025)
