"""`compare`, and the export's refusal of a version that is clearly worse."""

import csv
import json
import shutil

import numpy as np
import pytest
from sklearn import metrics

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from tests import toy
from tests.samples import TO_LEARN, model_for, write_rows

pytestmark = pytest.mark.integration

TEXTS = list(dict.fromkeys(text.strip() for text in toy.text(40).split(".")[:-1]))


def saved(folder, nano, task="text-classification"):
    model = model_for(task, nano.model, initializer_range=1.0)
    model.save_pretrained(folder)
    return model


def labels_by(model):
    return [row["label"] for row in zoo.Predictor(model)(TEXTS)]


def test_it_gives_both_scores_their_difference_and_the_rows_that_changed(command, nano, tmp_path):
    old, new = (labels_by(saved(tmp_path / name, nano)) for name in ("old", "new"))
    gold = [*new[:120], *old[120:]]
    flags = [f"--model={tmp_path / name}" for name in ("old", "new")]
    flags.append(f"--eval_file={write_rows(tmp_path / 'a.csv', zip(TEXTS, gold, strict=True))}")
    printed = command("compare", *flags, output_dir=tmp_path / "out")
    result = json.loads(printed.out)

    scores = [metrics.accuracy_score(gold, given) for given in (old, new)]
    assert result["metric"] == "accuracy" and result["scores"] == pytest.approx(scores)
    assert 0 < result["interval"][0] < result["difference"] < result["interval"][1]
    assert (
        result["difference"] == pytest.approx(scores[1] - scores[0]) and "be better" in printed.err
    )
    names = ["bad", "good", "so-so"]
    f1 = [
        metrics.f1_score(gold, given, labels=names, average=None, zero_division=0)
        for given in (old, new)
    ]
    changes = {name: change for name, change in zip(names, f1[1] - f1[0], strict=True) if change}
    assert result["gained"] | result["lost"] == pytest.approx(changes, abs=1e-4)
    assert min(result["gained"].values()) > 0 > max(result["lost"].values(), default=-1)

    rows = list(csv.DictReader((tmp_path / "out/changed.csv").read_text().splitlines()))
    expected = [row for row in zip(TEXTS, gold, old, new, strict=True) if row[2] != row[3]]
    assert [(r["text"], r["expected"], r["first"], r["second"]) for r in rows] == expected
    assert result["changed"] == len(rows)
    assert json.loads((tmp_path / "out/comparison.json").read_text())["scores"] == result["scores"]
    assert "`bert-zoo compare`" in command("evaluate", *flags).err


@pytest.mark.parametrize("task", [task for task in TO_LEARN if task != "text-classification"])
def test_each_task_is_compared_by_the_score_that_evaluate_gives(command, nano, tmp_path, task):
    _, x, y = TO_LEARN[task]
    (file := tmp_path / "rows.json").write_text(
        json.dumps(arrays.transpose(x | ({"label": y} if y else {})))
    )
    models = [saved(tmp_path / name, nano, task) for name in "ab"]

    def compare(*names, **how):
        return command(
            "compare", *(f"--model={tmp_path / n}" for n in names), eval_file=file, **how
        )

    if task == "fill-mask":
        assert "no labels to compare" in compare("a", "b", status=1).err
        return
    result, same = (json.loads(compare(*names).out) for names in ("ab", "aa"))
    scores = [
        model.evaluate(x, y, verbose=0, return_dict=True)[result["metric"]] for model in models
    ]
    assert result["scores"] == pytest.approx(scores)
    assert (same["changed"], same["difference"]) == (0, 0) and np.prod(same["interval"]) < 0


def test_models_of_two_tasks_are_refused(command, nano, tmp_path):
    saved(tmp_path / "a", nano), saved(tmp_path / "b", nano, "regression")
    flags = [f"--model={tmp_path / 'a'}", f"--eval_file={__file__}"]
    assert "give --model twice" in command("compare", *flags, status=1).err
    assert "no score in common" in command("compare", *flags, model=tmp_path / "b", status=1).err


@pytest.mark.thorough
def test_an_export_that_is_clearly_worse_than_the_newest_needs_force(command, nano, tmp_path):
    gold = labels_by(saved(tmp_path / "good", nano))
    saved(tmp_path / "poor", nano)
    file, folder = write_rows(tmp_path / "a.csv", zip(TEXTS, gold, strict=True)), tmp_path / "live"

    def export(name, *flags, **how):
        return command(
            "export", *flags, model=tmp_path / name, export_dir=folder, eval_file=file, **how
        )

    export("poor")
    assert "show it to be better" in export("good").out
    refusal = export("poor", status=1).err
    assert f"that of {folder / '2'} is 1.000" in refusal and "Give --force" in refusal
    assert sorted(path.name for path in folder.iterdir() if path.is_dir()) == ["1", "2"]
    shutil.copytree(folder / "2", folder / "3")
    next(folder.glob("3/variables/*.data-*")).write_bytes(b"cut off")
    assert f"that of {folder / '2'} is 1.000" in export("poor", status=1).err
    export("poor", "--force")

    both = [f"--model={folder / '4'}", f"--model={tmp_path / 'good'}"]
    assert json.loads(command("compare", *both, eval_file=file).out)["scores"][1] == 1
