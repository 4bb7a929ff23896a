import pytest

from keras_bert_zoo.runs import callbacks


@pytest.fixture
def at_step(monkeypatch):
    """Actions by step. Each is done once."""
    actions, note = {}, callbacks.LossHistory.on_train_batch_end

    def acting(self, batch, logs):
        note(self, batch, logs)
        actions.pop(logs["step"], lambda: None)()

    monkeypatch.setattr(callbacks.LossHistory, "on_train_batch_end", acting)
    return actions
