"""`export --format=litert`, read as an app would: by LiteRT's `Interpreter` and `tokenizers`."""

import json

import numpy as np
import pytest
import tokenizers
from ai_edge_litert.interpreter import Interpreter

import keras_bert_zoo as zoo
from tests.samples import TEXTS, model_for

pytestmark = pytest.mark.thorough


def answers(version, texts):
    rows = tokenizers.Tokenizer.from_file(str(version / "tokenizer.json")).encode_batch(texts)
    return Interpreter(str(version / "model.tflite")).get_signature_runner()(
        input_ids=np.array([row.ids for row in rows], np.int32),
        segment_ids=np.array([row.type_ids for row in rows], np.int32),
        lengths=np.array([sum(row.attention_mask) for row in rows], np.int32),
    )


@pytest.mark.parametrize(("family", "precision"), [("bert", "int8"), ("roberta", "float32")])
def test_a_classifiers_file_gives_its_probabilities(command, micro, tmp_path, family, precision):
    model = model_for("text-classification", micro(family), max_seq_length=16)
    model.save_pretrained(tmp_path / "model")
    flags = {"model": tmp_path / "model", "export_dir": tmp_path / "app", "precision": precision}
    printed = command("export", format="litert", **flags)
    assert printed.out == f"Exported to {tmp_path}/app/1/model.tflite\n"
    outputs = answers(version := tmp_path / "app/1", TEXTS)
    tolerance = 0.02 if precision == "int8" else 1e-5
    np.testing.assert_allclose(outputs["probabilities"], model.predict(TEXTS), atol=tolerance)
    assert outputs["label"].tolist() == outputs["probabilities"].argmax(1).tolist()
    assert json.loads((version / "labels.json").read_text()) == ["bad", "good", "so-so"]
    assert (version / "vocab.txt").exists() == (family == "bert")
    assert "in another format" in command("export", status=1, **flags).err


def test_a_taggers_file_gives_its_logits(nano, tmp_path):
    model = model_for("token-classification", nano.model)
    logits = answers(zoo.export(model, tmp_path, format="litert"), TEXTS[3:])["logits"]
    np.testing.assert_allclose(logits, model.logits(model.preprocess(TEXTS[3:])), atol=1e-5)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("embedding", {"precision": "bfloat16"}, "LiteRT has no bfloat16"),
        ("embedding", {"max_rows": 8}, "max_rows is for a server"),
        ("text-classification", {"long_text": "windows"}, "Give --long_text=cut"),
        ("text-classification", {"long_text": "head_tail"}, "Give --long_text=cut"),
        ("multiple-choice", {}, "one window for each row"),
    ],
)
def test_what_the_file_cannot_obey_is_refused(nano, tmp_path, task, options, message):
    with pytest.raises(zoo.InputError, match=message):
        zoo.export(model_for(task, nano.model), tmp_path, format="litert", **options)
