"""Folders that sentence-transformers saves, and ours in it."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import keras_bert_zoo as zoo
from keras_bert_zoo.formats.catalog import MODELS
from tests import real_data, reference
from tests.formats.test_formats import edit_config
from tests.fresh_session import ask_export
from tests.samples import TEXTS, model_for

pytestmark = pytest.mark.eager
LONG = [*TEXTS, "", "It begins in Oslo, " + "goes on and on, " * 40 + "and ENDS in Lima."]
PAIRS = [[text, other] for text, other in zip(LONG, LONG[::-1], strict=True)]
PROMPTS = {"prompts": {"query": "Find this: ", "document": "A text: "}}
LEFT = {"model_max_length": 20, "truncation_side": "left"}
DENSE = [
    {"out_features": 24, "activation": "Tanh"},
    {"out_features": 24, "activation": "GELU", "use_residual": True, "bias": False},
    {"out_features": 12, "activation": "Identity", "use_residual": True},
]
FOLDERS = {
    "a length and a side": ("bert", {"pooling": {}, "transformer": {"processor_kwargs": LEFT}}),
    "lower case": ("xlm-roberta", {"pooling": {}, "transformer": {"do_lower_case": True}}),
    "dense layers and a cut": (
        "bert",
        {"pooling": {"pooling_mode": "cls"}, "dense": DENSE, "normalize": True, "truncate_dim": 8},
    ),
    "a prompt that is not pooled": (
        "bert",
        {"pooling": {"include_prompt": False}, "default_prompt_name": "query", **PROMPTS},
    ),
}


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.integration
@pytest.mark.parametrize("name", FOLDERS)
def test_an_embedder_gives_the_same_vectors_on_its_way_in_and_out(micro, tmp_path, name):
    family, how = FOLDERS[name]
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    expected = reference.run("sentences", model=micro(family), texts=LONG, folder=theirs, **how)
    if how.get("transformer", {}).get("do_lower_case"):  # as versions before 5.4 wrote it
        edit_config(theirs, "sentence_bert_config.json", do_lower_case=True)
        expected = reference.run("sentences", model=theirs, texts=LONG)
        assert_close(expected[1:2], reference.run("sentences", model=theirs, texts=["bad."]))
    model = zoo.load(theirs)
    assert_close(model.predict(LONG), expected)
    model.save_pretrained(ours)
    model.save(tmp_path / "model.keras")
    assert_close(reference.run("sentences", model=ours, texts=LONG), expected)
    for again in map(zoo.load, (ours, tmp_path / "model.keras")):
        assert again.settings == model.settings
        assert_close(again.predict(LONG), expected)

    for path in filter(lambda path: path.is_file(), theirs.rglob("*")):
        tf.io.gfile.makedirs(
            f"ram://{tmp_path.name}/{path.parent.relative_to(theirs)}".rstrip("/.")
        )
        tf.io.gfile.copy(path, f"ram://{tmp_path.name}/{path.relative_to(theirs)}")
    assert_close(zoo.load(f"ram://{tmp_path.name}").predict(LONG), expected)


def test_a_prompt_and_a_width_are_flags(micro, command, tmp_path, caplog):
    model_for("embedding", micro(), **PROMPTS).save_pretrained(tmp_path / "model")
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    flags = {"model": tmp_path / "model", "input_file": tmp_path / "texts.txt"}
    printed = command("predict", **flags, prompt="Find this: ", dimensions=8).out
    how = {"prompt_name": "query", "truncate_dim": 8, "normalize_embeddings": True}
    expected = reference.run("sentences", model=tmp_path / "model", texts=TEXTS, **how)
    assert_close([json.loads(line)["embedding"] for line in printed.splitlines()], expected)
    assert "vectors have 32" in command("predict", **flags, dimensions=33, status=1).err
    assert "a text, not a name" in command("predict", **flags, prompt="query").err


def test_offsets_count_from_the_end_of_the_prompt(micro):
    windows = model_for("embedding", micro(), prompt="query: ").windows(
        {"text": tf.constant(["a b"])}
    )
    assert windows.ends.numpy().tolist() == [[0, 0, 0, 1, 3, 0]]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("task", "activation"),
    [("regression", "Sigmoid"), ("regression", "Identity"), ("text-classification", "Sigmoid")],
)
def test_a_cross_encoder_keeps_its_activation(micro, tmp_path, task, activation):
    start, theirs, ours = (tmp_path / name for name in ("start", "theirs", "ours"))
    model_for(task, micro()).save_pretrained(start)
    edit_config(start, keras_bert_zoo={})
    how = {"texts": PAIRS, "folder": theirs, "activation": activation}
    expected = reference.run("sentences", model=start, **how)
    model, pairs = zoo.load(theirs), {"text": LONG, "text_pair": LONG[::-1]}
    assert_close(model.predict(pairs), expected)
    if task == "regression":
        least = stats.bernoulli.entropy(expected).mean() if activation == "Sigmoid" else 0
        assert model.evaluate(pairs, expected)[0] == pytest.approx(least, abs=1e-6)
        model.save_pretrained(ours)
        assert_close(reference.run("sentences", model=ours, texts=PAIRS), expected)
        older = {"sbert_ce_default_activation_function": f"torch.nn.{activation}"}
        edit_config(start, sentence_transformers=None, **older)
        assert_close(zoo.load(start, max_seq_length=512).predict(pairs), expected)


def with_module(folder, kind, place=3):
    modules = json.loads((folder / "modules.json").read_text())
    modules.insert(place, {"path": "9_Other", "type": f"sentence_transformers.models.{kind}"})
    (folder / "modules.json").write_text(json.dumps(modules))


REFUSED = {
    "the LSTM module": lambda f: with_module(f, "LSTM"),
    "in this order": lambda f: with_module(f, "Dense"),
    "9_Other/config.json is missing": lambda f: with_module(f, "Dense", 2),
    "1_Pooling/config.json is missing": lambda f: shutil.rmtree(f / "1_Pooling"),
    "not 'max'": lambda f: edit_config(f, "1_Pooling/config.json", pooling_mode="max"),
    "query_length is 32": lambda f: edit_config(f, "sentence_bert_config.json", query_length=32),
    "model_type is 'SparseEncoder'": lambda f: edit_config(
        f, "config_sentence_transformers.json", model_type="SparseEncoder"
    ),
    'default_prompt_name "query"': lambda f: edit_config(
        f, "config_sentence_transformers.json", default_prompt_name="query"
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_we_cannot_obey_is_refused_by_name(nano, tmp_path, message):
    model_for("embedding", nano.model).save_pretrained(tmp_path)
    REFUSED[message](tmp_path)
    with pytest.raises(zoo.InputError, match=message):
        zoo.load(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["all-mpnet-base-v2", "paraphrase-multilingual-MiniLM-L12-v2", "e5-small-v2"]
)
def test_the_export_of_a_released_embedder_gives_its_vectors(tmp_path, name):
    tf.config.run_functions_eagerly(False)
    paragraphs = [row["context"] for row in real_data.squad("dev-v1.1", 12)]
    texts = [*LONG, "Wo ist meine Karte?", *paragraphs[:4], " ".join(paragraphs)]
    expected = reference.ask("sentences", model=MODELS[name].repository, texts=texts)
    version = zoo.export(zoo.load(name), tmp_path)
    (reply,) = ask_export(version, [("serving_default", {"text": texts})])
    gap = np.abs(np.subtract(reply["embedding"], expected)).max()
    print(f"{name}: {gap:.1e}")
    assert reply["truncated"][-1] and gap < 1e-4
