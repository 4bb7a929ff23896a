"""The figures of docs/results.md on redaction, and on a token classifier's raw text."""

import itertools
import json
import random
import re

import numpy as np
import pytest

import keras_bert_zoo as zoo
from keras_bert_zoo.metrics.entities import Scheme
from tests import real_data

pytestmark = pytest.mark.slow
MODEL = "dslim/bert-base-NER"


@pytest.fixture(scope="module")
def model():
    return zoo.load(MODEL)


def wnut(split):
    blocks = real_data.path(f"wnut17/{split}.conll").read_text().strip().split("\n\n")
    return [[line.split("\t") for line in block.split("\n")] for block in blocks]


def bounds_of(words):
    starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
    return [(start, start + len(word)) for start, word in zip(starts, words, strict=False)]


def are_covered(predictor, sentences):
    """For each word, whether an entity overlaps it."""
    rows = predictor([" ".join(words) for words in sentences])
    return np.array(
        [
            any(e["start"] < end and start < e["end"] for e in row["entities"])
            for words, row in zip(sentences, rows, strict=True)
            for start, end in bounds_of(words)
        ]
    )


def rates(predictor, tagged):
    tags = np.array([tag for sentence in tagged for _, tag in sentence])
    covered = are_covered(predictor, [[word for word, _ in sentence] for sentence in tagged])
    result = {
        "recall": covered[tags != "O"].mean(),
        "of people": covered[np.char.endswith(tags, "person")].mean(),
        "precision": (tags[covered] != "O").mean(),
    }
    print({name: round(float(value), 3) for name, value in result.items()})
    return result


def test_redaction_finds_more_of_wnuts_words_than_the_likeliest_tags_do(model):
    plain, redacting = (rates(zoo.Predictor(model, redact=r), wnut("test")) for r in (False, True))
    assert redacting["recall"] > plain["recall"] + 0.05 and redacting["precision"] > 0.5


def test_an_emoji_beside_a_name_changes_nothing(model):
    with_people = [s for s in wnut("test") if any(tag.endswith("person") for _, tag in s)]
    marked = [[(word + "😍" * tag.endswith("person"), tag) for word, tag in s] for s in with_people]
    predictor = zoo.Predictor(model, redact=True)
    assert rates(predictor, marked) == rates(predictor, with_people)


def test_raw_text_gives_most_entities_of_words_that_hold_punctuation(model):
    text = real_data.path("corpus/wikitext-2-test.txt").read_text()
    text = re.sub(" @(.)@ ", r"\1", text)
    every = (
        [*s.split(), "."]
        for line in text.splitlines()
        if "=" not in line
        for s in line.split(" . ")
    )
    is_punctuated = re.compile(r"(?=.*[A-Z]).*(\w\W|\W\w)").match
    chosen = [words for words in every if len(words) < 45 and any(map(is_punctuated, words))]
    sentences = random.Random(0).sample(chosen, 600)
    from_words, from_text = set(), set()
    tags, raw = model.predict({"tokens": sentences}), model.predict(list(map(" ".join, sentences)))
    for number, bounds in enumerate(map(bounds_of, sentences)):
        for start, end, kind in Scheme(model.labels).entities(tags[number]):
            from_words.add((number, bounds[start][0], bounds[end - 1][1], kind))
        from_text |= {(number, e["start"], e["end"], e["type"]) for e in raw[number]}
    agreement = 2 * len(from_words & from_text) / (len(from_words) + len(from_text))
    print(f"F1 of raw text against words: {agreement:.3f}")
    assert agreement > 0.87


def test_the_model_and_its_export_have_one_score_on_words(command, model, tmp_path):
    zoo.export(model, tmp_path / "ner")
    types = {"person": "PER", "location": "LOC", "corporation": "ORG", "group": "ORG"}
    words = real_data.path("wnut17/test.conll").read_text()
    words = re.sub(r"(?m)\t([BI]-)(.*)$", lambda m: f"\t{m[1]}{types.get(m[2], 'MISC')}", words)
    (tmp_path / "test.conll").write_text(words)
    printed = command(
        "compare", f"--model={MODEL}", model=tmp_path / "ner", eval_file=tmp_path / "test.conll"
    )
    print(result := json.loads(printed.out))
    assert result["changed"] == 0 and result["difference"] == 0
