"""A run's score can be believed, and its folder can be shared."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from keras_bert_zoo.backend import arrays
from keras_bert_zoo.files import flagfiles, portable
from keras_bert_zoo.finetuning import baseline
from keras_bert_zoo.runs import verdict
from tests import real_data, toy
from tests.samples import SAMPLES, TEXTS, model_for, write_rows

pytestmark = pytest.mark.integration


def test_copies_of_rows_with_random_labels_score_at_chance_and_the_run_says_so(command, tmp_path):
    draws = random.Random(0)
    rows = [(" ".join(draws.choices(toy.WORDS, k=8)), draws.choice("ab")) for _ in range(300)]
    copies = [*rows, *((text.upper(), y) for text, y in rows), *((f" {t} ", y) for t, y in rows)]
    flags = {"train_file": write_rows(tmp_path / "a.csv", copies), "output_dir": tmp_path / "run"}
    printed = command("finetune", task="text-classification", model="bert-tiny", **flags)
    metrics, card = json.loads(printed.out), (tmp_path / "run/README.md").read_text()
    low, high = metrics["accuracy_interval"]
    assert metrics["examples"] == 90 and low < 0.5 < high and high - low > 0.3  # of 30 rows
    assert "eval_rows_in_training" not in metrics and metrics["eval_rows_chose"] == []
    assert all(row["threshold"] is None for row in metrics["unattended"].values())
    assert printed.err.splitlines()[-1].startswith("Warning: The model is not clearly better")

    interval = f"(95% interval {low:.3f} to {high:.3f})"
    for text in (printed.err, card):
        assert interval in text and "not used to select a checkpoint" in text and "TF-IDF" in text
    assert card.index("better than chance") < card.index("| accuracy |") < card.index("| label |")
    assert list(json.loads((tmp_path / "run/metrics.json").read_text()))[-1] == "per_label"


def test_validation_split_keeps_copies_together_and_is_otherwise_the_last_share():
    texts = ["a", "b", "c", "D", "d", "a", "B "]
    training, held_out = arrays.ExampleColumns({"text": texts}, list(range(7))).split(0.25)
    assert (training.y, held_out.y) == ([0, 1, 2, 5, 6], [3, 4])
    assert arrays.ExampleColumns({"text": list("abcd")}, list(range(4))).split(0.25)[1].y == [3]


def test_a_loss_to_the_baseline_and_a_chosen_epoch_are_told():
    metrics = {"main_metric": "f1", "f1": 0.7, "f1_interval": [0.6, 0.8], "examples": 500}
    metrics |= {"eval_rows_chose": ["epoch", "trial"], "chance": {"f1": 0.3}}
    assert verdict.complaint(metrics | {"baseline": {"f1": 0.69}}) is None
    assert "0.700 against 0.710. Try" in verdict.complaint(metrics | {"baseline": {"f1": 0.71}})
    assert "used to select the epoch and the sweep's best trial" in " ".join(
        verdict.findings(metrics)
    )


@pytest.mark.eager
def test_the_baseline_is_as_good_as_scikit_learns_usual_pipeline(nano):
    (x, y), (scored_x, scored_y) = (
        map(list, zip(*real_data.labelled_rows(f"banking77/{name}.csv"), strict=True))
        for name in ("train-8-per-label", "test")
    )
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    usual = LogisticRegression(C=20).fit(vectorizer.fit_transform(x), y)
    model = model_for("text-classification", nano.model, labels=sorted(set(y)))
    ours = baseline.scores(
        model, arrays.ExampleColumns.of(x, y), arrays.ExampleColumns.of(scored_x, scored_y)
    )
    theirs = usual.score(vectorizer.transform(scored_x), scored_y)
    assert ours["accuracy"] == pytest.approx(theirs, abs=0.02)


@pytest.mark.parametrize(
    ("task", "x", "y"),
    [
        ("text-classification", {"text": ["天气很好", "天气很糟"] * 4}, ["good", "bad"] * 4),
        ("multi-label-classification", {"text": ["a", "a b", "?"]}, [[], ["food"], ["travel"]]),
        (
            "text-classification",
            {"text": list("abab"), "text_pair": list("abba")},
            ["good", "good", "bad", "bad"],
        ),
    ],
    ids=["no spaces", "several labels", "pairs"],
)
@pytest.mark.eager
def test_the_baseline_learns_each_kind_of_rows(nano, task, x, y):
    rows = arrays.ExampleColumns(x, y)
    assert baseline.scores(model_for(task, nano.model), rows, rows)["accuracy"] == 1


@pytest.mark.eager
def test_the_baseline_trains_on_a_sample_of_a_large_file(nano, monkeypatch):
    monkeypatch.setattr(baseline, "_MOST_CHARACTERS", 400)
    rows = arrays.ExampleColumns(
        {"text": ["good"] * 500 + ["vile"] * 500}, ["good"] * 500 + ["bad"] * 500
    )
    scores = baseline.scores(model_for("text-classification", nano.model), rows, rows)
    assert (scores["training_examples"], scores["accuracy"]) == (100, 1)


@pytest.mark.eager
def test_a_folder_has_no_text_and_no_absolute_path_and_still_repeats_its_run(
    command, nano, tmp_path
):
    _, x, y = SAMPLES["question-answering"]
    rows = "".join(json.dumps(row) + "\n" for row in arrays.transpose(x | {"answers": y}))
    train, one, other = (tmp_path / name / "rows.jsonl" for name in ("train", "one", "other"))
    for file in (train, one, other):
        file.parent.mkdir()
        file.write_text(rows)
    model_for("question-answering", nano.model).save_pretrained(tmp_path / "teacher")
    run = tmp_path / "run"
    flags = {"model": nano.model, "teacher": tmp_path / "teacher", "output_dir": run}
    flags |= {"train_file": train, "eval_file": f"{train},{one},{other}", "num_train_epochs": 1}
    command("finetune", **flags)
    content = b"".join(file.read_bytes() for file in run.rglob("*") if file.is_file())
    words = {word for text in TEXTS for word in re.findall(r"\w{6,}", text)} - {*toy.WORDS}
    for private in (*words, "Paulo", "Oslo", str(tmp_path.parent), str(Path.cwd())):
        assert private.encode() not in content
    splits = json.loads((run / "metrics.json").read_text())["splits"]
    assert list(splits) == ["rows.jsonl", "rows.jsonl (2)"]
    assert "finished already" in command("finetune", flagfile=run / "run.flags").err

    command("finetune", "--keep_absolute_paths", "--overwrite_output_dir", **flags)
    assert f"--train_file={train}\n" in (run / "run.flags").read_text()


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("rows.csv,~/more/*.csv", "rows.csv,~/more/*.csv"),
        ("{root}/work/data/*.csv", "data/*.csv"),
        ("{root}/team/a.csv,{root}/run", "$HERE/../team/a.csv,$HERE"),
        ("/elsewhere/someone/rows.csv", ".../rows.csv"),
    ],
)
def test_each_path_is_written_in_the_way_that_tells_least(tmp_path, monkeypatch, given, written):
    for name in ("work", "run"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    given = given.format(root=tmp_path)
    assert portable.for_flagfile(given, str(tmp_path / "run")) == written
    (flagfile := tmp_path / "run/run.flags").write_text(f"--train_file={written}\n")
    read = list(flagfiles.expanded([f"--flagfile={flagfile}"]))[-1][1]
    assert read == f"--train_file={given if '$' in written else written}"


@pytest.mark.eager
def test_no_temperature_is_fitted_on_a_few_rows(nano, caplog):
    _, x, y = SAMPLES["text-classification"]
    model = model_for("text-classification", nano.model)
    model.compile(solve_head=False)  # so that nothing else changes the head after the last step
    history = model.fit(x, y, epochs=1, validation_data=(x, y), calibrate=True, verbose=0).history
    np.testing.assert_allclose(model.evaluate(x, y, verbose=0)[0], history["val_loss"][-1])
    assert "are not calibrated" in caplog.text


def test_a_perfect_score_on_a_few_rows_is_called_unproven():
    metrics = {"main_metric": "accuracy", "accuracy": 1.0, "accuracy_interval": [0.2, 1.0]}
    for chance in (0.5, 1.0):
        complaint = verdict.complaint(metrics | {"examples": 2, "chance": {"accuracy": chance}})
        assert "too few" in complaint and "--eval_file" in complaint


def test_the_summary_says_whose_f1_it_gives_and_adds_a_rarer_labels(command, nano, tmp_path):
    model = model_for("text-classification", nano.model, labels=["broken", "ok"])
    model.head.logits.bias.assign([0, 50])
    model.save_pretrained(tmp_path / "model")
    rows = write_rows(
        tmp_path / "a.csv", [(f"good {n}", "ok" if n else "broken") for n in range(10)]
    )
    printed = command("evaluate", model=tmp_path / "model", eval_file=rows)
    assert json.loads(printed.out)["positive_label"] == "ok"
    assert 'f1 (0.947) are those of "ok"' in printed.err
    assert 'The rarer "broken" has a precision of 0.000, a recall of 0.000' in printed.err
