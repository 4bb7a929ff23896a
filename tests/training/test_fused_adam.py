import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.layers.parts import under_policy
from keras_bert_zoo.training import fused_adam

pytestmark = [pytest.mark.integration, pytest.mark.traced]


@pytest.mark.parametrize(
    ("policy", "read_as"), [("float32", tf.float32), ("mixed_bfloat16", tf.bfloat16)]
)
def test_the_fused_update_is_that_of_tensorflows_own_ops(nano, monkeypatch, policy, read_as):
    dtypes, fused = set(), fused_adam._fused
    monkeypatch.setattr(
        fused_adam, "_fused", lambda *given: (dtypes.add(given[-2].dtype), fused(*given))
    )

    def after_two_steps():
        with under_policy(policy):
            keras.utils.set_random_seed(0)
            model = zoo.TextClassifier.from_pretrained(nano.model, labels=[0, 1])
        model.compile(zoo.AdamW(1e-3, weight_decay=0.5, epsilon=1e-3, global_clipnorm=0.01))
        model.fit(["good food", "bad bad", "fine", "bad"], [0, 1, 0, 1], 2, seed=1, verbose=0)
        return [*model.get_weights(), *(v.numpy() for v in model.optimizer.variables)]

    plain = after_two_steps()
    assert not dtypes
    monkeypatch.setattr(fused_adam, "LARGE", 16 * 16)
    for expected, found in zip(plain, after_two_steps(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-7, rtol=1e-5)
    assert read_as in dtypes
