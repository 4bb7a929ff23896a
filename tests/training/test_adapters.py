"""LoRA, and a rate that falls from layer to layer."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from tests.fresh_session import ask_export
from tests.samples import SAMPLES, TEXTS, assert_same, model_for, quick_only

pytestmark = pytest.mark.integration

_, X, Y = SAMPLES["text-classification"]


def values(model):
    return {name: variable.numpy() for name, variable in model.named_weights.items()}


@pytest.fixture
def tuned(micro):
    model = model_for("text-classification", micro(), lora_rank=2)
    for layer in model.encoder.blocks:
        adapter = layer.attention.qkv.adapter
        adapter.up.assign(keras.random.normal(adapter.up.shape))
    return model


@pytest.mark.parametrize("family", quick_only(["bert", "modernbert", "mpnet"], "bert"))
def test_only_the_adapters_and_the_head_learn_and_have_a_state(micro, family):
    model = model_for("text-classification", micro(family), pooling="cls")
    expected = model.predict(TEXTS)
    model.encoder.enable_lora(2)
    assert_same(model.predict(TEXTS), expected)
    before = values(model)
    model.compile(learning_rate=1e-2, recompute_activations=family == "mpnet")
    model.fit(X, Y, epochs=3, verbose=0)
    moved = {name for name, own in values(model).items() if (own != before[name]).any()}
    assert moved == {n for n in before if "adapter" in n or "pooler" in n or n[:5] == "head/"}
    assert len(model.optimizer.variables) == 2 + 2 * len(moved)
    assert len({weight.path for weight in model.weights}) == len(before)


@pytest.mark.eager
def test_a_folder_has_them_merged_into_queries_and_values_and_a_keras_file_apart(tuned, tmp_path):
    tuned.save_pretrained(tmp_path / "folder")
    tuned.save(tmp_path / "model.keras")
    merged, apart = zoo.load(tmp_path / "folder"), zoo.load(tmp_path / "model.keras")
    own, place = values(tuned), "encoder/block_0/attention/qkv/"
    query, value = np.split(own[place + "adapter/down"], 2, axis=1) @ own[place + "adapter/up"]
    change = values(merged)[place + "kernel"] - own[place + "kernel"]
    np.testing.assert_allclose(change, 2 * np.hstack([query, 0 * query, value]), atol=1e-6)
    np.testing.assert_equal(values(apart), own)
    assert [v.path for v in apart.trainable_weights] == [v.path for v in tuned.trainable_weights]
    for model in (merged, apart):
        assert_same(model.predict(TEXTS), tuned.predict(TEXTS))


@pytest.mark.eager
def test_kerass_own_call_on_any_dense_layer_can_be_saved(nano, tmp_path):
    model = model_for("text-classification", nano.model)
    model.encoder.blocks[0].expand.enable_lora(2)
    model.compile(keras.optimizers.SGD(1.0))
    model.train_on_batch(X, Y)
    model.save_pretrained(tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    for name in ("folder", "model.keras"):
        assert_same(zoo.load(tmp_path / name).predict(TEXTS), model.predict(TEXTS))
    with pytest.raises(zoo.InputError, match="from 1 to 16, not 17"):
        model.encoder.enable_lora(17)


@pytest.mark.slow
@pytest.mark.parametrize("is_own", [False, True])
def test_an_export_has_them_merged(tuned, tmp_path, is_own):
    model, name, expected = tuned, "probabilities", tuned.predict(TEXTS)
    if is_own:
        text = keras.Input((), dtype="string", name="text")
        pooled = tuned.encoder(tuned.tokenizer(text))["pooled_output"]
        keras.Model(text, pooled).save(tmp_path / "own.keras")
        model, name = zoo.load(tmp_path / "own.keras"), "output"
        expected = tuned.encoder(tuned.tokenizer(TEXTS))["pooled_output"].numpy()
    version = zoo.export(model, tmp_path / "export")
    assert_same(ask_export(version, [("serving_default", {"text": TEXTS})])[0][name], expected)
    shapes = [shape for _, shape in tf.train.list_variables(str(version / "variables/variables"))]
    assert list(tuned.encoder.blocks[0].attention.qkv.adapter.up.shape) not in shapes


@pytest.mark.eager
def test_each_layer_down_takes_a_smaller_step_and_decays_less(micro):
    first, steps = model_for("text-classification", micro(), dropout_rate=0.0), []
    for decay in (1.0, 0.5):
        model = type(first).from_checkpoint(first.to_checkpoint())
        model.compile(learning_rate=0.1, weight_decay=0.5, layer_decay=decay)
        model.train_on_batch(X, Y)
        steps.append({name: own - values(first)[name] for name, own in values(model).items()})
    shares = {"block_1": 0.5, "block_0": 0.25, "embeddings": 0.125}
    for name, whole in steps[0].items():
        share = shares.get(name.split("/")[1], 1)
        np.testing.assert_allclose(steps[1][name], share * whole, atol=1e-6, err_msg=name)
    assert zoo.AdamW.from_config(model.optimizer.get_config()).layer_decay == 0.5
