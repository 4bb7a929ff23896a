"""The pre-training figures of docs/results.md."""

import json
import sys

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.batches.feeds import Order, Share
from keras_bert_zoo.pretraining.record_sets import RecordSet
from keras_bert_zoo.training.train import corrupted
from tests import real_data, reference
from tests.pretraining import original_records

pytestmark = pytest.mark.slow


def printed(command, name, **flags):
    scores = json.loads(command(name, **flags).out)
    print(name, scores, file=sys.__stdout__)
    return scores


def test_released_bert_is_at_home_on_our_records_of_wikipedia(command, tmp_path):
    corpus = real_data.path("corpus") / "wikiextractor*"
    flags = {"tokenizer": "bert-base-uncased", "masking": "static", "dupe_factor": 1}
    command("prepare", input_file=corpus, **flags, held_out_share=0.08, output_dir=tmp_path)
    scores = printed(
        command, "evaluate", model="bert-base-uncased", eval_file=tmp_path / "held_out"
    )
    assert scores["masked_lm_accuracy"] > 0.55 and scores["next_sentence_accuracy"] > 0.9


@pytest.fixture
def records(command, tmp_path):
    """Of the whole corpus, with a learnt vocabulary."""
    corpus, tokenizer = real_data.path("corpus"), tmp_path / "tokenizer"
    command("vocab", input_file=corpus, vocab_size=4000, output_dir=tokenizer)
    flags = {"packing": "full_sentences", "max_seq_length": 64, "output_dir": tmp_path / "records"}
    command("prepare", input_file=corpus, tokenizer=tokenizer, **flags)
    return tmp_path / "records"


def test_a_tiny_model_from_scratch_follows_transformers_and_beats_unigrams(records, tmp_path):
    model = zoo.Pretrainer.from_architecture("tiny", records, objective="mlm")
    model.save_pretrained(tmp_path / "start")
    rate, steps, every, found = 2e-3, 500, 100, RecordSet(records)
    objective = model.objective()
    feed = corrupted(model.feed(found, None, None, Order(32)), objective, 0).from_step(0, Share())
    held_out = [
        objective.corrupt(element, tf.constant([0, 64 * number]))
        for number, element in enumerate(found.held_out().in_order(model.tokenizer.vocabulary, 64))
    ]
    training = {
        "batches": [
            original_records.for_transformers(e.batch.as_dict(), e.targets, "mlm")
            for e in feed.take(steps)
        ],
        "held_out": [
            original_records.for_transformers(e.batch.as_dict(), e.targets, "mlm") for e in held_out
        ],
        "rate": rate,
        "every": every,
    }
    job = {"model": "start", "head": "ForMaskedLM", "training": training}
    (theirs,) = reference.ask("pretraining", jobs=[job], start=tmp_path / "start")
    model.compile(learning_rate=rate)
    ours = model.fit(
        records,
        epochs=steps // every,
        steps_per_epoch=every,
        validation_data=records / "held_out",
        seed=0,
        verbose=0,
    ).history["val_loss"]

    seen = original_records.read(records)["input_ids"]
    counts = np.bincount(seen[seen > 4], minlength=4000) + 1
    targets = np.concatenate([e.targets[e.targets >= 0] for e in held_out])
    unigram = -np.log(counts[targets] / counts.sum()).mean()
    print(
        "ours",
        ours,
        "transformers",
        theirs,
        "perplexity",
        np.exp([ours[-1], theirs[-1], unigram]),
        file=sys.__stdout__,
    )
    assert ours == pytest.approx(theirs, rel=0.01) and ours[-1] < unigram


def test_a_tiny_left_to_right_model_learns_sst2(command, records, tmp_path):
    flags = {
        "architecture": "tiny",
        "objective": "ltr",
        "num_train_steps": 100,
        "learning_rate": 2e-3,
    }
    printed(command, "pretrain", input_file=records, **flags, output_dir=tmp_path / "ltr")
    data = {"dataset": "glue/sst2", "data_dir": real_data.path("glue")}
    flags = {"num_train_epochs": 1, "learning_rate": 5e-4, "output_dir": tmp_path / "run"}
    flags["solve_head"] = False
    assert printed(command, "finetune", model=tmp_path / "ltr", **data, **flags)["accuracy"] > 0.7
    assert zoo.load(tmp_path / "run").encoder.config.causal


def test_one_epoch_on_banking77_cuts_its_perplexity_to_a_quarter(command, tmp_path):
    train, test = (real_data.path(f"banking77/{name}.csv") for name in ("train", "test"))
    flags = {"tokenizer": "bert-tiny", "packing": "doc_sentences", "held_out_share": 0}
    command("prepare", input_file=test, **flags, output_dir=tmp_path / "test")
    common = {"model": "bert-tiny", "eval_file": tmp_path / "test"}
    before = printed(command, "evaluate", **common)
    after = printed(
        command,
        "pretrain",
        **common,
        input_file=train,
        learning_rate=5e-4,
        output_dir=tmp_path / "run",
    )
    assert after["masked_lm_perplexity"] <= before["masked_lm_perplexity"] / 4


def test_released_modernbert_goes_on_under_its_own_recipe(command, tmp_path):
    train, test = real_data.path("banking77/train.csv"), tmp_path / "test"
    (few := tmp_path / "few.txt").write_text("\n\n".join(real_data.banking_texts("test")[::5]))
    flags = {"tokenizer": "ModernBERT-base", "packing": "doc_sentences", "held_out_share": 0}
    command("prepare", input_file=few, **flags, masking="static", dupe_factor=1, output_dir=test)
    common = {"model": "ModernBERT-base", "eval_file": test}
    before = printed(command, "evaluate", **common)
    recipe = {"recipe": "modernbert-base-pretraining", "num_train_steps": 40, "learning_rate": 5e-5}
    recipe |= {"first_train_batch_size": 4, "train_batch_size": 8, "gradient_accumulation_steps": 1}
    recipe |= {"max_seq_length": 64, "warmup_proportion": 0.1}
    after = printed(
        command, "pretrain", **common, **recipe, input_file=train, output_dir=tmp_path / "run"
    )
    assert after["masked_lm_perplexity"] <= 0.9 * before["masked_lm_perplexity"]
