"""Going on from a trained model keeps what it has learnt."""

import itertools
import json
import random

import keras
import pytest

import keras_bert_zoo as zoo
from tests import real_data, toy
from tests.samples import TEXTS, model_for, write_rows

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def intents():
    """Of five intents: rows to train on, 40 further ones of two intents, and rows to score."""
    train, test = (real_data.labelled_rows(f"banking77/{name}.csv") for name in ("train", "test"))
    labels = sorted({label for _, label in test})[::16]
    train, test = ([row for row in rows if row[1] in labels] for rows in (train, test))
    random.Random(0).shuffle(train)
    return train[:400], [row for row in train[400:] if row[1] in labels[:2]][:40], test


@pytest.fixture(scope="module")
def trained(intents, tmp_path_factory):
    keras.utils.set_random_seed(0)
    x, y = zip(*intents[0], strict=True)
    model = zoo.TextClassifier.from_pretrained("bert-tiny", labels=sorted(set(y)))
    model.fit(x, y, verbose=0)
    model.save_pretrained(folder := tmp_path_factory.mktemp("trained"))
    return folder


def accuracy(model, rows):
    return model.evaluate(*zip(*rows, strict=True), verbose=0)[1]


def test_corrections_in_two_labels_leave_the_other_three(command, intents, trained, tmp_path):
    _, corrections, test = intents
    first = zoo.load(trained)
    before = accuracy(first, test)
    file = write_rows(tmp_path / "corrections.csv", corrections)
    printed = command("finetune", model=trained, train_file=file, output_dir=tmp_path / "run")
    later = zoo.load(tmp_path / "run")
    assert later.labels == first.labels and accuracy(later, test) > before - 0.03 > 0.9
    assert all(label in printed.err.split("does not cover them")[1] for label in first.labels[2:])

    first.fit(*zip(*corrections, strict=True), verbose=0)
    assert accuracy(first, test) > before - 0.03 and accuracy(first, corrections) > 0.97


@pytest.mark.parametrize(
    ("labels", "flags", "told"),
    [
        (["good"], {}, "3 kept (bad, good, so-so); 0 added; 0 dropped. Those with few rows"),
        (["good", "bad"], {"keep_labels": False}, "2 kept (bad, good); 0 added; 1 dropped (so-so)"),
        (["good", "bad", "so-so", "new"], {}, "3 kept (bad, good, so-so); 1 added (new)"),
        (["good", "bad", "so-so"], {}, "has the same labels, and training continues"),
        (["up", "down"], {}, "0 kept; 0 added; 3 dropped (bad, good, so-so). --keep_labels"),
    ],
)
@pytest.mark.eager
def test_the_files_labels_decide_what_is_kept(command, nano, tmp_path, labels, flags, told):
    old = model_for("text-classification", nano.model)
    old.head.logits.bias.assign([0.1, 0.2, 0.3])
    old.save_pretrained(tmp_path / "old")
    rows = zip(toy.text(24).strip().split("\n\n"), labels * 24, strict=False)
    flags = flags | {"model": tmp_path / "old", "train_file": write_rows(tmp_path / "a.csv", rows)}
    assert told in command("finetune", "--dry_run", **flags, output_dir=tmp_path / "run").err


@pytest.mark.parametrize("task", ["text-classification", "token-classification"])
def test_a_file_that_lacks_labels_and_adds_others_has_to_choose(command, nano, tmp_path, task):
    model_for(task, nano.model).save_pretrained(tmp_path / "old")
    file = write_rows(tmp_path / "a.csv", zip(TEXTS, ["good", "new"] * 3, strict=False))
    if task == "token-classification":
        (file := tmp_path / "a.conll").write_text("Ana B-PER\nis O\n\nWe O\ngo O\n")
    flags = {"model": tmp_path / "old", "train_file": file, "output_dir": tmp_path / "run"}
    refusal = command("finetune", **flags, status=1).err.splitlines()[-1]
    assert "--keep_labels for" in refusal and "--nokeep_labels for" in refusal
    assert not flags["output_dir"].exists()


@pytest.mark.eager
def test_a_few_shot_model_keeps_a_label_that_the_file_lacks(command, nano, tmp_path):
    filler, names = toy.WORDS[6:], {word: number for number, word in enumerate(toy.WORDS[:3])}
    rows = [(f"{word} {word} {other}", names[word]) for other in filler for word in names]
    first = zoo.TextClassifier.from_pretrained(nano.model, labels=[0, 1, 2], few_shot=True)
    first.fit(*zip(*rows, strict=True), epochs=1, verbose=0)
    first.save_pretrained(tmp_path / "old")
    file = write_rows(tmp_path / "a.csv", [row for row in rows if row[1] < 2])
    command("finetune", model=tmp_path / "old", train_file=file, output_dir=tmp_path / "run")
    assert accuracy(zoo.load(tmp_path / "run"), rows) == accuracy(first, rows) == 1


def test_a_student_reads_long_texts_as_its_teacher_does(command, tmp_path):
    draws, labels = random.Random(0), ["bad", "food", "good"]
    rows = [
        (" ".join([*draws.choices(toy.WORDS[6:], k=130), *[label] * 6]), label)
        for label in labels * 20
    ]
    how = {"labels": labels, "long_text": "windows", "max_seq_length": 48, "max_windows": 9}
    teacher = zoo.TextClassifier.from_pretrained("bert-tiny", **how)
    teacher.fit(*zip(*rows[:30], strict=True), verbose=0)
    teacher.save_pretrained(tmp_path / "teacher")
    printed = command(
        "finetune",
        teacher=tmp_path / "teacher",
        model="bert-tiny",
        train_file=write_rows(tmp_path / "train.csv", rows[:30]),
        eval_file=write_rows(tmp_path / "test.csv", rows[30:]),
        output_dir=tmp_path / "run",
    )
    assert json.loads(printed.out)["accuracy"] > 0.9
    assert zoo.load(tmp_path / "run").settings.max_windows == 9

    told = zoo.TextClassifier.from_pretrained("bert-tiny", labels=labels, long_text="cut")
    told.compile(keras.optimizers.SGD(0.0))
    told.fit(*zip(*rows[:3], strict=True), teacher=teacher, verbose=0)
    assert (told.settings.long_text, told.settings.max_seq_length) == ("cut", 512)


def test_a_file_of_wrong_labels_does_not_ruin_a_trained_model(command, intents, trained, tmp_path):
    train, _, test = intents
    first = zoo.load(trained)
    before, wrong = accuracy(first, test), [(text, train[0][1]) for text, _ in train[:100]]
    wrong += [(text, label) for (text, _), (_, label) in itertools.pairwise(train)]
    files = {
        "train_file": write_rows(tmp_path / "wrong.csv", wrong),
        "eval_file": write_rows(tmp_path / "test.csv", test),
    }
    printed = command("finetune", model=trained, **files, output_dir=tmp_path / "run")
    assert json.loads(printed.out)["trained_share"] < 1 and "Before training it was" in printed.err
    assert accuracy(zoo.load(tmp_path / "run"), test) > before - 0.04

    first.fit(*zip(*wrong, strict=True), validation_data=tuple(zip(*test, strict=True)), verbose=0)
    assert accuracy(first, test) > before - 0.04

    command("finetune", model=trained, **files, best_metric="accuracy", output_dir=tmp_path / "own")
    assert accuracy(zoo.load(tmp_path / "own"), test) < before - 0.1
