import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.batches.feeds import Order, Share
from keras_bert_zoo.formats import weight_names
from keras_bert_zoo.pretraining.record_sets import RecordSet
from keras_bert_zoo.training.train import corrupted
from tests import reference
from tests.pretraining.original_records import for_transformers
from tests.samples import assert_same

pytestmark = pytest.mark.integration


def test_the_loss_and_each_gradient_are_those_of_transformers(command, nano, tmp_path):
    """On vocabularies that `vocab` has learnt, which transformers must read alike."""
    jobs, folders, ours = [], {}, []
    for kind, objective, head in (
        ("wordpiece", "mlm_nsp", "ForPreTraining"),
        ("byte_bpe", "mlm", "ForMaskedLM"),
        ("wordpiece", "ltr", "ForCausalLM"),
    ):
        folder = folders[objective] = tmp_path / objective
        command(
            "vocab", input_file=nano.corpus, tokenizer_type=kind, vocab_size=300, output_dir=folder
        )
        records = tmp_path / f"{objective}-records"
        command(
            "prepare",
            input_file=nano.corpus,
            tokenizer=folder,
            max_seq_length=32,
            output_dir=records,
        )
        model = zoo.Pretrainer.from_architecture(
            "2-32-2", folder, objective=objective, initializer_range=0.1, dropout_rate=0.0
        )
        for variable in model.weights:
            if variable.ndim == 1:
                variable.assign_add(keras.random.normal(variable.shape, stddev=0.1))
        model.save_pretrained(folder)
        element = next(iter(RecordSet(records).in_order(model.tokenizer.vocabulary, 6)))
        element = model.objective().corrupt(element, tf.constant([3, 0]))
        batch, targets = element.batch.as_dict(), element.targets
        with tf.GradientTape() as tape:
            sums = model.objective().measure(element, tf.constant([0, 0], tf.int64), None).sums
            loss = sums["loss"] / sums["items"]
        ours.append((model, float(loss), tape.gradient(loss, model.named_weights)))
        jobs.append(
            {"model": objective, "head": head, "batch": for_transformers(batch, targets, objective)}
        )

    replies = reference.ask("pretraining", jobs=jobs, **folders)
    classes = ["BertForPreTraining", "RobertaForMaskedLM", "BertLMHeadModel"]
    assert [reply["class"] for reply in replies] == classes
    for (model, loss, gradients), reply in zip(ours, replies, strict=True):
        assert (
            model.tokenizer(["Good food, kind people"])["input_ids"][0].numpy().tolist()
            == reply["ids"]
        )
        assert loss == pytest.approx(reply["loss"], rel=1e-5)
        config = model.encoder.config
        name_map, gaps = weight_names.name_map(config, "fill-mask", f"{config.family}."), []
        for name, gradient in gradients.items():
            stored = name_map[name]
            parts = (np.array(reply["gradients"].pop(theirs)) for theirs in stored.names)
            theirs = np.concatenate([p.T if stored.transposed else p for p in parts], axis=-1)
            gaps.append(
                np.abs(tf.convert_to_tensor(gradient) - theirs).max() / np.abs(theirs).max()
            )
        print(reply["class"], "loss", abs(loss / reply["loss"] - 1), "gradients", max(gaps))
        assert max(gaps) < 1e-4 and not reply["gradients"]


def test_base_has_the_papers_parameters_with_both_heads():
    tokenizer = zoo.Tokenizer.from_pretrained("bert-tiny")
    model = zoo.Pretrainer.from_architecture("base", tokenizer, initializer_range=0.0)
    assert model.count_params() == 110_106_428


@pytest.mark.eager
def test_a_left_to_right_model_stays_causal_and_classifies_from_its_last_token(nano, tmp_path):
    zoo.Pretrainer.from_pretrained(nano.model, objective="ltr").save_pretrained(tmp_path / "ltr")
    zoo.TextClassifier.from_pretrained(tmp_path / "ltr", labels=[0, 1]).save_pretrained(tmp_path)
    assert '"is_decoder": true' in (tmp_path / "config.json").read_text()
    model, texts = zoo.load(tmp_path), ["we go there good", "we go there bad"]
    states = model.encoder(model.tokenizer(texts))["sequence_output"].numpy()
    np.testing.assert_allclose(states[0, :4], states[1, :4], atol=1e-6)
    assert np.abs(states[0, 4] - states[1, 4]).max() > 0.1
    assert np.ptp(model.predict(texts)[:, 0]) > 1e-4


@pytest.mark.eager
def test_dynamic_masks_differ_between_passes_and_static_ones_do_not(command, nano, tmp_path):
    flags = {"input_file": nano.corpus, "tokenizer": nano.model, "max_seq_length": 24}
    command("prepare", **flags, masking="static", dupe_factor=1, output_dir=tmp_path)
    model = zoo.Pretrainer.from_pretrained(nano.model)
    for folder, are_same in ((tmp_path, True), (nano.records, False)):
        feed = corrupted(
            model.feed(folder, None, None, Order(1000, shuffle=False)), model.objective(), 0
        )
        first, second = (batch.input_ids for batch, *_ in feed.from_step(0, Share()).take(2))
        assert np.array_equal(first, second) == are_same


def test_files_a_dataset_and_a_keras_file_give_the_same_scores(nano, tmp_path):
    model = zoo.Pretrainer.from_pretrained(nano.model)
    serialized = tf.data.TFRecordDataset(sorted(map(str, nano.records.glob("*.tfrecord"))))
    model.compile(learning_rate=1e-2)
    losses = model.fit(serialized, batch_size=8, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(tmp_path / "model.keras")
    scores = model.evaluate(nano.records, return_dict=True)
    assert (
        set(model.evaluator.metric_names) < set(scores)
        and scores["examples"] == RecordSet(nano.records).count
    )
    again = zoo.load(tmp_path / "model.keras").evaluate(serialized, batch_size=5, return_dict=True)
    assert_same(again, scores)


@pytest.mark.eager
def test_dynamic_masks_follow_prepares_flags_unless_the_model_was_given_others(
    command, nano, tmp_path
):
    flags = {"masked_lm_prob": 0.4, "do_whole_word_mask": True, "output_dir": tmp_path}
    command("prepare", input_file=nano.corpus, tokenizer=nano.model, **flags)
    for overrides, share in (({}, 0.4), ({"masked_lm_prob": 0.15}, 0.15)):
        model = zoo.Pretrainer.from_pretrained(nano.model, **overrides)
        model.feed(tmp_path, None, None, Order(8))
        assert (model.settings.masked_lm_prob, model.settings.do_whole_word_mask) == (share, True)
