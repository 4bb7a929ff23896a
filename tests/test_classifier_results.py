"""The figures of docs/results.md on changed labels, calibration, long texts and students."""

import collections
import csv
import json
import random

import pytest

import keras_bert_zoo as zoo
from tests import real_data
from tests.samples import write_rows

pytestmark = pytest.mark.slow
TINY = {"task": "text-classification", "model": "bert-tiny", "learning_rate": 3e-4}
TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@pytest.fixture
def finetune(scores, tmp_path):
    def run(name, train, held_out, **flags):
        for flag, rows in (("train_file", train), ("eval_file", held_out)):
            flags[flag] = tmp_path / f"{name}-{flag}.csv"
            with flags[flag].open("w", newline="") as file:
                csv.writer(file).writerows([("text", "label"), *rows])
        return scores("finetune", solve_head=False, output_dir=tmp_path / name, **flags)

    return run


def banking77():
    return [real_data.labelled_rows(f"banking77/{name}.csv") for name in ("train", "test")]


def sst2():
    return [real_data.labelled_rows(f"glue/SST-2/{name}.tsv") for name in ("train", "dev")]


def test_seven_intents_are_added_to_seventy(finetune, tmp_path):
    (train, test), by_label = banking77(), collections.defaultdict(list)
    for row in random.Random(1).sample(train, len(train)):
        by_label[row[1]].append(row)
    new, how = random.Random(0).sample(sorted(by_label), 7), TINY | {"num_train_epochs": 5}
    on_all = finetune("all", train, test, **how)["accuracy"]
    finetune("old", *([row for row in rows if row[1] not in new] for rows in (train, test)), **how)
    how |= {"model": tmp_path / "old"}
    for name, count, flags, most_lost in [
        ("kept", 5, {"keep_labels": True}, 0.03),
        ("balanced", 5, {"class_weight": "balanced"}, 0.03),
        ("plain", 5, {}, 0.15),
        ("alone", 0, {"keep_labels": True}, 0.1),
    ]:
        rows = [
            r for label, own in by_label.items() for r in (own if label in new else own[:count])
        ]
        assert finetune(name, rows, test, **how | flags)["accuracy"] > on_all - most_lost


def test_a_temperature_from_one_half_of_banking77_holds_on_the_other(finetune, tmp_path):
    train, test = banking77()
    random.Random(0).shuffle(test)
    x, y = zip(*test[1::2], strict=True)
    found = {}
    for name in ("nocalibrate", "calibrate"):
        finetune(name, train, test[::2], **TINY, num_train_epochs=5, calibrate=name == "calibrate")
        model = zoo.load(tmp_path / name)
        error = model.evaluate(x, y, verbose=0, return_dict=True)["calibration_error"]
        found[name] = error, model.predict(x, verbose=0).argmax(axis=1).tolist()
        print(name, error)
    assert found["calibrate"][0] < 0.03 and found["calibrate"][1] == found["nocalibrate"][1]


def buried(rows, corpus):
    words = real_data.path(f"corpus/{corpus}.txt").read_text().replace("<unk>", "").split()
    pieces = zoo.Tokenizer.from_pretrained("bert-tiny").tokenize(words)
    ends, rng = pieces.row_lengths().numpy().cumsum(), random.Random(0)
    for text, label in rows:
        start = rng.randrange(len(words) - 400)
        filler = words[start + 1 : ends.searchsorted(ends[start] + 400) + 1]
        filler.insert(rng.randint(0, len(filler)), text)
        yield " ".join(filler), label


def test_windows_find_a_sentence_in_400_tokens_of_wikipedia(finetune):
    train, dev = sst2()
    plain = finetune(
        "plain", random.Random(0).sample(train, 20_000), dev, **TINY, num_train_epochs=2
    )
    sentences = [row for row in train if len(row[0].split()) >= 12]
    long = [*buried(sentences * 4, "wikitext-2-test")], [*buried(dev, "wikitext-2-valid")]
    flags = TINY | {"num_train_epochs": 1, "max_seq_length": 128, "dropout_rate": 0}
    cut = finetune("cut", *long, **flags, long_text="cut")
    windows = finetune("windows", *long, **flags, long_text="windows", doc_stride=112)
    assert plain["accuracy"] > 0.78 and windows["accuracy"] > 0.68
    assert windows["accuracy_interval"][0] > cut["accuracy_interval"][1]


def test_a_student_keeps_97_percent_of_its_teachers_accuracy(finetune):
    how = {"model": "all-MiniLM-L6-v2", "learning_rate": 1e-4, "num_train_epochs": 1}
    metrics = finetune("student", *sst2(), teacher=TEACHER, **how)
    assert metrics["accuracy"] >= 0.97 * metrics["teacher"]["accuracy"] > 0.88


def test_with_500_labels_a_teacher_is_worth_5_points(finetune, tmp_path):
    train, dev = sst2()
    random.Random(0).shuffle(train)
    more = tmp_path / "more.jsonl"
    more.write_text("".join(json.dumps({"text": text}) + "\n" for text, _ in train[500:20_500]))
    alone = finetune("alone", train[:500], dev, **TINY, num_train_epochs=20)
    taught = finetune("taught", train[:500], dev, **TINY, teacher=TEACHER, unlabelled_file=more)
    assert taught["accuracy"] >= alone["accuracy"] + 0.05


def test_one_command_finds_a_student_that_is_as_good_on_banking77(scores, tmp_path):
    train, test = banking77()
    for rows in (train, test):
        random.Random(0).shuffle(rows)
    parts = {
        "labelled": train[:3000],
        "texts": train,
        "choosing": test[:1540],
        "final": test[1540:],
    }
    files = {name: write_rows(tmp_path / f"{name}.csv", rows) for name, rows in parts.items()}
    teacher, student = tmp_path / "teacher", tmp_path / "student"
    base = {"task": "text-classification", "model": "bert-base-uncased"}
    scores("finetune", **base, train_file=files["labelled"], output_dir=teacher)
    taught = {"teacher": teacher, "unlabelled_file": files["texts"], "choose": "fastest"}
    scores("finetune", **taught, eval_file=files["choosing"], output_dir=student)
    theirs, ours = (
        scores("evaluate", model=m, eval_file=files["final"]) for m in (teacher, student)
    )
    assert ours["accuracy"] >= theirs["accuracy"] - 0.01
    assert zoo.load(student).count_params() < 0.25 * zoo.load(teacher).count_params()
