import json
import logging
import os
import re
import shutil
import subprocess
import sys
import types

import huggingface_hub.utils
import keras
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.formats import sources
from tests.samples import SAMPLES, TEXTS, assert_same, model_for, write_rows


@pytest.fixture
def folder(micro, tmp_path):
    return shutil.copytree(micro(), tmp_path / "model")


def arrays_of(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def edit_weights(folder, change):
    safetensors.numpy.save_file(change(arrays_of(folder)), folder / "model.safetensors")


def edit_config(folder, name="config.json", **changes):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))


def same_weights(first, second):
    pairs = zip(first.get_weights(), second.get_weights(), strict=True)
    return all(np.array_equal(a, b) for a, b in pairs)


def test_shards_and_old_names_load(micro, folder):
    arrays = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
        for name, array in arrays_of(folder).items()
    }
    shards = {name: f"model-{index % 2}-of-2.safetensors" for index, name in enumerate(arrays)}
    for shard in set(shards.values()):
        safetensors.numpy.save_file(
            {n: a for n, a in arrays.items() if shards[n] == shard}, folder / shard
        )
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert same_weights(zoo.load(folder), zoo.load(micro()))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_weights_load(micro, folder, dtype):
    edit_weights(folder, lambda arrays: {name: a.astype(dtype) for name, a in arrays.items()})
    for half, full in zip(*(zoo.load(f).get_weights() for f in (folder, micro())), strict=True):
        assert np.array_equal(half, full.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("task", [task for task in SAMPLES if task != "embedding"])
def test_the_head_is_recognized_from_transformers_own_keys(micro, tmp_path, task):
    model = model_for(task, micro("roberta"))
    model.save_pretrained(tmp_path)
    edit_config(tmp_path, keras_bert_zoo={})
    loaded = zoo.load(tmp_path)
    assert type(loaded) is type(model) and same_weights(loaded, model)
    assert getattr(loaded, "labels", None) == getattr(model, "labels", None)


def test_a_head_is_kept_for_the_same_labels_in_any_order_and_otherwise_reported(
    micro, tmp_path, caplog
):
    model = model_for("text-classification", micro())
    model.save_pretrained(tmp_path)
    expected = model.predict(TEXTS)
    caplog.clear()
    reordered = zoo.TextClassifier.from_pretrained(tmp_path, labels=model.labels[::-1])
    assert_same(reordered.predict(TEXTS)[:, ::-1], expected)
    assert "keras_bert_zoo" not in {record.name for record in caplog.records}
    with caplog.at_level(logging.INFO, "keras_bert_zoo"):
        new = zoo.TextClassifier.from_pretrained(tmp_path, labels=["x", "y", "z"])
    assert "new, to be trained: head/logits/kernel" in caplog.text
    assert "does not use classifier.weight" in caplog.text and "WARNING" not in caplog.text
    new.predict(TEXTS)
    assert "predictions are random, since these weights were never trained" in caplog.text


@pytest.mark.eager
@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "modernbert"])
def test_a_head_without_its_pooler_gives_no_answer_and_can_be_trained_anew(
    command, micro, tmp_path, family
):
    folder, rows = (
        tmp_path / "model",
        write_rows(tmp_path / "a.csv", zip(TEXTS, "ababa", strict=True)),
    )
    model_for("text-classification", micro(family), labels=["a", "b"]).save_pretrained(folder)
    pooler = re.compile(r"pooler|pre_classifier|(classifier|head)\.dense")
    edit_weights(folder, lambda arrays: {n: a for n, a in arrays.items() if not pooler.search(n)})
    with pytest.raises(zoo.InputError, match="lacks the pooler that its head was trained on"):
        zoo.load(folder)
    for name, flags in {
        "predict": {"model": folder, "input_file": rows},
        "evaluate": {"model": folder, "eval_file": rows},
        "export": {"model": folder, "export_dir": tmp_path / "export"},
        "finetune": {
            "model": micro(family),
            "teacher": folder,
            "train_file": rows,
            "output_dir": tmp_path / "run",
        },
    }.items():
        assert "lacks the pooler" in command(name, **flags, status=1).err
    flags = {"model": folder, "train_file": rows, "output_dir": tmp_path / "anew"}
    assert "so both are new" in command("finetune", "--dry_run", **flags).err


def test_no_override_has_a_predictor_answer_from_drawn_weights(folder, caplog):
    with pytest.raises(zoo.InputError, match="has no trained weights for encoder/block_2"):
        zoo.Predictor(folder, num_layers=3)
    edit_weights(folder, lambda arrays: arrays | {"crf.transitions": np.zeros(1, np.float32)})
    zoo.load(folder)
    assert "no place for, so its answers may differ: crf.transitions" in caplog.text


def test_a_mistyped_path_is_not_sent_to_the_hub(folder, monkeypatch):
    monkeypatch.chdir(folder.parent.parent)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: pytest.fail("sent"))
    runs = folder.parent.name
    with pytest.raises(
        zoo.InputError, match=f"{runs}/modle: no such folder. Did you mean {runs}/model"
    ):
        zoo.load(f"{runs}/modle")


def test_loading_draws_only_what_the_checkpoint_lacks(micro, monkeypatch):
    source, shapes = micro(), []
    monkeypatch.setattr(
        keras.initializers.TruncatedNormal,
        "__call__",
        lambda _, shape, dtype=None: shapes.append(tuple(shape)) or tf.zeros(shape),
    )
    zoo.load(source)
    zoo.load(source, "question-answering")
    assert shapes == [(32, 2)]


KEY = "bert.encoder.layer.1.attention.self.key.weight"
DAMAGE = {
    "truncated": lambda f: (f / "model.safetensors").write_bytes(
        (f / "model.safetensors").read_bytes()[:-9]
    ),
    f"lacks weights.*{KEY}": lambda f: edit_weights(f, lambda a: {n: a[n] for n in a if n != KEY}),
    f"{KEY}.* differ in shape": lambda f: edit_weights(f, lambda a: a | {KEY: a[KEY][:5]}),
    "NaN": lambda f: edit_weights(f, lambda a: a | {KEY: a[KEY] * np.nan}),
    "intermediate.dense.weight: the shape": lambda f: edit_config(f, intermediate_size=8),
    "pytorch_model.bin: missing, damaged": lambda f: (f / "model.safetensors").rename(
        f / "pytorch_model.bin"
    ),
    "has no weights": lambda f: (f / "model.safetensors").unlink(),
    "lacks weights.*predictions.bias": lambda f: edit_weights(
        f, lambda a: {n: a[n] for n in a if n != "cls.predictions.bias"}
    ),
    "tokenizer.json: is past the limit of 64 MB": lambda f: os.truncate(
        f / "tokenizer.json", 2**30
    ),
    '"albert" models are not supported': lambda f: edit_config(f, model_type="albert"),
    "relative_key": lambda f: edit_config(f, position_embedding_type="relative_key"),
    "activation must be one of .* not 'mish'": lambda f: edit_config(f, hidden_act="mish"),
    "past the limits": lambda f: edit_config(f, num_hidden_layers=10**9),
    "do not belong together": lambda f: edit_config(f, vocab_size=100),
    "format version 99": lambda f: edit_config(f, keras_bert_zoo={"format_version": 99}),
    "config.json:1: not valid JSON": lambda f: (f / "config.json").write_text("{"),
    "no tokenizer": lambda f: [(f / name).unlink() for name in ("vocab.txt", "tokenizer.json")],
    "BertJapaneseTokenizer": lambda f: edit_config(
        f, "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer"
    ),
    "outside the folder": lambda f: (
        (f / "model.safetensors")
        .rename(f / "model.safetensors.index.json")
        .write_text('{"weight_map": {"a": "../b"}}')
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_broken_or_unsupported_checkpoint_is_refused_by_name(folder, message):
    DAMAGE[message](folder)
    with pytest.raises(zoo.InputError, match=message) as refusal:
        zoo.load(folder)
    assert str(folder) in str(refusal.value)


def write_original_layout(source, folder):
    """The variable names of google-research/bert's modeling.py and run_pretraining.py."""
    special = {
        "cls.predictions.bias": "cls/predictions/output_bias",
        "cls.seq_relationship.weight": "cls/seq_relationship/output_weights",
        "cls.seq_relationship.bias": "cls/seq_relationship/output_bias",
    }
    endings = {
        "Norm/weight": "Norm/gamma",
        "Norm/bias": "Norm/beta",
        "dings/weight": "dings",
        "/weight": "/kernel",
    }
    variables = {"global_step": np.int64(7), "bert/pooler/dense/bias/adam_m": np.zeros(128)}
    for name, array in arrays_of(source).items():
        path = special.get(name) or re.sub(r"layer/(\d+)", r"layer_\1", name.replace(".", "/"))
        for ending, original in endings.items():
            path = re.sub(f"{ending}$", original, path)
        variables[path] = array.T if path.endswith("kernel") else array
    folder.mkdir()
    tf.raw_ops.SaveV2(
        prefix=str(folder / "bert_model.ckpt"),
        tensor_names=list(variables),
        shape_and_slices=[""] * len(variables),
        tensors=list(variables.values()),
    )
    shutil.copy(source / "config.json", folder / "bert_config.json")
    shutil.copy(source / "vocab.txt", folder)


def test_the_original_layout_loads_and_converts_bit_for_bit(command, tmp_path):
    source = sources.locate("bert-tiny")
    write_original_layout(source, tmp_path / "tf1")
    expected = zoo.load("bert-tiny", activation="gelu_tanh")
    loaded = zoo.load(tmp_path / "tf1")
    assert loaded.encoder.config == expected.encoder.config and same_weights(loaded, expected)
    assert loaded.tokenizer.vocabulary == expected.tokenizer.vocabulary

    command("convert", model=tmp_path / "tf1", output_dir=tmp_path / "hf")
    np.testing.assert_equal(arrays_of(tmp_path / "hf"), arrays_of(source))
    refused = command("convert", model=tmp_path / "tf1", output_dir=tmp_path / "hf", status=1)
    assert "--overwrite_output_dir" in refused.err


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_an_encoder_goes_to_keras_nlp_and_back(command, micro, tmp_path, family):
    import keras_nlp

    source = sources.locate("bert-tiny") if family == "bert" else micro(family)
    printed = command("convert", model=source, output_dir=tmp_path, format="keras_nlp")
    assert "Dropped: " in printed.err
    assert ("activation is always gelu_tanh" in printed.err) == (family == "bert")

    options = {"pooler": family == "bert"}
    activation = "gelu_tanh" if family == "bert" else "gelu"
    ours = zoo.Encoder.from_pretrained(source, activation=activation, **options)
    tokenizer = zoo.Tokenizer.from_pretrained(source)
    batch = tokenizer({"text": TEXTS, "text_pair": TEXTS[::-1]})
    mask, expected = tf.sequence_mask(batch["lengths"]), ours(batch)
    inputs = {"token_ids": batch["input_ids"], "padding_mask": mask}
    inputs |= {"segment_ids": batch["segment_ids"]} if family == "bert" else {}
    theirs = keras_nlp.models.Backbone.from_preset(str(tmp_path))(inputs)
    if family == "bert":
        np.testing.assert_allclose(theirs["pooled_output"], expected["pooled_output"], atol=1e-5)
        theirs = theirs["sequence_output"]
    np.testing.assert_allclose(theirs[mask], expected["sequence_output"][mask], atol=2e-5)
    their_tokenizer = keras_nlp.models.Tokenizer.from_preset(str(tmp_path))
    assert list(their_tokenizer(TEXTS[3])) == tokenizer.tokenize(TEXTS[3:4]).to_list()[0]

    back = zoo.Encoder.from_pretrained(tmp_path, **options)
    assert family == "roberta" or same_weights(back, ours)
    np.testing.assert_allclose(
        back(batch)["sequence_output"], expected["sequence_output"], atol=1e-5
    )
    assert zoo.Tokenizer.from_pretrained(tmp_path).vocabulary == tokenizer.vocabulary


def test_pooling_is_read_from_a_sentence_transformers_folder(micro, tmp_path):
    model_for("embedding", micro(), pooling="cls", max_seq_length=77).save_pretrained(tmp_path)
    edit_config(tmp_path, keras_bert_zoo={})
    model = zoo.load(tmp_path)
    assert (model.settings.pooling, model.settings.max_seq_length) == ("cls", 77)
    first = model.encoder(model.tokenizer(TEXTS))["sequence_output"][:, 0]
    assert_same(model.predict(TEXTS), tf.math.l2_normalize(first, axis=1).numpy())


def test_offline_the_cache_serves_and_an_uncached_model_says_how_to_use_a_folder(monkeypatch):
    cached = sources.locate("bert-tiny")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert sources.locate("bert-tiny") == sources.locate("bert-tiny", cached.name) == cached
    with pytest.raises(zoo.InputError, match=r"at revision v0.*--model=FOLDER"):
        sources.locate("bert-tiny", "v0")


@pytest.mark.parametrize(
    ("status", "cause"), [(403, r"it is private \(HTTP 403\)"), (503, "downloaded: 503 No entry")]
)
def test_a_failed_download_gives_the_cause_that_the_hubs_client_wrapped(monkeypatch, status, cause):
    def refuse(*_, **__):
        refusal = OSError(f"{status} No entry. Try later.")
        refusal.response = types.SimpleNamespace(status_code=status)
        raise FileNotFoundError(f"Got: {refusal!r}") from refusal

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(zoo.InputError, match=cause):
        sources.locate("bert-mini")


def test_a_gated_model_says_how_to_get_access(monkeypatch):
    def refuse(*_, **__):
        """The client's own error for the Hub's reply, which is made here and never sent for."""
        request = huggingface_hub.get_session().build_request("GET", "http://127.0.0.1/config.json")
        kind = sys.modules[type(request).__module__.partition(".")[0]].Response
        reply = kind(401, headers={"X-Error-Code": "GatedRepo"}, request=request)
        huggingface_hub.utils.hf_raise_for_status(reply)

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(zoo.InputError, match=r"gated\. Accept its terms.*HF_TOKEN"):
        sources.locate("owner/name")


def test_another_kind_of_model_is_refused_before_its_weights_are_fetched(monkeypatch, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "albert"}')
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download",
        lambda _, allow_patterns, **__: asked.extend(allow_patterns) or tmp_path,
    )
    with pytest.raises(zoo.InputError, match=r'owner/name: "albert" .* only bert, camembert'):
        zoo.load("owner/name")
    assert asked == ["config.json"]


def test_a_cache_that_another_program_filled_serves_offline(monkeypatch, tmp_path, caplog):
    cached = sources.locate("all-MiniLM-L6-v2").parents[1]
    unread = shutil.ignore_patterns("README.md", "vocab.txt", "config_sentence_transformers.json")
    copy = shutil.copytree(cached, tmp_path / cached.name, ignore=unread, copy_function=os.symlink)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert sources.read_checkpoint("all-MiniLM-L6-v2").settings["max_seq_length"] == 256
    assert "config_sentence_transformers.json" in caplog.text
    shutil.rmtree(next(copy.glob("snapshots/*/1_Pooling")))
    with pytest.raises(zoo.InputError, match=r"1_Pooling/config\.json is missing"):
        sources.read_checkpoint("all-MiniLM-L6-v2")


@pytest.mark.slow
def test_loading_base_bert_holds_less_than_twice_its_weights():
    program = """
import re, keras_bert_zoo as zoo
def kilobytes(name):
    return int(re.findall(name + r":\\s*(\\d+)", open("/proc/self/status").read())[0])
classifier = zoo.TextClassifier
before = kilobytes("VmRSS")
model = classifier.from_pretrained("bert-base-uncased", labels=[0, 1])
print(1024 * (kilobytes("VmHWM") - before) / (4 * model.count_params()))
"""
    ratio = float(subprocess.check_output([sys.executable, "-c", program]))
    print("peak memory, in weights:", ratio)
    assert ratio < 2
