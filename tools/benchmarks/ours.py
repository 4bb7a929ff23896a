"""Our side: `fit` with its defaults, held at each step until it is our turn."""

from typing import Any

import keras_bert_zoo as zoo  # before Keras, since it sets TensorFlow up

# isort: split
import keras
import turns


class TakeTurns(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        turns.receive()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        turns.send(turns.peak_bytes())


def main() -> None:
    job = turns.receive()
    batches, model = job["batches"], zoo.load(job["model"])
    turns.send({"logits": model.logits(model.preprocess(batches[0]["x"])).numpy().tolist()})
    x = {name: [text for batch in batches for text in batch["x"][name]] for name in batches[0]["x"]}
    y = [label for batch in batches for label in batch["y"]]
    model.fit(x, y, len(batches[0]["y"]), shuffle=False, verbose=0, callbacks=[TakeTurns()])


if __name__ == "__main__":
    main()
