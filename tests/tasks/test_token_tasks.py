"""Answers and entities: windows, offsets and targets."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.inference import entity_decoding
from keras_bert_zoo.inference.predictions import unpadded
from keras_bert_zoo.metrics import entities
from keras_bert_zoo.specs.settings import FEATURE_LAYERS
from tests import real_data
from tests.samples import SAMPLES, TEXTS, assert_same, model_for

pytestmark = pytest.mark.integration

FAMILIES = pytest.mark.parametrize("family", ["bert", "roberta"])
LONG = " ".join(TEXTS * 4)


def decoded_from_targets(model, x, y, logits_of):
    """What the model would answer if its logits were exactly its targets."""
    rows = model.checked_examples(x, y)
    features = model.features(rows.x)
    windows = model.windows(features)
    targets = model.targets(features, windows, model.encode_labels(rows, strict=True))
    outputs = model.decode(features, windows, logits_of(targets, windows.batch.input_ids.shape[1]))
    return model.format_predictions(unpadded(outputs))


@FAMILIES
@pytest.mark.eager
def test_squads_answers_survive_the_way_to_targets_and_back(micro, family):
    rows = real_data.squad("dev-v1.1", 300)
    model = model_for("question-answering", micro(family), max_seq_length=96, doc_stride=24)

    def logits_of(targets, width):
        return tf.one_hot(targets, width, 10.0, 0.0, axis=1)

    found = decoded_from_targets(model, rows, [row["answers"] for row in rows], logits_of)
    same = [a["answer"] == row["answers"][0]["text"] for a, row in zip(found, rows, strict=True)]
    assert np.mean(same) > 0.97  # a few answers end inside a piece, or are past the longest span


@FAMILIES
@pytest.mark.eager
def test_the_span_search_finds_what_trying_every_span_finds(micro, family):
    options = {"max_seq_length": 24, "doc_stride": 7, "max_answer_length": 4, "n_best_size": 5}
    model = model_for("question-answering", micro(family), **options)
    x = {"question": ["Where?", "Who said so, and why?", ""], "context": [LONG, TEXTS[2], ""]}
    windows = model.windows(model.features(x))
    logits = model.logits(windows.batch).numpy()
    starts, ends, example = map(np.array, (windows.starts, windows.ends, windows.slides.example))
    inside = (windows.piece.numpy() >= 0) & (ends > starts)
    may_start = windows.slides.owns(windows.piece).numpy() & inside
    for index, row in enumerate(model.inference.predict_batch(x)):
        tried = [
            (logits[w, i, 0] + logits[w, j, 1], x["context"][index][starts[w, i] : ends[w, j]])
            for w, i in zip(*np.nonzero(may_start & (example == index)[:, None]), strict=True)
            for j in range(i, min(i + 4, 24))
            if inside[w, j]
        ]
        best = [text for _, text in sorted(tried, reverse=True)[:5]]
        assert row["n_best_text"] == (best or [""] * 5)
        assert (
            row["answer"] == x["context"][index][row["start"] : row["end"]] == row["n_best_text"][0]
        )


@pytest.mark.eager
def test_an_answer_that_is_not_at_its_offset_is_reported_and_not_trained_on(micro, caplog):
    model = model_for("question-answering", micro())
    x = {"question": ["Where?"] * 3, "context": ["It is in Oslo."] * 3}
    y = [{"text": ["Oslo"], "answer_start": [start]} for start in (9, 3)] + [{}]
    assert model.preprocess(x, y)[1].numpy().tolist() == [[7, 7], [-1, -1], [0, 0]]
    assert "1 answers are not at their stated offsets" in caplog.text


TAGS = ["O", "B-A", "I-A", "E-A", "S-A", "B-B", "I-B", "C"]


@settings(max_examples=60)
@given(st.lists(st.lists(st.sampled_from(TAGS), max_size=6), min_size=1, max_size=3))
def test_the_graph_groups_tags_as_the_scorer_does(rows):
    starts = tf.constant([2 * i for row in rows for i in range(len(row))], tf.int32)
    found = entity_decoding.Words(
        starts, starts + 1, starts, tf.constant(np.cumsum([0, *map(len, rows)]), tf.int32)
    )
    tags = tf.constant([TAGS.index(tag) for row in rows for tag in row], tf.int32)
    outputs = entity_decoding.group(
        tf.constant(["é " * 6] * len(rows)), found, tags, tf.ones(tags.shape), TAGS
    )
    for row, result in zip(rows, unpadded(outputs), strict=True):
        spans = [(e["start"] // 2, (e["end"] + 1) // 2, e["type"]) for e in result["entities"]]
        assert spans == entities.Scheme(TAGS).entities(row)


@FAMILIES
@pytest.mark.parametrize(
    "labels", [["O", "B-LOC", "I-LOC"], ["O", "B-LOC", "I-LOC", "E-LOC", "S-LOC"]]
)
@pytest.mark.eager
def test_every_entity_of_a_long_text_survives_the_way_to_targets_and_back(micro, family, labels):
    model = model_for(
        "token-classification", micro(family), max_seq_length=12, doc_stride=5, labels=labels
    )
    y = SAMPLES["token-classification"].y
    starts = np.cumsum([0, *(len(text) + 1 for text in TEXTS * 4)]).tolist()
    gold = [
        e | {k: e[k] + s for k in ("start", "end")}
        for s, row in zip(starts, y * 4, strict=False)
        for e in row
    ]
    found, nothing = decoded_from_targets(
        model, [LONG, ""], [gold, []], lambda t, _: tf.one_hot(t, len(labels))
    )
    assert [{key: entity[key] for key in gold[0]} for entity in found] == gold
    assert [entity["text"] for entity in found] == ["São Paulo", "東京", "Oslo"] * 4
    assert nothing == []


@FAMILIES
@pytest.mark.eager
def test_each_given_word_gets_a_tag_whatever_its_pieces(micro, family):
    model = model_for("token-classification", micro(family), max_seq_length=8, doc_stride=3)
    x = {
        "tokens": [["@a_b", "\u200b", "", "São", "Paulo", "x.y.z.x.y.z.x.y", "Oslo"], [], ["Oslo"]]
    }
    y = [["B-LOC", "O", "O", "B-LOC", "I-LOC", "O", "B-LOC"], [], ["B-LOC"]]
    assert decoded_from_targets(model, x, y, lambda targets, _: tf.one_hot(targets, 3)) == y


@pytest.mark.eager
def test_document_context_fills_the_window_and_is_not_tagged(micro):
    model = model_for("token-classification", micro(), max_seq_length=8, document_context=True)
    x = {"tokens": [["in", "oslo"]] * 2, "before": ["a b c", ""], "after": ["x y z", "v w x y z"]}
    batch, targets = model.preprocess(x, [["O", "B-LOC"]] * 2)
    seen = [
        " ".join(model.tokenizer.vocabulary.tokens[i] for i in row[1:-1])
        for row in batch["input_ids"]
    ]
    assert seen == ["b c in oslo x y", "in oslo v w x y"]
    assert targets.numpy().tolist() == [[-1, -1, -1, 0, 1, -1, -1, -1], [-1, 0, 1] + [-1] * 5]


@pytest.mark.parametrize(
    ("task", "layers", "bilstms"),
    [
        # The widest features go through a BiLSTM, whose gradient takes long to trace.
        ("token-classification", "concat_last_four", 1),
        *(
            pytest.param("token-classification", n, 0, marks=pytest.mark.slow)
            for n in FEATURE_LAYERS
            if n != "concat_last_four"
        ),
        pytest.param("question-answering", "last", 1, marks=pytest.mark.slow),
    ],
)
def test_a_head_learns_on_a_frozen_encoder_and_is_saved(micro, tmp_path, task, layers, bilstms):
    _, x, y = SAMPLES[task]
    model = model_for(task, micro(), feature_layers=layers, bilstm_layers=bilstms, bilstm_size=32)
    model.encoder.trainable = False
    frozen = model.encoder.get_weights()
    model.compile(learning_rate=3e-2, solve_head=False)  # so that the steps do the learning
    loss = model.fit(x, y, epochs=20, verbose=0).history["loss"]
    assert loss[-1] < loss[0] / 2
    assert all(map(np.array_equal, frozen, model.encoder.get_weights()))
    model.save_pretrained(tmp_path)
    assert_same(zoo.load(tmp_path).predict(x, batch_size=1), model.predict(x))
