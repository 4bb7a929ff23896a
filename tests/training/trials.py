"""Short trainings whose results must not depend on how they are carried out.

As a program, it runs them all on the replicas or the workers of a process of its own:

    python -m tests.training.trials TOY_FOLDER LOGICAL_CPUS RESULTS.json TASK...
"""

import json
import sys
from pathlib import Path

import keras_bert_zoo as zoo

# isort: split
import keras
import numpy as np
import tensorflow as tf

from keras_bert_zoo.backend import strategies
from tests.samples import SAMPLES, TO_LEARN, model_for
from tests.toy import Toy

TASKS = ("text-classification", "token-classification", "embedding", "pre-training")
IN_SERVICE = ("taught windows", "taught tagger", "kept labels")
# Adam and clipping both hide a gradient of the wrong scale, so plain SGD is among these.
OPTIMIZERS = {
    "sgd": lambda: keras.optimizers.SGD(0.05),
    "sgd, clipped": lambda: keras.optimizers.SGD(0.05, global_clipnorm=0.5),
    "adamw": lambda: zoo.AdamW(1e-3, 20, 2, global_clipnorm=0.5),
}


def flat_weights(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def in_service(way, toy):
    """A model that goes on from a trained one, and more arguments for its `fit`."""
    task = "token-classification" if way == "taught tagger" else "text-classification"
    old = model_for(task, toy.model, dropout_rate=0.0)
    _, x, y = SAMPLES[task]
    if way == "kept labels":
        y, how = ["new"] * 4 + ["good"], {"labels": ["new"], "keep_labels": True}
        return type(old).from_checkpoint(old.to_checkpoint(), **how), {"x": x, "y": y}
    windows = {"long_text": "windows", "max_seq_length": 12} if way == "taught windows" else {}
    student = model_for(task, toy.model, dropout_rate=0.0, **windows)
    more = {"teacher": old, "unlabelled": x["text"][:4], "calibrate": True}
    return student, {"x": x, "y": y} | more


def train(task, toy, optimizer, strategy=None, batch_size=4, dropout_rate=0.0, **options):
    """20 steps. Each pass ends on an uneven batch, which leaves a replica without a row."""
    keras.utils.set_random_seed(0)
    with (strategy or tf.distribute.get_strategy()).scope():
        if task == "pre-training":
            model = zoo.Pretrainer.from_pretrained(toy.model, dropout_rate=dropout_rate)
            data = {"x": toy.records, "validation_data": toy.records}
        elif task in IN_SERVICE:
            model, data = in_service(task, toy)
            data["validation_data"] = data["x"], data["y"]
        else:
            model = model_for(task, toy.model, dropout_rate=dropout_rate)
            _, x, y = TO_LEARN[task]
            data = {"x": x, "y": y, "validation_data": (x, y)}
        model.compile(OPTIMIZERS[optimizer](), **options)
    start, norms = flat_weights(model), []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: norms.append(logs["gradient_norm"])
    )
    history = model.fit(
        **data,
        batch_size=batch_size,
        epochs=2,
        steps_per_epoch=10,
        verbose=0,
        callbacks=[note],
        seed=0,
    )
    moved = flat_weights(model) - start
    return {"moved": moved.tolist(), "norms": norms, "history": history.history}


def train_own_model(toy, strategy=None):
    keras.utils.set_random_seed(0)
    batch = zoo.Tokenizer.from_pretrained(toy.model)(SAMPLES["regression"].x["text"])
    dataset = tf.data.Dataset.from_tensor_slices((batch, [0, 1, 1, 0, 1])).batch(4)
    with (strategy or tf.distribute.get_strategy()).scope():
        inputs = {
            name: keras.Input((None,) * (t.ndim - 1), dtype="int32", name=name)
            for name, t in batch.items()
        }
        pooled = zoo.Encoder.from_pretrained(toy.model, dropout_rate=0.0)(inputs)["pooled_output"]
        model = keras.Model(inputs, keras.layers.Dense(2, "softmax")(pooled))
        model.compile(OPTIMIZERS["sgd"](), "sparse_categorical_crossentropy")
    start = flat_weights(model)
    history = zoo.fit(model, dataset, epochs=10, verbose=0)
    return {
        "moved": (flat_weights(model) - start).tolist(),
        "norms": [],
        "history": history.history,
    }


def train_all(toy, tasks, strategy=None):
    results = {
        f"{task}, {optimizer}": train(task, toy, optimizer, strategy)
        for task in tasks
        for optimizer in ("sgd", "adamw")
    }
    return results | {"own model": train_own_model(toy, strategy)}


if __name__ == "__main__":
    root, cpus, output = Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * cpus
    )
    chosen = strategies.create("mirrored" if cpus > 1 else "auto")
    toy = Toy(root / "model", root / "corpus.txt", root / "records")
    output.write_text(json.dumps(train_all(toy, sys.argv[4:], chosen)))
