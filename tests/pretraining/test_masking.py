import numpy as np
import pytest
import tensorflow as tf

from keras_bert_zoo.formats import vocabularies
from keras_bert_zoo.pretraining.masking import mask_tokens
from keras_bert_zoo.specs.training import Masking
from keras_bert_zoo.text.batch import Batch

PAD, CLS, SEP, MASK, SUFFIX = 0, 2, 3, 4, 5
VOCABULARY = vocabularies.build(
    ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##s", *map(str, range(9000))]
)


def test_15_percent_are_chosen_and_split_80_10_10_and_no_special_token_is():
    lengths = np.random.default_rng(0).integers(3, 100, 2000, np.int32)
    ids = np.array([[CLS, *[7] * (n - 2), SEP, *[PAD] * (100 - n)] for n in lengths], np.int32)
    batch = Batch(*map(tf.constant, (ids, ids * 0, lengths)))
    masked, targets = mask_tokens(batch, VOCABULARY, Masking(), tf.constant([1, 2]))
    chosen = targets.numpy() >= 0
    assert np.abs(chosen.sum(axis=1) - np.maximum(1, 0.15 * lengths)).max() <= 0.5001
    assert set(targets.numpy()[chosen]) == {7}
    seen = np.take_along_axis(masked.input_ids.numpy(), masked.positions.numpy(), 1)[chosen]
    assert [(seen == MASK).mean(), (seen == 7).mean()] == pytest.approx([0.8, 0.1], abs=0.01)
    assert (masked.input_ids.numpy() != ids).sum() == (seen != 7).sum()


def words(rows, seed=0):
    """Rows of 40 tokens, of which about a third continue a word."""
    inner = np.random.default_rng(seed).choice([7, 8, SUFFIX], (rows, 38))
    ids = np.c_[np.full(rows, CLS), inner, np.full(rows, SEP)].astype(np.int32)
    return Batch(tf.constant(ids), tf.constant(ids * 0), tf.fill([rows], 40))


def chosen_in(batch, rule, first_row=0):
    masked, targets = mask_tokens(batch, VOCABULARY, rule, tf.constant([1, first_row]))
    chosen = np.zeros(batch.input_ids.shape, bool)
    np.put_along_axis(chosen, masked.positions.numpy(), targets.numpy() >= 0, axis=1)
    return chosen


def test_whole_word_masking_takes_all_of_a_words_pieces_or_none():
    batch = words(300)
    chosen = chosen_in(batch, Masking(do_whole_word_mask=True))
    continues = batch.input_ids.numpy()[:, 2:] == SUFFIX
    assert (chosen[:, 2:] == chosen[:, 1:-1])[continues].all()
    assert (chosen.sum(axis=1) == 6).all()


@pytest.mark.parametrize("whole", [False, True])
def test_a_rows_masks_depend_on_its_number_and_not_on_its_batch(whole):
    batch = words(6)
    rule = Masking(masked_lm_prob=0.2, max_predictions_per_seq=5, do_whole_word_mask=whole)
    wider = batch.map_tokens(lambda ids: tf.pad(ids[4:], [[0, 0], [0, 9]]))
    wider = wider._replace(lengths=tf.fill([2], 40))
    assert (chosen_in(wider, rule, first_row=4)[:, :40] == chosen_in(batch, rule)[4:]).all()
    assert chosen_in(batch, rule).sum(axis=1).tolist() == [5] * 6
