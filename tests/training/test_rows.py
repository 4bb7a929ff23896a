import numpy as np
import pytest

import keras_bert_zoo as zoo
from keras_bert_zoo.training import rows

FEW, MANY = ["good food", "bad bad", "fine"], [" ".join("abcdefghijklmnopqrstuvwxyz0123456789")]


def test_working_on_the_used_rows_gives_the_dense_update(nano, monkeypatch):
    texts, labels = [*FEW, *FEW, *MANY, *FEW], [0, 1] * 5  # from MANY on, most rows have moments
    updates, update = [], rows.update
    monkeypatch.setattr(rows, "update", lambda *given: updates.append(update(*given)))
    start, found = zoo.TextClassifier.from_pretrained(nano.model, labels=[0, 1]).get_weights(), []
    for large in (rows.LARGE, 90 * 16):
        monkeypatch.setattr(rows, "LARGE", large)
        model = zoo.TextClassifier.from_pretrained(nano.model, labels=[0, 1])
        model.set_weights(start)
        model.compile(learning_rate=1e-2, weight_decay=0.5, max_grad_norm=0.1)
        history = model.fit(texts, labels, batch_size=1, shuffle=False, seed=1, verbose=0).history
        found.append([*model.get_weights(), *(v.numpy() for v in model.optimizer.variables)])
        assert bool(updates) == (large < 10**6) and history["loss"] == pytest.approx([0.7], abs=0.5)
    for dense, by_rows in zip(*found, strict=True):
        np.testing.assert_allclose(by_rows, dense, atol=2e-6)
