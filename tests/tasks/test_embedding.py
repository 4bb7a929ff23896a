"""An embedder's losses and scores."""

import random

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.formats import weight_names
from tests import reference, toy
from tests.samples import PAIRS, TEXTS, assert_same

pytestmark = [pytest.mark.eager, pytest.mark.integration]
TRIPLES = PAIRS | {"negative": ["No", "Never again", "A grey day", "Oslo", "Tea, please"]}
SCORES = [0.1, 4.0, 2.5, 2.5, 1.0]
PROMPTS = {"query_prompt": "Find: ", "passage_prompt": "A text on it: "}
CASES = {
    "pairs": (PAIRS, None, {}),
    "triples, prefixes and prompts": (TRIPLES, None, {"matryoshka_dims": (4, 8), **PROMPTS}),
    "prompts that are not pooled": (TRIPLES, None, {"pools_prompt": False, **PROMPTS}),
    "scores": (PAIRS, SCORES, {"pooling": "cls"}),
    "scores and prefixes": (PAIRS, SCORES, {"matryoshka_dims": (8,), "normalize": True}),
}


def loss_of(model, x, y=None):
    sums = model.objective().measure(model.element(arrays.ExampleColumns(x, y)), None, None).sums
    return sums["loss"] / sums["items"]


def ranking_loss(model, query, passages):
    """Written out, with the right passage first."""
    vectors = model.predict([query, *passages])
    logits = 20 * vectors[1:] @ vectors[0]
    return np.log(np.exp(logits).sum()) - logits[0]


@pytest.mark.parametrize("case", CASES)
def test_the_loss_and_its_gradients_are_those_of_sentence_transformers(micro, tmp_path, case):
    x, y, settings = CASES[case]
    model = zoo.TextEmbedder.from_pretrained(micro(), **settings)
    model.save_pretrained(tmp_path)
    dims = model.settings.matryoshka_dims
    theirs = reference.ask("search", model=tmp_path, x=[*x.values()], y=y, dims=dims)
    with tf.GradientTape() as tape:
        loss = loss_of(model, x, y)
    assert_same(float(loss), theirs["loss"], 1e-4)
    assert_same(model.evaluate(x, y)[0], theirs["loss"], 1e-4)

    name_map, ours = weight_names.name_map(model.encoder.config, "embedding", ""), {}
    for name, gradient in tape.gradient(loss, model.named_weights).items():
        ours |= weight_names.scatter(name_map[name], tf.convert_to_tensor(gradient).numpy())
    assert len(theirs["gradients"]) > 30
    for name, expected in theirs["gradients"].items():
        if not name.endswith("key.bias"):  # which softmax ignores
            gap = np.abs(ours[name] - expected).max()
            assert gap < 1e-4 * max(np.abs(expected).max(), 0.01), name


def test_a_querys_own_passages_and_blank_negatives_are_no_negatives(micro):
    model = zoo.TextEmbedder.from_pretrained(micro(), normalize=True)
    a, b, c, d, e = TEXTS
    x = {"text": [a, b, a], "text_pair": [c, c, d], "negative": ["", e, " "]}
    each = [(a, [c, e]), (b, [c, d, e]), (a, [d, e])]
    expected = float(np.mean([ranking_loss(model, *row) for row in each]))
    assert_same([float(loss_of(model, x)), model.evaluate(x)[0]], [expected] * 2, 1e-4)


def test_the_scores_for_search_are_those_of_sentence_transformers(micro, tmp_path):
    rng = random.Random(0)
    passages = [" ".join(rng.choices(toy.WORDS, k=6)) for _ in range(40)] * 2
    queries = [" ".join(rng.sample(passage.split(), 2)) for passage in passages]
    model = zoo.TextEmbedder.from_pretrained(micro(), **PROMPTS)
    model.save_pretrained(tmp_path)
    theirs = reference.ask("search", model=tmp_path, queries=queries, passages=passages)
    ours = model.evaluate({"text": queries, "text_pair": passages}, return_dict=True)
    assert ours["passages"] == 40 and ours["queries"] < 80 and theirs["recall_at_10"] < 1
    assert_same({name: ours[name] for name in theirs}, theirs)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (TEXTS, None, "text_pair"),
        (TRIPLES, SCORES, "from negatives or from scores"),
        (PAIRS, list("abcde"), "one number per example"),
        (PAIRS | {"text_pair": [None] * 5}, None, r"text_pair\[0\] is None"),
    ],
)
def test_what_cannot_be_learnt_from_is_refused(nano, x, y, message):
    with pytest.raises(zoo.InputError, match=message):
        zoo.TextEmbedder.from_pretrained(nano.model).fit(x, y)


def test_a_compiled_loss_and_too_long_a_prefix_are_refused(nano):
    model = zoo.TextEmbedder.from_pretrained(nano.model)
    with pytest.raises(zoo.InputError, match="vectors have 16"):
        model.configure(matryoshka_dims=[64])
    model.compile(loss="mse")
    with pytest.raises(zoo.InputError, match="compile takes neither"):
        model.fit(PAIRS)


def test_accumulation_says_that_it_adds_no_negatives(nano, caplog):
    model = zoo.TextEmbedder.from_pretrained(nano.model, dropout_rate=0.0)
    parts = arrays.ExampleColumns({name: texts[:4] for name, texts in PAIRS.items()}).chunks(2)
    apart = np.mean([loss_of(model, part.x) for part in parts])
    model.compile(gradient_accumulation_steps=2)
    x = {name: texts[:4] for name, texts in PAIRS.items()}
    logs = model.fit(x, batch_size=2, epochs=1, shuffle=False, verbose=0).history
    assert "adds no negatives" in caplog.text and logs["loss"] == pytest.approx([apart], 1e-4)
