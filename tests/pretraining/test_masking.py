import numpy as np
import pytest
import tensorflow as tf

from keras_bert_zoo.checkpoints import vocabularies
from keras_bert_zoo.pretraining.masking import mask_tokens

PAD, CLS, SEP, MASK = 0, 2, 3, 4
VOCABULARY = vocabularies.build(
    ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *map(str, range(9000))]
)


def test_15_percent_are_chosen_and_split_80_10_10_and_no_special_token_is():
    lengths = np.random.default_rng(0).integers(3, 100, 2000, np.int32)
    ids = np.array([[CLS, *[7] * (n - 2), SEP, *[PAD] * (100 - n)] for n in lengths], np.int32)
    batch = {"input_ids": tf.constant(ids), "lengths": tf.constant(lengths)}
    masked, targets = mask_tokens(batch, VOCABULARY, 0.15, tf.constant([1, 2]))
    chosen = targets.numpy() >= 0
    assert np.abs(chosen.sum(axis=1) - np.maximum(1, 0.15 * lengths)).max() <= 0.5001
    assert set(targets.numpy()[chosen]) == {7}
    seen = np.take_along_axis(masked["input_ids"].numpy(), masked["positions"].numpy(), 1)[chosen]
    assert [(seen == MASK).mean(), (seen == 7).mean()] == pytest.approx([0.8, 0.1], abs=0.01)
    assert (masked["input_ids"].numpy() != ids).sum() == (seen != 7).sum()
