"""What holds for all tasks."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from keras_bert_zoo.specs.tasks import TASKS
from tests.samples import SAMPLES, TO_LEARN, assert_same, model_for, quick_only


def as_dataset(*columns):
    def tensors(value):
        if isinstance(value, dict):
            return {name: tensors(column) for name, column in value.items()}
        if isinstance(value[0], dict):
            return tensors({name: [row[name] for row in value] for name in value[0]})
        if isinstance(value[0], list) and value[0] and isinstance(value[0][0], dict):
            return {
                n: tf.ragged.constant([[e[n] for e in row] for row in value]) for n in value[0][0]
            }
        return tf.ragged.constant(value)

    given = tuple(tensors(column) for column in columns if column is not None)
    return tf.data.Dataset.from_tensor_slices(given if len(given) > 1 else given[0])


@pytest.mark.parametrize("family", quick_only(["bert", "roberta"], "bert"))
@pytest.mark.parametrize("task", TO_LEARN)
def test_it_learns_its_examples_by_heart_and_predicts_alike_after_saving(
    micro, tmp_path, task, family
):
    _, x, y = TO_LEARN[task]
    model = model_for(task, micro(family), dropout_rate=0.0)
    before = model.evaluate(x, y, return_dict=True)
    model.compile(learning_rate=5e-3)
    model.fit(x, y, epochs=100, verbose=0)
    after = model.evaluate(x, y, return_dict=True)
    assert after["examples"] == 5 and set(
        model.evaluator.metrics_for(arrays.ExampleColumns(x, y))
    ) <= set(after)
    assert after["loss"] < before["loss"] / 2
    assert y is None or after[model.evaluator.metric_names[0]] > 0.99
    model.save_pretrained(tmp_path)
    assert_same(zoo.load(tmp_path).predict(x), model.predict(x), tolerance=0)


@pytest.mark.integration
@pytest.mark.parametrize("task", quick_only(TO_LEARN, "token-classification"))
def test_lists_and_datasets_train_and_score_alike(nano, task):
    _, x, y = TO_LEARN[task]
    from_lists = model_for(task, nano.model)
    from_dataset = model_for(task, nano.model)
    from_dataset.set_weights(from_lists.get_weights())
    first = from_lists.fit(x, y, batch_size=3, epochs=2, shuffle=False, seed=1, verbose=0)
    second = from_dataset.fit(as_dataset(x, y), batch_size=3, epochs=2, seed=1, verbose=0)
    assert_same(second.history, first.history)
    scores = from_lists.evaluate(x, y, return_dict=True)
    assert_same(from_lists.evaluate(as_dataset(x, y), return_dict=True), scores)
    assert_same(from_lists.predict(as_dataset(x)), from_lists.predict(x))


@pytest.mark.integration
@pytest.mark.parametrize("task", SAMPLES)
def test_it_answers_the_same_alone_in_a_batch_and_after_saving(micro, tmp_path, task):
    x = SAMPLES[task].x
    model = model_for(task, micro(), max_seq_length=16)
    expected = model.predict(x)
    assert len(expected) == 5
    assert_same(model.predict(arrays.transpose(x), batch_size=1), expected)
    assert len(model.predict({name: [] for name in x})) == 0

    model.save_pretrained(tmp_path / "folder")
    model.save(tmp_path / "file.keras")
    for name in ("folder", "file.keras"):
        loaded = zoo.load(tmp_path / name)
        assert type(loaded) is type(model) and loaded.settings == model.settings
        assert all(map(np.array_equal, loaded.get_weights(), model.get_weights()))
        assert_same(loaded.predict(x), expected, tolerance=0)


@pytest.mark.integration
@pytest.mark.parametrize(
    "imports",
    quick_only(["keras, keras_bert_zoo", "keras_bert_zoo, keras"], "keras, keras_bert_zoo"),
)
def test_keras_opens_a_saved_model_in_a_fresh_offline_process(nano, tmp_path, imports):
    _, x, y = SAMPLES["text-classification"]
    model = model_for("text-classification", nano.model)
    model.compile(zoo.AdamW(1e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, verbose=0)
    model.save(tmp_path / "model.keras")
    program = (
        f"import {imports}; model = keras.saving.load_model('model.keras');"
        "print(int(model.optimizer.iterations), *model.predict(['Good'])[0])"
    )
    environment = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HOME": str(Path.home())}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment
    )
    assert_same(list(map(float, printed.split())), [1.0, *model.predict(["Good"])[0].tolist()])


@pytest.mark.parametrize("task", SAMPLES)
@pytest.mark.eager
def test_its_outputs_are_those_that_the_table_of_tasks_declares(nano, task):
    model, declared = model_for(task, nano.model), TASKS[task].outputs
    outputs = model.inference.respond(model.features(SAMPLES[task].x))[0]
    assert outputs.pop("truncated").dtype == tf.bool and next(iter(declared)) in outputs
    for name in outputs.keys() - {*model.private_outputs}:
        shown = outputs[name].dtype.name, outputs[name].shape.rank - 1
        assert shown == (declared[name].dtype, declared[name].rank), name
