"""With no rate and no epochs, a model learns: small versions of the table in docs/results.md."""

import json
import random
import re

import hypothesis.strategies as st
import keras
import numpy as np
import pytest
from hypothesis import given

import keras_bert_zoo as zoo
from keras_bert_zoo.cli.parsing import RECIPES
from keras_bert_zoo.commands.quickstart import SAMPLE
from keras_bert_zoo.estimators import BertClassifier
from keras_bert_zoo.finetuning import defaults
from tests import real_data, toy
from tests.samples import model_for, write_rows
from tests.training.trials import flat_weights

pytestmark = pytest.mark.integration

TEXTS = toy.text(12).replace("\n", " ").split(".")[:-1]
LABELS = ["good" if "good" in text else "bad" if "bad" in text else "so-so" for text in TEXTS]


def flags_of(run):
    return dict(re.findall(r"(?m)^--(\w+)=?(.*)$", (run / "run.flags").read_text()))


def test_bert_tiny_learns_77_intents_from_3000_rows(command, tmp_path):
    rows = random.Random(0).sample(real_data.labelled_rows("banking77/train.csv"), 3000)
    printed = command(
        "finetune",
        task="text-classification",
        model="bert-tiny",
        train_file=write_rows(tmp_path / "train.csv", rows),
        eval_file=write_rows(tmp_path / "test.csv", real_data.labelled_rows("banking77/test.csv")),
        output_dir=tmp_path / "run",
    )
    metrics = json.loads(printed.out)
    assert metrics["accuracy"] >= 0.845
    assert metrics["baseline"]["accuracy"] == pytest.approx(0.82, abs=0.025)
    assert metrics["eval_rows_chose"] == ["epoch", "temperature"]
    assert metrics["calibration_error"] < 0.04


def test_a_tagger_finds_entities_after_500_sentences(command, tmp_path):
    sentences = real_data.path("wnut17/train.conll").read_text().replace("\n\t\n", "\n\n")
    sample = random.Random(0).sample(sentences.strip().split("\n\n"), 500)
    (tmp_path / "train.conll").write_text("\n\n".join(sample))
    printed = command(
        "finetune",
        task="token-classification",
        model="bert-tiny",
        train_file=tmp_path / "train.conll",
        eval_file=real_data.path("wnut17/dev.conll"),
        output_dir=tmp_path / "run",
    )
    assert json.loads(printed.out)["f1"] >= 0.15


def test_adapters_learn_from_an_estimator():
    intents = sorted({label for _, label in real_data.labelled_rows("banking77/test.csv")})[::16]
    train, test = (
        [row for row in real_data.labelled_rows(f"banking77/{name}.csv") if row[1] in intents]
        for name in ("train", "test")
    )
    estimator = BertClassifier("bert-tiny", settings={"lora_rank": 8})
    estimator.fit(*zip(*random.Random(0).sample(train, 400), strict=True))
    assert estimator.score(*zip(*test, strict=True)) >= 0.9
    assert estimator.learning_rate_ > 1e-3 and estimator.epochs_ > 3
    assert estimator.learning_rate is None


def test_epochs_fall_with_the_rows_to_the_papers_three(nano):
    model = model_for("text-classification", nano.model)

    @given(st.integers(1, 10**6), st.integers(1, 1000))
    def check(steps, more):
        assert 3 <= defaults.epochs(model, steps + more) <= defaults.epochs(model, steps) <= 20

    check()
    tiny = model_for("text-classification", "bert-tiny")
    assert defaults.epochs(tiny, 20_000 // 32) == 3 and defaults.epochs(tiny, 100 // 32) == 20


@pytest.mark.eager
def test_a_file_of_few_long_documents_counts_by_its_windows(nano, capsys):
    model = model_for("token-classification", nano.model, max_seq_length=16, doc_stride=14)
    words = toy.WORDS * 70
    stop = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: setattr(model, "stop_training", True)
    )
    history = model.fit({"tokens": [words] * 4}, [["O"] * len(words)] * 4, 8, callbacks=[stop])
    steps = history.params["steps"] * history.params["epochs"]
    assert history.params["steps"] == 4 * 60 // 8 and f"({steps} steps)" in capsys.readouterr().err


def test_fit_and_the_command_choose_alike_and_end_alike(command, nano, tmp_path):
    file = write_rows(tmp_path / "rows.csv", zip(TEXTS, LABELS, strict=True))
    flags = {"model": nano.model, "train_file": file, "eval_file": file, "seed": 5}
    printed = command("finetune", task="text-classification", **flags, output_dir=tmp_path / "run")
    keras.utils.set_random_seed(5)
    model = model_for("text-classification", nano.model)
    chosen = model.fit(TEXTS, LABELS, verbose=0, seed=5).params
    np.testing.assert_allclose(
        flat_weights(model), flat_weights(zoo.load(tmp_path / "run")), atol=1e-6
    )

    stored = flags_of(tmp_path / "run")
    assert (stored["pooling"], stored["long_text"]) == ("mean", "cut") and "calibrate" in stored
    assert float(stored["learning_rate"]) == chosen["learning_rate"]
    assert float(stored["num_train_epochs"]) == chosen["epochs"] == 20
    assert re.search(r"Training for 20 epochs \(40 steps\).* roughly \d+ seconds", printed.err)
    assert printed.err.count("val_loss") == 3
    assert "finished already" in command("finetune", flagfile=tmp_path / "run/run.flags").err


@pytest.mark.parametrize(
    ("given_flags", "expected"),
    [
        ({"learning_rate": 1e-5}, r"20 epochs .* of 1e-05\."),
        ({"num_train_epochs": 2}, r"2 epochs .* of 0\.000\d+\."),
        ({"recipe": "bert-glue"}, r"3 epochs .* of 2e-05\..* for the 4 trials"),
        ({"freeze_encoder": True}, r"20 epochs .* of 0\.001\."),
    ],
)
def test_what_the_user_gives_is_obeyed(command, tmp_path, given_flags, expected):
    flags = {"task": "text-classification", "model": "bert-tiny", "output_dir": tmp_path}
    printed = command(
        "finetune", "--dry_run", train_file=SAMPLE / "test.csv", **flags, **given_flags
    )
    assert re.search(f"Training for {expected}", printed.err)


@pytest.mark.parametrize("path", sorted(RECIPES.glob("*.flags")), ids=lambda path: path.stem)
def test_a_papers_recipe_leaves_nothing_to_be_chosen(path):
    wanted = ("--learning_rate=", "--num_train_epochs=", "--nosolve_head")
    assert all(flag in path.read_text() for flag in wanted[: 1 if "pretrain" in path.stem else 3])
