"""Sweeps over models and layer counts, and `--choose=fastest`."""

import json
import random
import re
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_bert_zoo as zoo
from keras_bert_zoo.cli import flags as cli_flags
from keras_bert_zoo.cli import parsing
from keras_bert_zoo.finetuning import augmentation, distillation
from keras_bert_zoo.metrics import intervals
from keras_bert_zoo.runs import sweep, sweep_report
from keras_bert_zoo.runs.measurements import Cost, Score
from tests import toy
from tests.samples import write_rows


def entry(name, are_right, speed):
    metrics = {
        "accuracy": np.mean(are_right),
        "accuracy_interval": intervals.of_ratio(are_right, 1),
    }
    return sweep.Entry(name, {}, Score.of(metrics, "accuracy"), Cost(1, 1, 1.0, speed), print)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 9)), min_size=1), st.integers(0, 5))
def test_no_faster_trial_is_within_the_tolerance_than_the_one_that_is_kept(trials, points):
    entries = [entry(right, np.arange(20) < right, speed) for right, speed in trials]
    kept = sweep.Rule("accuracy", points / 20).kept(entries)
    good = [(speed, right) for right, speed in trials if right >= max(trials)[0] - points]
    assert (kept.cost.rows_per_second, kept.name) == max(good)


@pytest.mark.parametrize(("rows", "are_too_few"), [(200, True), (200_000, False)])
def test_it_says_when_the_rows_are_too_few_to_tell(rows, are_too_few):
    places = np.arange(rows) % 200
    entries = [
        entry("teacher", places >= 20, 100),
        entry("small", (places < 5) | (places >= 26), 400),  # half a point worse
        entry("tiny", (places < 5) | (places >= 29), 900),  # and two points
    ]
    rule = sweep.Rule("accuracy", 0.01)
    said = " ".join(sweep_report.conclusion(rule.summary(entries, []), {"examples": rows}))
    assert "is small. It is 4.0 times as fast as the teacher, at a difference of -0.005 (" in said
    assert ("too few to rule out that it loses more than 0.01" in said) == are_too_few
    assert ("too few to rule out that tiny would do too" in said) == are_too_few


def test_a_student_that_is_ahead_by_luck_is_doubted_too():
    places = np.arange(200)
    entries = [
        entry("teacher", places >= 20, 100),
        entry("small", (places < 10) | (places >= 29), 400),
    ]
    summary = sweep.Rule("accuracy", 0.01).summary(entries, [])
    assert "loses more than 0.01" in sweep_report.conclusion(summary, {"examples": 200})[1]


def test_a_repeated_model_joins_the_sweep_but_replaces_a_flagfiles(tmp_path):
    (file := tmp_path / "run.flags").write_text("--model=a\n--model=b\n--output_dir=out\n")

    def models(*arguments):
        parsing.parse(values := cli_flags.define("finetune"), [f"--flagfile={file}", *arguments])
        return list(cli_flags.options("finetune", values).model.sources)

    assert models() == ["a", "b"] and models("--model=c", "--model", "d") == ["c", "d"]


def rows_of_moods(count, seed):
    rng = random.Random(seed)
    moods = [rng.choice(["good", "bad"]) for _ in range(count)]
    return [(" ".join([mood, *rng.choices(toy.WORDS[4:], k=3)]), mood) for mood in moods]


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """A classifier of four layers, which has learnt the moods."""
    start = zoo.Pretrainer.from_architecture("4-32-2", zoo.Tokenizer(toy.VOCABULARY))
    model = zoo.TextClassifier.from_checkpoint(start.to_checkpoint(), labels=["bad", "good"])
    model.fit(*zip(*rows_of_moods(64, 0), strict=True), epochs=1, verbose=0)
    model.save_pretrained(folder := tmp_path_factory.mktemp("models") / "deep")
    return folder


@pytest.fixture
def flags(tmp_path):
    return {
        "train_file": write_rows(tmp_path / "train.csv", rows_of_moods(64, 1)),
        "num_train_epochs": 1,
        "output_dir": tmp_path / "run",
    }


def read_json(path):
    return json.loads(path.read_text())


def test_each_model_is_trained_as_it_would_be_alone(command, nano, deep, flags, tmp_path):
    run, flags = flags["output_dir"], flags | {"task": "text-classification"}
    printed = command("finetune", **flags, model=f"{deep},{nano.model}", num_layers="1,3").err
    summary = read_json(run / "sweep.json")
    trials = summary["trials"]
    assert [row["trial"].partition("-rate")[0] for row in trials] == [
        "model-layers-1",
        "deep-layers-1",
        "deep-layers-3",
    ]
    assert len({row["learning_rate"] for row in trials}) > 1
    assert trials[2]["parameters"] == zoo.load(run / "trials" / trials[2]["trial"]).count_params()
    assert all(row["rows_per_second"] > 0 and row["trial"] in printed for row in trials)
    assert read_json(run / "metrics.json")["accuracy"] == max(row["accuracy"] for row in trials)
    assert "(sweep.png)" in (run / "README.md").read_text() and (run / "sweep.png").exists()
    assert "finished already" in command("finetune", flagfile=run / "run.flags").err

    command("finetune", **flags | {"output_dir": tmp_path / "alone"}, model=deep, num_layers=3)
    folders = (tmp_path / "alone", run / "trials" / trials[2]["trial"])
    assert len({(folder / "model.safetensors").read_bytes() for folder in folders}) == 1


@pytest.fixture
def taught(monkeypatch):
    """The texts that the teacher has been asked for its targets."""
    texts, teacher_targets = [], distillation.teacher_targets

    def counting(teacher, student):
        targets = teacher_targets(teacher, student)
        return lambda rows: (texts.extend(rows.x["text"]), targets(rows))[1]

    monkeypatch.setattr(distillation, "teacher_targets", counting)
    return texts


@pytest.fixture
def teaching(deep, flags, tmp_path):
    held_out = write_rows(tmp_path / "eval.csv", rows_of_moods(40, 2))
    unlabelled = flags.pop("train_file")
    return flags | {"teacher": deep, "unlabelled_file": unlabelled, "eval_file": held_out}


def test_the_search_stops_at_the_first_student_that_is_good_enough(command, teaching):
    printed = command("finetune", **teaching, choose="fastest", tolerance=0.9).err
    summary = read_json(teaching["output_dir"] / "sweep.json")
    assert [row["layers"] for row in summary["trials"]] == [4, 1]
    assert summary["not_tried"] == ["deep-layers-2"] and "were not tried: deep-layers-2" in printed
    kept = max(summary["trials"], key=lambda row: row["rows_per_second"])
    assert summary["best"] == kept["trial"]
    assert zoo.load(teaching["output_dir"]).encoder.config.num_layers == kept["layers"]


def test_the_teacher_is_kept_if_no_student_will_do_and_is_asked_once_across_a_stop(
    command, nano, deep, teaching, taught, at_step, tmp_path
):
    run = teaching["output_dir"]
    teaching |= {"model": f"{nano.model},{deep}", "num_layers": 1, "choose": "fastest"}
    teaching |= {"learning_rate": 1e-9, "solve_head": False, "best_metric": "loss", "tolerance": 0}
    at_step[1] = lambda: signal.raise_signal(signal.SIGTERM)
    command("finetune", **teaching, status=143)
    printed = command("finetune", **teaching)
    assert "No faster model is within 0 of the teacher's loss, so it is kept" in printed.err
    summary = read_json(run / "sweep.json")
    assert summary["best"] == "teacher" and len(summary["trials"]) == 3
    given = [text for text, _ in rows_of_moods(64, 1) if text not in dict(rows_of_moods(40, 2))]
    epochs = max(int(count) for count in re.findall(r"Training for (\d+) epoch", printed.err))
    assert taught == given + [
        text for rows in augmentation.varied(given, epochs - 1) for text in rows.x["text"]
    ]
    assert len(given) < 64 and "are also eval rows, and are left out" in printed.err
    assert (run / "model.safetensors").read_bytes() == (deep / "model.safetensors").read_bytes()
    assert json.loads(printed.out)["loss"] == summary["trials"][0]["loss"]
    assert "copied from" in (run / "README.md").read_text()


def test_a_student_starts_from_evenly_spaced_layers_of_its_teacher(command, deep, teaching):
    command("finetune", **teaching, num_layers=2, freeze_encoder=True)
    blocks = (zoo.load(folder).encoder.blocks for folder in (teaching["output_dir"], deep))
    student, teacher = ([block.expand.kernel.numpy() for block in each] for each in blocks)
    np.testing.assert_array_equal(student, teacher[::2])


def test_an_english_teacher_has_small_english_students_unless_others_are_named(
    command, teaching, tmp_path
):
    start = zoo.Pretrainer.from_architecture("6-512-8", zoo.Tokenizer.from_pretrained("bert-tiny"))
    teacher = zoo.TextClassifier.from_checkpoint(start.to_checkpoint(), labels=["bad", "good"])
    teacher.save_pretrained(tmp_path / "large")
    teaching |= {"teacher": tmp_path / "large", "choose": "fastest", "dry_run": True}
    tried = re.findall(r"(\S+): Training for", command("finetune", **teaching).err)
    assert tried == ["bert-tiny", "large-layers-2", "large-layers-3", "all-MiniLM-L6-v2"]


def test_the_paired_interval_is_that_of_compare(command, deep, teaching):
    teaching |= {"num_layers": 1, "learning_rate": 1e-9, "choose": "fastest"}
    command("finetune", **teaching)
    run = teaching["output_dir"]
    teacher, student = read_json(run / "sweep.json")["trials"]
    models = (f"--model={folder}" for folder in (deep, run / "trials" / student["trial"]))
    compared = json.loads(command("compare", *models, eval_file=teaching["eval_file"]).out)
    from_teachers_side = [-end for end in reversed(teacher["difference_interval"])]
    interval = student["difference_interval"] or from_teachers_side  # by which of them was kept
    assert interval == pytest.approx(compared["interval"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tolerance": 0.02}, "--tolerance goes with --choose=fastest"),
        ({"choose": "fastest", "tolerance": 1}, "a fraction"),
        ({"choose": "fastest", "seed": "1,2"}, "needs several models or layer counts"),
        ({"choose": "fastest", "teacher": "itself"}, "no student is smaller"),
        ({"num_layers": "2,5"}, "--num_layers is 5, but"),
        ({"num_layers": "0,2"}, "whole numbers"),
    ],
)
def test_what_cannot_be_chosen_among_is_refused(command, deep, flags, changes, message):
    flags |= {name: deep if value == "itself" else value for name, value in changes.items()}
    assert message in command("finetune", model=deep, **flags, status=1).err
