"""Pre-training of every family, a batch that grows, and a rate that falls late."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.batches.batch_size_warmup import BatchSizeWarmup
from keras_bert_zoo.batches.elements import Element
from keras_bert_zoo.formats import catalog
from keras_bert_zoo.specs.training import Recipe
from keras_bert_zoo.text.batch import Batch
from tests import toy
from tests.micro_models import FAMILIES
from tests.samples import quick_only

pytestmark = pytest.mark.integration

SHORT = {"num_train_steps": 40, "learning_rate": 2e-2, "max_seq_length": 32, "train_batch_size": 8}


def perplexity(printed):
    return json.loads(printed.out)["masked_lm_perplexity"]


@pytest.mark.parametrize("family", quick_only(FAMILIES, "modernbert"))
def test_each_family_learns_from_scratch_and_is_saved_whole(command, nano, tmp_path, family):
    flags = {"recipe": "modernbert-base-pretraining", "family": family, "architecture": "2-16-2"}
    flags |= {"first_train_batch_size": 2, "gradient_accumulation_steps": 1, **SHORT}
    flags |= {"batch_growth_share": 0.2, "input_file": nano.records, "output_dir": tmp_path}
    learnt = perplexity(command("pretrain", **flags))
    assert learnt < 25  # of 90 tokens, the corpus uses 13
    model = zoo.load(tmp_path)
    assert (model.encoder.config.family, model.settings.masked_lm_prob) == (family, 0.3)
    stored = command("evaluate", model=tmp_path, eval_file=nano.records / "held_out")
    assert perplexity(stored) == pytest.approx(learnt, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("packing", ["doc_sentences", "segment_pair"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_familys_checkpoint_is_continued(command, micro, nano, tmp_path, family, packing):
    flags = {"model": micro(family), "input_file": nano.corpus, "packing": packing, **SHORT}
    learnt = perplexity(command("pretrain", **flags, output_dir=tmp_path / "a"))
    assert learnt < 100  # of thousands
    flags |= {"model": tmp_path / "a", "num_train_steps": 1, "learning_rate": 1e-9}
    again = perplexity(command("pretrain", **flags, output_dir=tmp_path / "b"))
    assert again == pytest.approx(learnt, rel=1e-4)


def test_modernberts_recipe_also_continues_its_checkpoint(command, micro, nano, tmp_path):
    flags = {"recipe": "modernbert-base-pretraining", "model": micro("modernbert"), **SHORT}
    flags |= {"first_train_batch_size": 8, "gradient_accumulation_steps": 1, "num_train_steps": 20}
    learnt = perplexity(command("pretrain", **flags, input_file=nano.corpus, output_dir=tmp_path))
    assert learnt < 500 and zoo.load(tmp_path).settings.masked_lm_prob == 0.3  # of 50,000 tokens


@pytest.mark.parametrize("size", ["base", "large"])
def test_modernberts_sizes_are_the_released_ones(size):
    released = catalog.MODELS[f"ModernBERT-{size}"].config
    made = catalog.architecture(size, toy.VOCABULARY, "modernbert")
    assert made.override(vocab_size=released.vocab_size) == released


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": "bert-tiny", "architecture": ""}, "bert-tiny is of the family bert"),
        ({"objective": "mlm_nsp"}, "no place for a next-sentence head"),
        ({"first_train_batch_size": 33}, "is above --train_batch_size"),
        ({"batch_growth_share": 0.5}, "goes with --first_train_batch_size"),
        ({"first_train_batch_size": 1, "phase2_share": 0.95}, "still grows"),
    ],
)
def test_what_would_be_ignored_is_refused(command, nano, tmp_path, flags, message):
    flags = {"family": "modernbert", "architecture": "1-16-2", "input_file": nano.records} | flags
    assert message in command("pretrain", **flags, output_dir=tmp_path, status=1).err


@settings(max_examples=3)
@given(st.integers(1, 3), st.integers(1, 2), st.integers(0, 5))
def test_a_growing_batch_reads_on_in_one_order_from_any_step(first, parts, seed):
    def fetch(rows):
        return Element(Batch(rows[:, None], rows[:, None], tf.ones_like(rows)), rows, rows)

    def make(order):
        return feeds.from_table(1000, fetch, 1, order)

    def rows_at(feed, step):
        return next(iter(feed.from_step(step, feeds.Share())))[1].targets.numpy().tolist()

    growth = BatchSizeWarmup(first, 7, 0.6)
    feed = growth.feed(make, feeds.Order(7, parts, seed=seed), 1000, 10)
    batches = [rows_at(feed, step) for step in range(10)]
    sizes = [len(batch) // parts for batch in batches]
    assert sizes == sorted(sizes) and set(sizes) == {*growth.smaller_sizes, 7}
    assert np.mean(sizes) == pytest.approx(growth.mean_size)
    order = rows_at(make(feeds.Order(1000, seed=seed)), 0)
    places = [order.index(row) for batch in batches for row in batch]
    assert places[0] == 0 and 0 < min(np.diff(places)) <= max(np.diff(places)) <= 7 * parts


def test_the_rate_is_flat_until_its_late_decay_and_stays_so_when_stored():
    optimizer = zoo.AdamW.from_recipe(Recipe(warmup_proportion=0.2, decay_share=0.4), 10)
    for own in (optimizer, zoo.AdamW.from_config(optimizer.get_config())):
        shares = [float(own.schedule(step)) for step in range(10)]
        assert shares == [0, 0.5, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]
