import hypothesis.strategies as st
import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from scipy import special

import keras_bert_zoo as zoo
from keras_bert_zoo.backend.traced import Traced
from tests import toy
from tests.samples import SAMPLES, assert_same, model_for

pytestmark = pytest.mark.integration

WORDS = st.lists(st.sampled_from(toy.WORDS), max_size=40)
WINDOWS = {"long_text": "windows", "max_seq_length": 10, "doc_stride": 5, "max_windows": 4}


def reader(nano, **how):
    """From lists of words to each row's windows, as strings, and whether it is cut."""
    model = model_for("text-classification", nano.model, **how)
    windows_of = Traced(model.windows)

    def read(**columns):
        texts = {name: list(map(" ".join, rows)) for name, rows in columns.items()}
        found = windows_of(model.features(texts))
        ids = found.batch.input_ids.numpy()
        rows = [
            [
                " ".join(toy.VOCABULARY.tokens[i] for i in window if i)
                for window in row
                if any(window)
            ]
            for row in ids.reshape(len(ids), -1, ids.shape[-1])
        ]
        return list(zip(rows, found.truncated.numpy().tolist(), strict=True))

    return read


def framed(*texts):
    return " ".join(["[CLS]", *(word for text in texts for word in [*text, "[SEP]"])])


def test_head_tail_reads_a_quarter_at_the_start_and_the_rest_at_the_end(nano):
    read = reader(nano, long_text="head_tail", max_seq_length=10)

    @settings(max_examples=30)
    @given(st.lists(WORDS, min_size=1, max_size=3))
    def check(rows):
        kept = [words if len(words) <= 8 else words[:2] + words[-6:] for words in rows]
        assert read(text=rows) == [([framed(k)], k != w) for k, w in zip(kept, rows, strict=True)]

    check()


def test_windows_slide_over_a_text_or_the_longer_of_a_pair_up_to_their_limit(nano):
    read = reader(nano, **WINDOWS)

    def slid(words, size):
        stride = min(5, size)
        starts = range(0, max(len(words) - size, 0) + stride, stride)
        return [words[start : start + size] for start in starts][:4], len(starts) > 4

    @settings(max_examples=30)
    @given(st.lists(WORDS, min_size=1, max_size=3))
    def check(rows):
        each = (slid(words, 8) for words in rows)
        assert read(text=rows) == [(list(map(framed, parts)), is_cut) for parts, is_cut in each]
        long, query = [["far"] * 3 + words for words in rows], [["we", "go"]] * len(rows)
        each = [slid(words, 5) for words in long]
        expected = [([framed(query[0], part) for part in parts], cut) for parts, cut in each]
        assert read(text=query, text_pair=long) == expected
        expected = [([framed(part, query[0]) for part in parts], cut) for parts, cut in each]
        assert read(text=long, text_pair=query) == expected

    check()


@pytest.mark.eager
@pytest.mark.parametrize(
    ("task", "pool"),
    [
        ("text-classification", special.logsumexp),
        ("multi-label-classification", special.logsumexp),
        ("regression", np.mean),
    ],
)
def test_a_texts_logits_and_its_loss_come_from_all_its_windows(nano, task, pool):
    model = model_for(task, nano.model, dropout_rate=0.0, initializer_range=1.0)
    words, y = toy.WORDS * 2, SAMPLES[task].y[:2]
    parts = [" ".join(words[start : start + 8]) for start in (0, 5, 10)]
    each = model.logits(model.preprocess([*parts, "good"])).numpy()
    logits = tf.constant(np.stack([pool(each[:3], axis=0), each[3]]))
    loss = float(tf.reduce_mean(model.link.losses(model.preprocess(["", ""], y)[1], logits)))

    model.configure(**WINDOWS)
    texts = [" ".join(words[:18]), "good"]
    assert_same(model.predict(texts).reshape(2, -1), model.link.activate(logits).numpy())
    assert model.evaluate(texts, y)[0] == pytest.approx(loss, 1e-5)
    model.compile(keras.optimizers.SGD(0.0))
    dataset = tf.data.Dataset.from_tensor_slices((texts, tf.ragged.constant(y)))
    for data in ((texts, y), (dataset,)):
        assert model.fit(*data, verbose=0).history["loss"] == pytest.approx([loss], 1e-5)


@pytest.mark.eager
def test_the_way_of_reading_is_stored_and_its_settings_are_not_ignored(nano, tmp_path):
    model = model_for("text-classification", nano.model, **WINDOWS)
    model.save_pretrained(tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    texts = [toy.text(1)]
    for name in ("folder", "model.keras"):
        assert_same(zoo.load(tmp_path / name).predict(texts), model.predict(texts))
    with pytest.raises(zoo.InputError, match="max_windows goes with long_text=windows"):
        model_for("regression", nano.model, max_windows=3)
    with pytest.raises(zoo.InputError, match="long_text does not apply to token-classification"):
        model_for("token-classification", nano.model, long_text="windows")
