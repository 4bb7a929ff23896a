"""A new head starts from the data. scikit-learn says where it should be."""

import keras
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

import keras_bert_zoo as zoo
from keras_bert_zoo.batches import feeds
from keras_bert_zoo.finetuning import head_inputs, new_head
from keras_bert_zoo.finetuning.procedure import FineTuning
from keras_bert_zoo.text.batch import Batch
from tests import processes, reference, toy
from tests.samples import SAMPLES, assert_same, model_for, write_rows

pytestmark = [pytest.mark.eager, pytest.mark.integration]
TEXTS = toy.text(40).replace("\n", " ").split(".")[:-1]
LABELS = ["good" if "good" in text else "bad" if "bad" in text else "so-so" for text in TEXTS]
SOLVED = ["text-classification", "multi-label-classification", "regression", "token-classification"]


def scaled_vectors(model):
    vectors = model.head.vectors(Batch.of(model.preprocess(TEXTS)), model.encoder, None).numpy()
    centre = vectors.mean(axis=0)
    return (vectors - centre) / np.sqrt(vectors.var(axis=0).sum() + 0.1 * centre @ centre)


def solve(model, y, weights=None, class_weights=None):
    feed = model.feed(TEXTS, y, weights, feeds.Order(64))
    new_head.solve(model, new_head.first_inputs(head_inputs.Reader(model), feed), class_weights)


def head_after_no_real_step(model, x, y, **recipe):
    model.compile(learning_rate=1e-12, **recipe)
    model.fit(x, y, epochs=1, verbose=0)
    return model.head.logits.kernel.numpy()


def test_a_classifiers_head_is_a_logistic_regression(nano):
    model = model_for("text-classification", nano.model)
    solve(model, LABELS, class_weights={"bad": 3})
    weights = np.where(np.array(LABELS) == "bad", 3.0, 1.0)
    vectors = np.vstack([scaled_vectors(model), np.zeros((3, 16))])  # and the undecided row
    theirs = LogisticRegression(C=3 / (0.002 * len(TEXTS)), tol=1e-8, max_iter=1000)
    theirs.fit(vectors, [*LABELS, *model.labels], [*weights / weights.mean(), *[1 / 3] * 3])
    assert_same(model.predict(TEXTS), theirs.predict_proba(vectors[:-3]), 2e-3)


def test_a_regressions_head_is_a_ridge_regression_at_the_scale_of_its_values(nano):
    model, prices = model_for("regression", nano.model), [1e4 + 500.0 * len(t) for t in TEXTS]
    weights = np.linspace(0.5, 1.5, len(TEXTS))
    solve(model, prices, weights)
    vectors = scaled_vectors(model)
    theirs = Ridge(0.002 * len(TEXTS)).fit(vectors, prices, weights).predict(vectors)
    assert_same(model.predict(TEXTS), theirs, 1e-3)


@pytest.mark.parametrize(
    ("task", "settings"),
    [*((task, {}) for task in SOLVED), (SOLVED[0], {"long_text": "windows", "max_seq_length": 8})],
)
def test_fit_starts_a_new_head_below_a_random_ones_loss_and_leaves_a_trained_one(
    nano, task, settings
):
    _, x, y = SAMPLES[task]
    model = model_for(task, nano.model, **settings)
    at_random = model.evaluate(x, y, verbose=0)[0]
    solved = head_after_no_real_step(model, x, y)
    assert model.evaluate(x, y, verbose=0)[0] < 0.9 * at_random
    again = head_after_no_real_step(model, {name: own[:4] for name, own in x.items()}, y[:4])
    np.testing.assert_allclose(again, solved, atol=1e-6)


def test_the_papers_recipe_an_optimizer_and_loaded_weights_are_left_alone(nano):
    model = model_for("text-classification", nano.model)
    drawn = model.head.logits.kernel.numpy()
    assert_same(head_after_no_real_step(model, TEXTS, LABELS, solve_head=False), drawn)

    model = model_for("text-classification", nano.model)
    drawn = model.head.logits.kernel.numpy()
    model.compile(keras.optimizers.SGD(0.0))
    model.fit(TEXTS, LABELS, verbose=0)
    assert_same(model.head.logits.kernel.numpy(), drawn)

    model.head.logits.kernel.assign(10 * drawn)
    assert_same(head_after_no_real_step(model, TEXTS, LABELS), 10 * drawn)


def test_a_label_without_rows_stays_within_reach(nano):
    model = model_for("text-classification", nano.model)
    solve(model, [label.replace("so-so", "bad") for label in LABELS])
    assert 1e-4 < model.predict(TEXTS)[:, 2].mean() < 0.01


def test_transformers_loads_the_folder_of_a_run_with_cls_pooling(command, micro, tmp_path):
    write_rows(tmp_path / "rows.csv", zip(TEXTS[:40], LABELS, strict=False))
    run = tmp_path / "run"
    flags = {"model": micro(), "train_file": tmp_path / "rows.csv", "output_dir": run}
    command("finetune", task="text-classification", pooling="cls", **flags)
    job = {"model": "run", "head": "ForSequenceClassification", "inputs": {"text": TEXTS[:5]}}
    (reply,) = reference.run("outputs", jobs=[job], run=run)
    model = zoo.load(run)
    assert not reply["missing"] and not reply["unexpected"] and reply["labels"] == model.labels
    assert_same(model.logits(model.preprocess(TEXTS[:5])).numpy(), reply["logits"], 1e-4)


@pytest.mark.thorough
def test_two_workers_start_from_the_same_head_as_one_device(command, nano, tmp_path):
    file = write_rows(tmp_path / "rows.csv", zip(TEXTS, LABELS, strict=True))
    run = [
        "finetune",
        "--task=text-classification",
        f"--model={nano.model}",
        f"--train_file={file}",
    ]
    run += ["--dropout_rate=0", "--num_train_epochs=1"]
    program = ["-m", "keras_bert_zoo", *run, f"--output_dir={tmp_path / 'two'}"]
    with processes.started(program, program) as workers:
        command(*run, output_dir=tmp_path / "one")
        assert [worker.wait(300) for worker in workers] == [0, 0]
    one, two = (zoo.load(tmp_path / name).predict(TEXTS) for name in ("one", "two"))
    assert_same(two, one, 1e-4)


@pytest.mark.parametrize(
    ("is_pair", "batch_size", "is_solved"), [(True, 1, False), (True, 8, True), (False, 1, True)]
)
def test_a_classifier_of_pairs_starts_at_random_if_it_has_steps_enough(
    nano, is_pair, batch_size, is_solved
):
    model, texts = model_for("text-classification", nano.model), TEXTS[:32]
    rows = model.checked_examples(
        {"text": texts} | ({"text_pair": texts} if is_pair else {}), LABELS[:32]
    )
    tuning = FineTuning(model=model, train_examples=rows, order=feeds.Order(batch_size))
    was_untrained = tuning.run(1, lambda *_: new_head.is_untrained(model)).record
    assert was_untrained != is_solved and not new_head.is_untrained(model)
    assert model.settings.pooling == ("cls" if is_pair else "mean")


def test_a_label_is_penalized_alike_however_many_others_a_row_has(nano):
    rng = np.random.default_rng(0)
    size, present = zoo.load(nano.model).encoder.config.hidden_size, rng.random((200, 2)) < 0.5
    vectors, kernels = rng.normal(size=(200, size)) + present[:, :1], []
    for copies in (1, 5):
        model = model_for("multi-label-classification", nano.model, labels=[*range(2 * copies)])
        targets = np.tile(present, copies).astype(np.float32)
        new_head.solve(model, head_inputs.HeadInputs(vectors, targets, np.ones((200, 1))), None)
        kernels.append(model.head.logits.kernel.numpy()[:, :2])
    np.testing.assert_allclose(*kernels, atol=1e-3)
