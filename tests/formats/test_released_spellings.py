"""GTE, NomicBERT and Ettin's rerankers, as their makers released them. The weights are random."""

import json

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.formats import configs
from keras_bert_zoo.layers.positions import RotaryEmbedding
from tests import reference
from tests.formats.test_formats import edit_config
from tests.samples import PAIRS, TEXTS, assert_same, model_for

pytestmark = pytest.mark.eager
GTE = {
    "model_type": "new",
    "auto_map": {"AutoModel": "Alibaba-NLP/new-impl--modeling.NewModel"},
    "position_embedding_type": "rope",
    "layer_norm_type": "layer_norm",
    "logn_attention_scale": False,
    "pack_qkv": True,
    "rope_theta": 20000,
    "rope_scaling": {"type": "ntk", "factor": 8.0},
}
NOMIC = {
    "model_type": "nomic_bert",
    "auto_map": {"AutoModel": "nomic-ai/nomic-bert-2048--modeling_hf_nomic_bert.NomicBertModel"},
    "activation_function": "swiglu",
    "n_embd": 32,
    "n_head": 2,
    "n_inner": 64,
    "n_layer": 2,
    "n_positions": 8192,
    "layer_norm_epsilon": 1e-12,
    "prenorm": False,
    "qkv_proj_bias": False,
    "rotary_emb_base": 1000,
    "rotary_emb_fraction": 1.0,
    "rotary_scaling_factor": None,
}
# A micro model's settings that equal those, the prefix of a head's encoder, and a fused weight.
RELEASES = {
    "gte": (
        GTE,
        {"rotary_base": 160_000.0, "rotary_scaling": 8 ** (2 / 16)},
        "new.",
        "up_gate_proj",
    ),
    "nomic_bert": (NOMIC, {}, "bert.", "Wqkv"),
}
NATIVE_KEYS = ("rope_parameters", "keras_bert_zoo")
NATIVE_SIZES = ("hidden_size", "num_attention_heads", "intermediate_size", "num_hidden_layers")


@pytest.mark.integration
@pytest.mark.parametrize("family", RELEASES)
def test_a_released_folder_gives_transformers_outputs(micro, tmp_path, family):
    config, changes, prefix, fused = RELEASES[family]
    native, released = tmp_path / "native", tmp_path / "released"
    model_for("regression", micro(family), **changes).save_pretrained(native)
    job = {"head": "ForSequenceClassification", "inputs": PAIRS}
    expected = reference.run("released", model=native, folder=released, **job)

    weights = safetensors.numpy.load_file(released / "model.safetensors")
    assert any(fused in name for name in weights)
    weights = {name.replace(f"{family}.", prefix): array for name, array in weights.items()}
    safetensors.numpy.save_file(weights, released / "model.safetensors")
    stored = json.loads((released / "config.json").read_text())
    dropped = NATIVE_KEYS + (NATIVE_SIZES if family == "nomic_bert" else ())
    stored = {key: value for key, value in stored.items() if key not in dropped}
    (released / "config.json").write_text(json.dumps(stored | config))
    assert_same(zoo.load(released).predict(PAIRS).tolist(), np.ravel(expected).tolist(), 1e-4)


def test_static_ntk_scaling_has_the_published_frequencies(tmp_path):
    config = configs.parse(GTE, tmp_path)
    rotation = RotaryEmbedding(tf.constant([1]), 64, config.rotary_base, config.rotary_scaling)
    turned = rotation(tf.constant([[1.0] * 32 + [0.0] * 32]))[0].numpy()
    expected = (20000 * 8.0) ** -(np.arange(32) / 32) / 8.0 ** (2 / 64)
    np.testing.assert_allclose(np.arctan2(turned[32:], turned[:32]), expected, rtol=1e-5)


def test_dynamic_ntk_scaling_holds_a_model_to_its_trained_length(tmp_path):
    assert configs.parse(NOMIC, tmp_path).max_length == 8192
    assert configs.parse(NOMIC | {"rotary_scaling_factor": 2}, tmp_path).max_length == 2048


@pytest.mark.parametrize(
    ("config", "key", "value"),
    [
        (GTE, "auto_map", {"AutoModel": "modeling.OtherModel"}),
        (GTE, "logn_attention_scale", True),
        (GTE, "rope_scaling", {"type": "ntk", "factor": 2.0, "mixed_b": 0.6}),
        (GTE, "position_embedding_type", "absolute"),
        (NOMIC, "moe_every_n_layers", 2),
        (NOMIC, "rotary_emb_fraction", 0.5),
        (NOMIC, "prenorm", True),
    ],
)
def test_a_variant_that_is_not_built_is_refused_by_its_key(tmp_path, config, key, value):
    with pytest.raises(zoo.InputError, match=key):
        configs.parse(config | {key: value}, tmp_path)


def test_an_embedder_with_a_spare_head_keeps_its_pooling(micro, tmp_path):
    model = model_for("embedding", micro("gte"), pooling="cls")
    model.save_pretrained(tmp_path)
    spare = {"classifier.weight": np.ones((1, 32), "f"), "classifier.bias": np.ones(1, "f")}
    weights = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    safetensors.numpy.save_file(weights | spare, tmp_path / "model.safetensors")
    classes = ["NewModel", "NewForTokenClassification"]
    edit_config(tmp_path, keras_bert_zoo={}, architectures=classes)
    assert_same(zoo.load(tmp_path).predict(TEXTS), model.predict(TEXTS))


@pytest.mark.integration
def test_an_ettin_reranker_gives_the_same_scores_on_its_way_in_and_out(micro, tmp_path):
    bare, theirs, ours = (tmp_path / name for name in ("bare", "theirs", "ours"))
    model_for("embedding", micro("modernbert")).save_pretrained(bare)
    edit_config(bare, keras_bert_zoo={})
    pairs = list(zip(*PAIRS.values(), strict=True))
    expected = reference.run("released", model=bare, folder=theirs, pairs=pairs)
    model = zoo.load(theirs)
    assert_same(model.predict(PAIRS).tolist(), expected)
    model.save_pretrained(ours)
    assert_same(reference.run("sentences", model=ours, texts=pairs), expected)

    edit_config(theirs, norm_eps=1e-6)
    with pytest.raises(zoo.InputError, match="norm_eps"):
        zoo.load(theirs)
