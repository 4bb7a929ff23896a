"""Each public method of `keras.Model`, and each stock callback, works or says what to use."""

import json
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics as scikit
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score

import keras_bert_zoo as zoo
from keras_bert_zoo.estimators import BertClassifier, BertRegressor
from tests.fresh_session import ask_export
from tests.samples import SAMPLES, TEXTS, TO_LEARN, assert_same, model_for
from tests.training.trials import flat_weights

pytestmark = pytest.mark.integration

Y = ["good", "bad", "bad", "bad", "good"]
eager = pytest.mark.eager


@pytest.fixture
def model(nano):
    how = {"labels": ["bad", "good"], "dropout_rate": 0.0, "initializer_range": 1.0}
    return model_for("text-classification", nano.model, **how)


@eager
@pytest.mark.parametrize("task", SAMPLES)
def test_the_batch_methods_agree_with_fit_evaluate_and_predict(nano, task):
    _, x, y = TO_LEARN[task]
    one = model_for(task, nano.model, dropout_rate=0.0)
    other = type(one).from_checkpoint(one.to_checkpoint())
    assert_same(one.predict_on_batch(SAMPLES[task].x), one.predict(SAMPLES[task].x))
    assert one.test_on_batch(x, y) == one.evaluate(x, y)[0]
    for own in (one, other):
        own.compile(keras.optimizers.SGD(0.1))
    losses = [one.train_on_batch(x, y) for _ in range(2)]
    if task == "fill-mask":  # whose masks are its own
        assert np.abs(flat_weights(one) - flat_weights(other)).max() > 1e-3
    else:
        assert_same(losses, other.fit(x, y, 99, 2, shuffle=False, verbose=0).history["loss"])
        np.testing.assert_allclose(flat_weights(one), flat_weights(other), atol=1e-6)


@pytest.mark.traced
def test_train_on_batch_is_traced_once_and_goes_on_after_a_fit(model, monkeypatch):
    model.compile(learning_rate=1e-2, metrics=["accuracy"], solve_head=False)
    model.fit(TEXTS, Y, epochs=1, verbose=0)
    first, _ = model.train_on_batch(TEXTS, Y)
    monkeypatch.setattr(type(model), "items", None)  # which a second trace would call
    for size in (2, 3, 4, 5, 5, 5):
        logs = model.train_on_batch(TEXTS[:size], Y[:size], return_dict=True)
    assert logs["loss"] < first and logs["accuracy"] * 5 == pytest.approx(
        round(logs["accuracy"] * 5)
    )


def test_stock_metrics_give_scikit_learns_values(model):
    texts = [f"{a} {b}" for a in ("good", "we", "far", "x") for b in ("bad", "go", "in", "y", "z")]
    y, chances = [0, 1, 1, 0] * 5, model.predict(texts)[:, 1]
    model.head.logits.bias.assign([0, -np.median(np.log(chances / (1 - chances)))])
    chances = model.predict(texts)[:, 1]
    m = keras.metrics
    given = [m.AUC(9999), m.Precision(), m.Recall(), m.F1Score(), m.F1Score("macro", name="mean")]
    given += [m.Precision(class_id=0, name="first"), "binary_accuracy", "categorical_accuracy"]
    model.compile(keras.optimizers.SGD(0.0), metrics=given)
    expected = [scikit.roc_auc_score(y, chances)]
    expected += [own(y, chances > 0.5) for own in (scikit.precision_score, scikit.recall_score)]
    expected += [scikit.f1_score(y, chances > 0.5, average=how) for how in (None, "macro")]
    expected += [scikit.precision_score(y, chances > 0.5, pos_label=0)]
    expected += [scikit.accuracy_score(y, chances > 0.5)] * 2
    history = model.fit(texts, y, 8, verbose=0, validation_data=(texts, y)).history
    names = list(model.get_metrics_result())
    for found in (
        model.evaluate(texts, y)[1:],
        *([history[p + n][0] for n in names] for p in ("", "val_")),
    ):
        np.testing.assert_allclose(np.hstack(found), np.hstack(expected), atol=2e-3)


@eager
def test_stock_metrics_take_more_labels_and_several_a_row(nano):
    for task in ("text-classification", "multi-label-classification", "token-classification"):
        _, x, y = SAMPLES[task]
        model = model_for(task, nano.model, dropout_rate=0.0, initializer_range=0.5)
        model.compile(metrics=[keras.metrics.AUC(100_000), keras.metrics.F1Score()])
        batch, targets = model.preprocess(x, y)
        probabilities, truth = np.array(model(batch)), np.array(targets)
        if task != "multi-label-classification":
            probabilities, truth = probabilities[truth >= 0], np.eye(3)[truth[truth >= 0]]
        likeliest = np.eye(3)[probabilities.argmax(axis=1)]

        _, area, by_label = model.train_on_batch(x, y)
        expected_area = roc_auc_score(truth.ravel(), probabilities.ravel())
        assert float(area) == pytest.approx(expected_area, abs=2e-3)
        np.testing.assert_allclose(by_label, f1_score(truth, likeliest, average=None), atol=1e-4)


@eager
def test_a_model_is_called_on_texts_or_says_what_to_call(model, nano):
    for texts in (TEXTS, tf.constant(TEXTS), {"text": np.array(TEXTS)}):
        assert_same(model(texts).numpy(), model.predict(TEXTS))
    text = keras.Input((), dtype="string")
    outer = keras.Model(text, model(model.tokenizer(text)))
    assert outer.output_shape == model.compute_output_shape(None) == (None, 2)
    assert_same(outer(tf.constant(TEXTS)).numpy(), model.predict(TEXTS))
    with pytest.raises(zoo.InputError, match=r"model\(model.tokenizer\(text\)\)"):
        model(text)
    with pytest.raises(zoo.InputError, match="call predict"):
        model_for("token-classification", nano.model)(TEXTS)


@eager
@pytest.mark.parametrize("task", SAMPLES)
def test_the_summary_has_shapes_and_each_weight_its_own_path(micro, task):
    model, lines = model_for(task, micro()), []
    model.summary(line_length=120, print_fn=lambda text, **_: lines.append(text))
    assert "?" not in lines[0] and f"{model.count_params():,}" in lines[0]
    assert sorted(weight.path for weight in model.weights) == sorted(model.named_weights)


@eager
def test_targets_may_be_a_column_or_not(model, nano):
    regressor = model_for("regression", nano.model, dropout_rate=0.0)
    batch, values = regressor.preprocess(TEXTS), np.arange(5.0)
    expected = np.square(regressor.predict(TEXTS) - values).mean()
    pooled = regressor.encoder(
        inputs := {n: keras.Input((None,) * (t.ndim - 1), dtype="int32") for n, t in batch.items()}
    )
    own = keras.Model(inputs, regressor.head.logits(pooled["pooled_output"]))
    for trained in (regressor, own):
        trained.compile(keras.optimizers.SGD(0.0), lambda y, given: tf.square(y - given))
    for y in (values, values[:, None]):
        dataset = tf.data.Dataset.from_tensors((batch, y.astype("float32")))
        losses = [regressor.test_on_batch(x, y) for x in (TEXTS, batch)]
        losses += regressor.fit(dataset, verbose=0).history["loss"]
        losses += zoo.fit(own, dataset, verbose=0).history["loss"]
        assert losses == pytest.approx([expected] * 4, 1e-5)
    indices = np.array([1, 0, 0, 0, 1])
    assert model.test_on_batch(batch, indices[:, None]) == model.test_on_batch(batch, indices)


@pytest.mark.thorough
def test_export_writes_one_saved_model_at_the_path(model, tmp_path):
    for _ in range(2):  # the second takes the first one's place
        model.export(tmp_path / "spam", top_k=1)
    assert [path.name for path in tmp_path.iterdir()] == ["spam"]
    (served,) = ask_export(tmp_path / "spam", [("serving_default", {"text": TEXTS})])
    assert_same(served["probabilities"], model.predict(TEXTS))
    with pytest.raises(zoo.InputError, match="is not an export"):
        model.export(tmp_path)
    with pytest.raises(zoo.InputError, match="not onnx"):
        model.export(tmp_path / "other", format="onnx")


@eager
def test_what_cannot_work_says_what_does(model):
    for name in (
        "train_step",
        "test_step",
        "predict_step",
        "make_train_function",
        "add_loss",
        "compute_loss",
    ):
        with pytest.raises(zoo.InputError, match=rf"no use for {name}\. (Call|Give)"):
            getattr(model, name)(None)
    text = keras.Input((), dtype="string")
    for own in (model, keras.Model(text, model.encoder(model.tokenizer(text)))):
        with pytest.raises(zoo.InputError, match="--precision=int8"):
            own.quantize("int8")
    stepping = type("Stepping", (type(model),), {"train_step": lambda self, data: {}})
    with pytest.raises(zoo.InputError, match="train_step would never be called"):
        stepping(model.tokenizer, model.encoder, labels=model.labels).fit(TEXTS, Y)
    model.head.logits.kernel.regularizer = keras.regularizers.L2()
    with pytest.raises(zoo.InputError, match="regularizer"):
        model.fit(TEXTS, Y)


@eager
def test_the_weights_go_through_each_of_kerass_ways(model, tmp_path):
    expected, batch = model.predict(TEXTS), model.preprocess(TEXTS)
    model.summary(print_fn=lambda *_, **__: None)
    model.save_weights(path := tmp_path / "model.weights.h5")
    for restore in (
        lambda new: new.load_weights(path),
        lambda new: new.set_weights(model.get_weights()),
        lambda new: new.set_state_tree(model.get_state_tree()),
    ):
        restore(new := keras.models.model_from_json(model.to_json()))
        assert_same(new.predict(TEXTS), expected)
    assert_same(pickle.loads(pickle.dumps(model)).predict(TEXTS), expected)
    assert keras.models.clone_model(model).count_params() == model.count_params()
    values = [variable.value for variable in model.trainable_variables]
    assert_same(model.stateless_call(values, [], batch)[0].numpy(), expected)
    assert model.get_layer("encoder") is model.encoder and not model.non_trainable_weights


@eager
def test_predict_and_evaluate_call_their_callbacks(model):
    seen = []

    class Watcher(keras.callbacks.Callback):
        def on_predict_batch_end(self, batch, logs):
            seen.append(logs["outputs"])

        def on_test_batch_end(self, batch, logs):
            seen.append(logs["loss"])

    assert_same(model.predict(TEXTS, 2, callbacks=[Watcher()]), np.vstack(seen))
    assert model.evaluate(TEXTS, Y, 2, callbacks=[Watcher()])[0] == seen[-1] and len(seen) == 6


def test_the_stock_callbacks_do_their_jobs(model, tmp_path, capsys):
    c, rates = keras.callbacks, []
    model.compile(keras.optimizers.SGD(0.1, use_ema=True), metrics=[keras.metrics.AUC()])
    callbacks = [
        c.BackupAndRestore(tmp_path / "backup"),
        c.CSVLogger(tmp_path / "log.csv"),
        c.SwapEMAWeights(swap_on_epoch=True),
        c.ModelCheckpoint(tmp_path / "best.keras", "val_macro_f1", save_best_only=True),
        c.ModelCheckpoint(tmp_path / "{epoch}.weights.h5", save_weights_only=True, save_freq=3),
        c.EarlyStopping("val_calibration_error", min_delta=9, patience=2),
        c.LearningRateScheduler(lambda epoch, rate: rate / 2),
        c.ReduceLROnPlateau(min_delta=9, patience=1),
        c.LambdaCallback(
            on_epoch_end=lambda *_: rates.append(float(model.optimizer.learning_rate))
        ),
        c.ProgbarLogger(),
        c.TensorBoard(
            tmp_path / "board", histogram_freq=1, update_freq=1, write_steps_per_second=True
        ),
        c.TerminateOnNaN(),
    ]
    history = model.fit(TEXTS, Y, 2, 9, 1, callbacks, validation_data=(TEXTS, Y))
    assert history.epoch == [0, 1, 2] and rates == pytest.approx([0.05, 0.0025, 0.000125])
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 4
    assert zoo.load(tmp_path / "best.keras").labels == model.labels
    assert (tmp_path / "3.weights.h5").exists() and "3/3" in capsys.readouterr().out
    assert {path.parent.name for path in tmp_path.glob("board/*/events*")} == {
        "train",
        "validation",
    }


@eager
def test_a_remote_monitor_is_given_json(model, monkeypatch):
    sent = []
    monkeypatch.setattr(
        "requests.post", lambda url, data, **_: sent.append(json.loads(data["data"]))
    )
    model.compile(metrics=[keras.metrics.F1Score("macro")])
    history = model.fit(TEXTS, Y, verbose=0, callbacks=[keras.callbacks.RemoteMonitor()]).history
    assert [own["loss"] for own in sent] == history["loss"]


@eager
def test_scikit_learn_validates_and_searches(nano):
    x, y = ["we go there good food", "we go there bad people"] * 4, np.array([7, 3] * 4)
    grid = {"settings": [{"max_seq_length": 5}, {"max_seq_length": 9}], "learning_rate": [2e-2]}
    search = GridSearchCV(BertClassifier(nano.model, epochs=2), grid, scoring="neg_log_loss", cv=2)
    assert search.fit(x, y).best_params_["settings"] == {"max_seq_length": 9}
    assert search.best_estimator_.learning_rate_ == 2e-2
    assert search.predict(x).tolist() == y.tolist()
    regressor = BertRegressor(nano.model, 2e-2, 30, settings={"dropout_rate": 0.0})
    assert min(cross_val_score(regressor, x, y / 10, cv=2)) > 0.8  # R², which is 0 for the mean


@eager
def test_a_model_of_pairs_takes_queries_and_passages_or_a_list_of_pairs(model):
    queries, passages = ["good food", "bad"], ["we go", "far people"]
    expected = model.predict({"text": queries, "text_pair": passages})
    assert np.abs(expected - model.predict(queries)).max() > 1e-4
    pairs = list(zip(queries, passages, strict=True))
    for x in ({"query": queries, "passage": passages}, pairs, np.array(pairs)):
        np.testing.assert_array_equal(model.predict(x), expected)
