import numpy as np
import pytest

import keras_bert_zoo as zoo
from keras_bert_zoo.training import sparse_adam

pytestmark = pytest.mark.integration

FEW, MANY = ["good food", "bad bad", "fine"], [" ".join("abcdefghijklmnopqrstuvwxyz0123456789")]
TABLE = 90 * 16  # weights


@pytest.mark.parametrize("weight_decay", [0.5, 0.0])
def test_working_on_rows_gives_the_dense_update(nano, monkeypatch, weight_decay):
    texts, labels = [*FEW, *FEW, *MANY, *FEW], [0, 1] * 5  # from MANY on, most rows have moments
    updates, apply = [], sparse_adam.RowUpdate.apply
    monkeypatch.setattr(
        sparse_adam.RowUpdate, "apply", lambda *given: updates.append(apply(*given))
    )
    start = zoo.TextClassifier.from_pretrained(nano.model, labels=[0, 1]).get_weights()

    def trained():
        model = zoo.TextClassifier.from_pretrained(nano.model, labels=[0, 1])
        model.set_weights(start)
        model.compile(
            learning_rate=1e-2, weight_decay=weight_decay, max_grad_norm=0.1, solve_head=False
        )
        history = model.fit(
            texts, labels, batch_size=1, epochs=1, shuffle=False, seed=1, verbose=0
        ).history
        assert history["loss"] == pytest.approx([0.7], abs=0.5)
        return [*model.get_weights(), *(v.numpy() for v in model.optimizer.variables)]

    dense = trained()
    for threshold in ("KEPT_AS_ROWS", "LARGE"):
        assert not updates
        monkeypatch.setattr(sparse_adam, threshold, TABLE)
        for expected, found in zip(dense, trained(), strict=True):
            np.testing.assert_allclose(found, expected, atol=2e-6)
        assert updates
        updates.clear()
