"""Our side: the public functions with their defaults, held at each step until it is our turn."""

import functools
import itertools
from pathlib import Path
from typing import Any

from keras_bert_zoo.backend import startup

startup.configure_command()  # so that TensorFlow starts quietly
startup.import_keras()

import keras  # noqa: E402
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402
import turns  # noqa: E402
from turns import Job  # noqa: E402

import keras_bert_zoo as zoo  # noqa: E402
from keras_bert_zoo.backend import arrays  # noqa: E402


class TakeTurns(keras.callbacks.Callback):
    turn = turns.Turn()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.turn.__enter__()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.turn.__exit__()

    def on_train_end(self, logs: Any = None) -> None:
        turns.receive()  # what `fit` does after its steps would slow the other sides' last turns


def classifier(job: Job) -> None:
    from keras_bert_zoo.errors import log
    from keras_bert_zoo.formats import presets

    log.disabled = True
    keras.utils.set_random_seed(0)
    model = zoo.TextClassifier.from_pretrained(job["model"], labels=[0, 1])
    model.save_pretrained(job["folder"])
    if job["has_preset"]:
        presets.write(model.to_checkpoint(), Path(f"{job['folder']}-preset"))
    turns.send(None)


def useful_flops(config: Any, lengths: np.ndarray) -> float:
    """Of the matmuls that a step needs. The last block needs few beside keys and values."""
    hidden, tokens, full_blocks = config.hidden_size, lengths.sum(), config.num_layers - 1
    dense = 4 * hidden**2 + 2 * hidden * config.intermediate_size
    products = full_blocks * (tokens * dense + 2 * hidden * (lengths**2).sum())
    return 6.0 * (products + tokens * 2 * hidden**2 + len(lengths) * dense)


def finetune(job: Job) -> None:
    keras.config.set_dtype_policy(job.get("dtype", "float32"))
    model = zoo.load(job["model"], max_seq_length=job["length"], **job.get("overrides", {}))
    model.compile(solve_head=False, recompute_activations=job.get("recompute", False))
    first = model.preprocess(job["batches"][0]["x"])
    logits = model.logits(first).numpy().tolist() if job.get("is_checked", True) else None
    lengths = first["lengths"].numpy().astype(float)
    turns.send({"outputs": logits, "flops": useful_flops(model.encoder.config, lengths)})
    _fit(model, job, [arrays.ExampleColumns(**batch) for batch in job["batches"]])


def _fit(model: Any, job: Job, batches: list[arrays.ExampleColumns]) -> None:
    x, y, _ = arrays.ExampleColumns.join(list(turns.in_order(job, batches)))
    model.fit(x, y, batches[0].size, epochs=1, shuffle=False, verbose=0, callbacks=[TakeTurns()])


def contrast(job: Job) -> None:
    model = zoo.load(job["model"])
    model.compile(mine_negatives=False)  # so that both sides take the same step
    turns.send({"outputs": model.evaluate(job["batches"][0], verbose=0)[0]})
    _fit(model, job, list(map(arrays.ExampleColumns, job["batches"])))


def forward(job: Job) -> None:
    load, start_bytes = zoo.load, turns.peak_bytes()
    model = load(job["model"], max_seq_length=job["length"])
    ask = functools.partial(model.predict, verbose=0)
    turns.send({"outputs": ask([job["text"]]).tolist(), "start_bytes": start_bytes})
    turns.take(ask, itertools.repeat([job["text"]]))


def pretrain(job: Job) -> None:
    """The masks are drawn first, so that transformers can be given the same."""
    from keras_bert_zoo.pretraining.record_sets import RecordSet

    model = zoo.Pretrainer.from_pretrained(job["model"])
    found = RecordSet(job["records"]).in_order(model.tokenizer.vocabulary, job["size"])
    objective = model.objective()
    masked = found.take(job["turns"]).map(lambda e: objective.corrupt(e, tf.constant([0, 0])))
    sums = objective.measure(next(iter(masked)), None, None).sums
    batches = [
        {name: values.tolist() for name, values in (batch.as_dict() | {"targets": targets}).items()}
        for batch, targets, _ in masked.as_numpy_iterator()
    ]
    turns.send({"outputs": float(sums["loss"] / sums["items"]), "batches": batches})
    model.fit(masked.take(job["warm_up"]).concatenate(masked), verbose=0, callbacks=[TakeTurns()])


def tokenize(job: Job) -> None:
    split = zoo.Tokenizer.from_pretrained(job["model"]).tokenize_with_offsets
    turns.send({"outputs": [values.flat_values.numpy().tolist() for values in split(job["texts"])]})
    turns.take(split, itertools.repeat(job["texts"]))


def matmul(job: Job) -> None:
    turns.time_matmuls(tf.function(tf.matmul), tf.random.normal)


if __name__ == "__main__":
    turns.serve(classifier, finetune, contrast, forward, pretrain, tokenize, matmul)
