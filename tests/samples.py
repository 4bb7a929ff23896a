"""A few examples for each task, and a small model to go with them."""

import csv
import itertools
from typing import Any, NamedTuple

import pytest

import keras_bert_zoo as zoo

TEXTS = [
    "Zoë ate a crème brûlée in São Paulo.",
    "Bad.",
    "東京 is far from Oslo 🙂, said Ana Lima after a very long and quite tiring flight.",
    "We won't go back there",
    "Good food, kind people",
]
PAIRS = {"text": TEXTS, "text_pair": ["Dessert", "Awful", "A long way", "Not again", "Lovely"]}
CITIES = [["São Paulo"], [], ["東京", "Oslo"], [], []]


def spans(text, names):
    return [{"start": text.index(n), "end": text.index(n) + len(n), "type": "LOC"} for n in names]


class Sample(NamedTuple):
    settings: dict
    x: Any
    y: Any


SAMPLES = {
    "text-classification": Sample(
        {"labels": ["bad", "good", "so-so"]},
        {"text": TEXTS},
        ["good", "bad", "so-so", "bad", "good"],
    ),
    "multi-label-classification": Sample(
        {"labels": ["food", "people", "travel"]},
        {"text": TEXTS},
        [["food", "travel"], [], ["travel"], [], ["food", "people"]],
    ),
    "regression": Sample(
        {}, {"text": TEXTS, "text_pair": TEXTS[::-1]}, [1.0, -1.0, 0.0, -0.5, 2.0]
    ),
    "token-classification": Sample(
        {"labels": ["O", "B-LOC", "I-LOC"]}, {"text": TEXTS}, list(map(spans, TEXTS, CITIES))
    ),
    "question-answering": Sample(
        {},
        {"question": ["Where?"] * 5, "context": TEXTS},
        [
            {"text": names[:1], "answer_start": [text.index(name) for name in names[:1]]}
            for text, names in zip(TEXTS, CITIES, strict=True)
        ],
    ),
    "multiple-choice": Sample(
        {},
        {"context": TEXTS, "choices": [["Yes", "No", "Perhaps so"][: 2 + i % 2] for i in range(5)]},
        [0, 2, 1, 1, 0],
    ),
    "fill-mask": Sample({}, {"text": ["The [MASK] is [MASK].", *TEXTS[1:4], "[MASK] food"]}, None),
    "embedding": Sample({"normalize": True}, {"text": TEXTS}, None),
}
# For exports: each task once, and each family once.
_FAMILIES = "electra camembert distilbert roberta bert mpnet xlm-roberta modernbert"
FAMILY_OF = dict(zip(SAMPLES, itertools.cycle(_FAMILIES.split())))
TO_LEARN = SAMPLES | {"embedding": SAMPLES["embedding"]._replace(x=PAIRS)}


def quick_only(values, *quick, thorough=()):
    """For `parametrize`: the values that are not named run with --slow."""

    def marks(value):
        return (
            []
            if value in quick
            else [pytest.mark.thorough if value in thorough else pytest.mark.slow]
        )

    return [pytest.param(value, marks=marks(value)) for value in values]


def model_for(task, folder, **overrides):
    return zoo.load(folder, task, **SAMPLES[task].settings | overrides)


def assert_same(actual, expected, tolerance=1e-5):
    """Of nested lists and dicts: floats nearly equal, and all else equal."""
    actual, expected = (v.tolist() if hasattr(v, "tolist") else v for v in (actual, expected))
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, tolerance)
    elif isinstance(expected, float):
        assert abs(actual - expected) <= tolerance * max(1, abs(expected)), (actual, expected)
    else:
        assert actual == expected


def write_rows(path, rows):
    """A CSV of texts and labels."""
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([("text", "label"), *rows])
    return path
