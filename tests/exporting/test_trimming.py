"""`export --trim_vocabulary`."""

import json

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.exporting import trimming
from keras_bert_zoo.formats import tokenizer_json
from tests.samples import assert_same, model_for

pytestmark = pytest.mark.integration

CORPUS = ["Ein schöner Tag, die Straße ist süß. Ärger!", "Привет, мир"]
OTHER = "東京は大きい. Καλημέρα"


@pytest.mark.parametrize("family", ["bert", "xlm-roberta"])
def test_any_text_in_the_corpus_scripts_is_split_as_before_and_others_are_read(micro, family):
    whole = model_for("regression", micro(family)).to_checkpoint()
    smaller = trimming.trimmed(whole, CORPUS)
    assert len(smaller.vocabulary.tokens) == smaller.config.vocab_size < whole.config.vocab_size
    before, after = (tokenizer_json.build(each.vocabulary) for each in (whole, smaller))

    @given(st.text("".join(CORPUS) + "qxz079éñøщя€"))
    def check(text):
        assert after.encode(text).tokens == before.encode(text).tokens

    check()
    unknown = whole.vocabulary.unk_token
    assert after.encode(OTHER).tokens.count(unknown) == before.encode(OTHER).tokens.count(unknown)


def test_the_export_is_smaller_and_gives_the_models_answers(command, micro, tmp_path):
    model = model_for("text-classification", micro("xlm-roberta"))
    model.save_pretrained(tmp_path / "model")
    corpus = tmp_path / "corpus.jsonl"
    corpus.write_text(json.dumps({"title": CORPUS[0], "body": CORPUS[1]}))  # with escapes
    flags = {"model": tmp_path / "model", "export_dir": tmp_path / "export"}
    command("export", **flags, trim_vocabulary=corpus)
    stored = tf.train.list_variables(str(tmp_path / "export/1/variables/variables"))
    kept = trimming.trimmed(model.to_checkpoint(), CORPUS).config.vocab_size
    assert max(shape for _, shape in stored)[0] == kept < model.encoder.config.vocab_size
    texts = [*CORPUS, "Größere Bäume, und Tiere"]
    for runtime in ("litert", "tensorflow"):
        served = zoo.Predictor(tmp_path / "export", runtime=runtime)
        assert_same(served(texts), zoo.Predictor(model)(texts))
        assert served([OTHER])[0]["label"] in model.labels


@pytest.mark.parametrize(
    ("task", "family", "message"),
    [("regression", "roberta", "byte BPE"), ("fill-mask", "bert", "scores every token")],
)
def test_what_would_change_is_refused(micro, tmp_path, task, family, message):
    with pytest.raises(zoo.InputError, match=message):
        zoo.export(model_for(task, micro(family)), tmp_path, trim_vocabulary=CORPUS)
