"""A multi-label classifier's thresholds: tuned on training rows, stored, and obeyed everywhere."""

import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn.metrics import f1_score

import keras_bert_zoo as zoo
from keras_bert_zoo.finetuning import thresholds
from tests import real_data
from tests.samples import TEXTS, model_for

pytestmark = pytest.mark.integration

TASK = "multi-label-classification"


@settings(max_examples=10)
@given(st.integers(0, 1000), st.floats(-2, 2))
def test_they_do_as_well_on_new_rows_as_the_best_threshold_for_those(seed, miscalibration):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(1500, 40)) - np.linspace(1, 7, 40)
    present = rng.random(logits.shape) < special.expit(logits)
    logits += miscalibration
    shared, by_label = thresholds.best_logits(present[:500], logits[:500])

    def f1(threshold):
        return f1_score(present[500:].ravel(), (logits[500:] > threshold).ravel())

    assert f1(by_label) > max(map(f1, np.linspace(-3, 2, 11))) - 0.015
    assert np.abs(by_label - shared)[present[:500].sum(axis=0) < 3].max(initial=0) < 0.5


@pytest.mark.eager
def test_they_follow_their_labels_and_give_way_to_one_that_is_given(nano, tmp_path):
    model = model_for(
        TASK, nano.model, thresholds={"food": 0.001, "people": 0.999, "travel": 0.001}
    )
    model.save_pretrained(tmp_path)

    def given_labels(source, **overrides):
        return {
            label for row in zoo.Predictor(source, **overrides)(TEXTS) for label in row["labels"]
        }

    assert given_labels(tmp_path) == {"food", "travel"}
    assert given_labels(zoo.load(tmp_path, labels=["people", "food"])) == {"food"}
    assert given_labels(zoo.load(tmp_path, rename_labels=["a", "b", "c"])) == {"a", "c"}
    assert given_labels(zoo.load(tmp_path, threshold=0.001)) == {"food", "people", "travel"}
    model.configure(labels=["x", "y", "z"])
    assert given_labels(model) == {"x", "z"}
    model.configure(threshold=0.999)
    assert not given_labels(model)
    with pytest.raises(zoo.InputError, match="a threshold must be"):
        model.configure(thresholds={"x": 2})


def write_tagged(path, name, count):
    """One or two queries to a text. The nth intent comes 1/n times as often as the first."""
    draws, by_intent = random.Random(0), {}
    for text, intent in real_data.labelled_rows(f"banking77/{name}.csv"):
        by_intent.setdefault(intent, []).append(text)
    odds = [1 / rank for rank in range(1, 78)]
    tags = [sorted({*draws.choices(sorted(by_intent), odds, k=1 + n % 2)}) for n in range(count)]
    texts = [" ".join(draws.choice(by_intent[tag]) for tag in own) for own in tags]
    rows = [json.dumps({"text": x, "label": y}) for x, y in zip(texts, tags, strict=True)]
    path.write_text("\n".join(rows))
    return path


@pytest.mark.thorough
def test_a_run_on_rare_tags_tunes_them_without_its_eval_rows_and_exports_them(command, tmp_path):
    train, test = write_tagged(tmp_path / "a.jsonl", "train", 500), tmp_path / "b.jsonl"
    run, flags = tmp_path / "run", {"task": TASK, "model": "bert-tiny", "train_file": train}
    printed = command(
        "finetune", **flags, eval_file=write_tagged(test, "test", 400), output_dir=run
    )
    metrics, model = json.loads(printed.out), zoo.load(run)
    assert metrics["thresholds"] == model.settings.thresholds
    assert list(metrics["thresholds"]) == model.labels and "rows are set aside" in printed.err
    assert "threshold" not in metrics["eval_rows_chose"]
    assert metrics["never_predicted"][0] in printed.err.partition("were never predicted")[2]

    def f1(source, **more):
        return json.loads(command("evaluate", model=source, eval_file=test, **more).out)["f1"]

    assert metrics["f1"] == f1(run) > f1(run, threshold=0.5) - 0.005
    assert f1(zoo.export(model, tmp_path / "export")) == pytest.approx(metrics["f1"], abs=0.003)
    assert metrics["baseline"]["f1"] > 0.6
