"""A token classifier on raw text: emoji, punctuation within names, and a threshold."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.inference import entity_decoding
from keras_bert_zoo.inference.predictions import unpadded
from keras_bert_zoo.prediction import redaction
from tests.samples import TEXTS, assert_same, model_for

pytestmark = pytest.mark.integration

EMOJI = ["😍", "❤️", "🙏🏽", "👩‍👩‍👧", "🇳🇴", "★", "✓", "™", "🫩", "\ue056"]
LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


@pytest.fixture(scope="module", params=["bert", "roberta", "xlm-roberta"])
def tagger(request, micro):
    return model_for("token-classification", micro(request.param))


def pieces_of(model, texts):
    windows = model.windows(model.features({"text": texts}))
    columns = (windows.batch.input_ids, windows.starts, windows.ends)
    rows = zip(texts, windows.batch.lengths, *(c.numpy() for c in columns), strict=True)
    return [
        [(id, text[start:end]) for id, start, end in zip(ids[:n], starts, ends, strict=False)]
        for text, n, ids, starts, ends in rows
    ]


@pytest.mark.eager
@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(*[st.lists(st.sampled_from(EMOJI), max_size=2).map("".join)] * 4),
        min_size=1,
        max_size=3,
    )
)
def test_a_text_has_the_pieces_that_it_has_without_its_emoji(tagger, rows):
    texts = ["{}Nora{} Lind{}, in Ås{}".format(*emoji) for emoji in rows]
    assert pieces_of(tagger, texts) == pieces_of(tagger, ["Nora Lind, in Ås"] * len(rows))


@pytest.mark.eager
def test_a_word_ends_at_an_emoji_or_a_symbol_between_two_words(tagger):
    texts = ["Nora😍Oslo", "Nora€Oslo", "😍", ""]
    words = tagger.windows(tagger.features({"text": texts})).task_data.words
    assert words.splits.numpy().tolist() == [0, 2, 5, 5, 5]
    assert np.stack([words.starts, words.ends], 1).tolist() == [
        [0, 4],
        [5, 9],
        [0, 4],
        [4, 5],
        [5, 9],
    ]


@pytest.mark.eager
def test_other_tasks_word_lists_added_tokens_and_parts_of_speech_keep_their_emoji(micro):
    unknown = [[101, 100, 102]]
    classifier, tagger = (
        model_for(t, micro()) for t in ("text-classification", "token-classification")
    )
    assert classifier.preprocess(["Nora😍"])["input_ids"].numpy().tolist() == unknown
    assert tagger.preprocess({"tokens": [["Nora😍"]]})["input_ids"].numpy().tolist() == unknown
    grown = model_for("token-classification", micro(), add_tokens=["😍"])
    assert [piece for _, piece in pieces_of(grown, ["Nora😍🙏"])[0][1:-1]] == ["Nora", "😍"]
    parts_of_speech = zoo.TokenClassifier.from_pretrained(micro(), labels=["NOUN", "SYM"])
    assert [e["text"] for e in parts_of_speech.predict(["Nora😍"], verbose=0)[0]] == ["Nora", "😍"]


@pytest.mark.parametrize(
    ("text", "tags", "expected"),
    [
        ("Ana Lima-Berg left", "B-PER I-PER O I-PER O", ["Ana Lima-Berg"]),
        ("J. R. O'Hara.", "B-PER B-PER I-PER O I-PER O I-PER O", ["J. R. O'Hara"]),
        ("the U.S. won", "O B-LOC O I-LOC O O", ["U.S."]),
        ("Oslo-Bergen", "B-LOC O B-LOC", ["Oslo", "Bergen"]),
        ("Oslo - Bergen", "B-LOC O I-LOC", ["Oslo", "Bergen"]),
        ("Oslo. Bergen", "B-LOC O I-LOC", ["Oslo", "Bergen"]),
        ("Ana's Oslo-based", "B-PER O O B-LOC O O", ["Ana", "Oslo"]),
    ],
)
def test_punctuation_within_a_name_does_not_break_it(text, tags, expected):
    """The text comes twice, so that nothing may reach from one row into the next."""
    starts, ends = zip(*(match.span() for match in re.finditer(r"\w+|\S", text)), strict=True)
    splits = tf.constant([0, len(starts), 2 * len(starts)])
    words = entity_decoding.Words(tf.constant(starts * 2), tf.constant(ends * 2), None, splits)
    indices = tf.constant(list(map(LABELS.index, tags.split())) * 2)
    scores = tf.where(indices > 0, 0.75, 1.0)
    outputs = entity_decoding.group(tf.constant([text] * 2), words, indices, scores, LABELS)
    for row in unpadded({name: value.numpy() for name, value in outputs.items()}):
        assert [(e["text"], e["score"]) for e in row["entities"]] == [(e, 0.75) for e in expected]


@pytest.mark.eager
@pytest.mark.parametrize(("threshold", "expected"), [(0.29, ["we go"]), (0.31, [])])
def test_a_word_is_in_an_entity_once_all_its_tags_together_reach_the_threshold(
    nano, threshold, expected
):
    model = model_for("token-classification", nano.model)
    model.head.logits.kernel.assign(np.zeros(model.head.logits.kernel.shape))
    model.head.logits.bias.assign(np.log([0.7, 0.1, 0.2]))
    (row,) = model.inference.predict_batch({"text": ["we go"], "entity_threshold": [threshold]})
    assert [entity["text"] for entity in row["entities"]] == expected


def test_an_export_has_its_models_tags_entities_and_score(command, exports, tmp_path):
    model, version = exports("token-classification")
    sentences = [["Jean-Luc", "O'Hara", "left", "the", "U.S.", "😍"], *map(str.split, TEXTS), []]
    for x, options in (({"tokens": sentences}, {}), (["Ana😍 in ❤️Oslo", *TEXTS], {"redact": True})):
        assert_same(zoo.Predictor(version, **options)(x), zoo.Predictor(model, **options)(x))

    tags = model.predict({"tokens": sentences}, verbose=0)
    lines = ("".join(map("{} {}\n".format, *pair)) for pair in zip(sentences, tags, strict=True))
    (tmp_path / "words.conll").write_text("\n".join(lines))
    model.save_pretrained(tmp_path / "model")
    both = (f"--model={source}" for source in (tmp_path / "model", version))
    compared = json.loads(command("compare", *both, eval_file=tmp_path / "words.conll").out)
    assert (compared["scores"], compared["changed"]) == ([1, 1], 0)


def test_an_export_without_the_newer_signatures_is_asked_with_texts_and_no_emoji(exports):
    export = zoo.Predictor(exports("token-classification")[1]).runtime
    export.signatures = {"serving_default": ("text",)}
    by_words = export.request_for({"tokens": [["In", "Oslo😍"]]})
    to_redact = export.request_for(redaction.inputs(["❤️Nora😍Lind"]))
    assert by_words == ("serving_default", {"text": ["In Oslo😍"]})
    assert to_redact == ("serving_default", {"text": ["  Nora Lind"]})
