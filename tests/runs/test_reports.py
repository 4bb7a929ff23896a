"""What users read after a run: tables, mistakes and the model card."""

import csv
import json

import pytest

import keras_bert_zoo as zoo
from keras_bert_zoo.cli import main

pytestmark = pytest.mark.integration

LABELS = {"good": "<b>$x^{$</b> | [a](b)", "bad": "=1+1"}


def write_csv(path, rows, **options):
    with path.open("w", newline="", **options) as stream:
        csv.writer(stream).writerows(rows)
    return path


def read_csv(path, separator=","):
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream, delimiter=separator))


@pytest.fixture(scope="module")
def run(nano, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    data = write_csv(folder / "a.csv", [("text", "label"), *list(LABELS.items()) * 20])
    flags = {
        "task": "text-classification",
        "model": nano.model,
        "train_file": data,
        "eval_file": data,
    }
    flags |= {
        "train_batch_size": 4,
        "learning_rate": 2e-2,
        "best_metric": "loss",
        "output_dir": folder,
    }
    assert main.run(["finetune", *(f"--{name}={value}" for name, value in flags.items())]) == 0
    return folder


def test_the_card_has_the_scores_and_pictures_and_no_label_becomes_markup(run):
    card = (run / "README.md").read_text()
    assert r"| \<b\>\$x^{\$\</b\> \| \[a\](b) | 1.0000 | 1.0000 | 1.0000 | 20 |" in card
    assert "40 rows for training" in card and "--learning_rate=0.02" in card
    for name in ("loss.png", "confusion.png"):
        assert f"]({name})" in card and (run / name).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.TSV", "\t")])
def test_predict_keeps_the_inputs_columns_and_writes_no_formula(
    command, run, tmp_path, name, separator
):
    rows = [
        ("Row Id", "Text", "label"),
        ("007", "good", "-1"),
        ("@ the café", "", 'a\t"b"\nc'),
        ("+x", "bad", ""),
    ]
    data = write_csv(tmp_path / "in.csv", rows, encoding="cp1252")
    printed = command("predict", model=run, input_file=data, output_file=tmp_path / name)
    assert 'as in "café" (if that is garbled, give --encoding), separated by commas' in printed.err
    written = read_csv(tmp_path / name, separator)
    outputs = ["predicted_label", "score", "probabilities", "truncated"]
    assert list(written[0]) == [*rows[0], *outputs]
    assert [row["Row Id"] for row in written] == ["007", "'@ the café", "'+x"]
    assert [row["label"] for row in written] == [row[2] for row in rows[1:]]
    assert [row["predicted_label"] for row in written[::2]] == [LABELS["good"], "'=1+1"]


def test_mistakes_are_listed_the_most_confident_first(command, run, tmp_path):
    rows = [("good", LABELS["good"]), ("good", LABELS["bad"]), ("bad", LABELS["good"])]
    data = write_csv(tmp_path / "a.csv", [("text", "label"), *rows])
    command("evaluate", model=run, eval_file=data, mistakes_file=tmp_path / "wrong.jsonl")
    listed = list(map(json.loads, (tmp_path / "wrong.jsonl").read_text().splitlines()))
    assert {(m["where"][-1], m["text"], m["predicted"]) for m in listed} == {
        ("3", "good", LABELS["good"]),
        ("4", "bad", LABELS["bad"]),
    }
    chances = sorted(zoo.load(run).predict(["good", "bad"]).max(axis=1), reverse=True)
    assert [m["confidence"] for m in listed] == pytest.approx(chances, abs=1e-5)


def test_a_config_that_asks_for_an_absurd_size_is_refused_before_it_is_built(nano, tmp_path):
    zoo.load(nano.model).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": 10**9}))
    with pytest.raises(zoo.InputError, match=r"config\.json: calls for 16,000,"):
        zoo.load(tmp_path)
