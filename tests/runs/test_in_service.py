"""Runs that go on from a trained model: with other labels, or as its student with adapters."""

import json
import os
import signal

import pytest

import keras_bert_zoo as zoo
from keras_bert_zoo.runs import callbacks
from keras_bert_zoo.tasks.task import Task
from tests import toy
from tests.fresh_session import ask_export
from tests.samples import assert_same, model_for, quick_only

pytestmark = pytest.mark.integration

TEXTS = toy.text(24).strip().split("\n\n")


def write(path, labels):
    rows = zip(TEXTS, labels, strict=False)
    path.write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))
    return path


@pytest.fixture
def flags(nano, tmp_path):
    model_for("text-classification", nano.model, initializer_range=1.0).save_pretrained(
        tmp_path / "old"
    )
    (tmp_path / "more.txt").write_text("\n".join(text[::-1] for text in TEXTS))
    return {
        "train_file": write(tmp_path / "train.csv", ["good", "bad"] * 12),
        "train_batch_size": 8,
        "num_train_epochs": 2,
        "output_dir": tmp_path / "run",
    }


def stop_at_step_two(monkeypatch):
    note = callbacks.LossHistory.on_train_batch_end

    def stopping(self, batch, logs):
        note(self, batch, logs)
        if logs["step"] == 2:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(callbacks.LossHistory, "on_train_batch_end", stopping)


@pytest.mark.parametrize("way", quick_only(["student", "kept labels"], thorough=["student"]))
def test_a_stopped_run_ends_as_a_whole_one_without_its_teacher_and_is_served(
    command, nano, tmp_path, flags, monkeypatch, way
):
    flags |= {"long_text": "windows", "max_seq_length": 12, "calibrate": True}
    if way == "student":
        flags |= {"lora_rank": 2, "layer_decay": 0.5, "learning_rate": 1e-2}
        flags |= {
            "model": nano.model,
            "teacher": tmp_path / "old",
            "unlabelled_file": tmp_path / "more.txt",
        }
    else:
        write(flags["train_file"], ["new"] * 24)
        flags |= {"model": tmp_path / "old", "keep_labels": True, "long_text": "head_tail"}
    whole = command("finetune", **flags | {"output_dir": tmp_path / "whole"}).out
    stop_at_step_two(monkeypatch)
    command("finetune", **flags, status=143)
    monkeypatch.delattr(Task, "teacher_from")
    resumed = command("finetune", **flags)
    assert "Resuming after step 3" in resumed.err and resumed.out == whole
    run = flags["output_dir"]
    assert len({(f / "model.safetensors").read_bytes() for f in (run, tmp_path / "whole")}) == 1
    assert not os.listdir(run / "checkpoints")

    metrics, card = json.loads(whole), (run / "README.md").read_text()
    assert metrics["temperature"] == 1 and "are not calibrated" in resumed.err
    assert "| 95% |" in card and (run / "reliability.png").exists()
    if way == "student":
        assert (
            f"| accuracy | {metrics['teacher']['accuracy']:.4f} | {metrics['accuracy']:.4f}" in card
        )
        assert "| rows per second |" in card and "24 rows for training, labelled by" in card

    texts, model = ["", "good", *TEXTS[:3], TEXTS[0] * 99], zoo.load(run, top_k=2)
    command("export", model=run, export_dir=tmp_path / "export", top_k=2)
    (served,) = ask_export(tmp_path / "export/1", [("serving_default", {"text": texts})])
    expected = [model.public(row) for row in model.inference.predict_batch({"text": texts})]
    columns = {name: [row[name] for row in expected] for name in expected[0]}
    if "off_topic" in columns:  # whose whitening magnifies a vector's last bit 500 times here
        assert_same(served.pop("off_topic"), columns.pop("off_topic"), 1e-3)
    assert_same(served, columns)
    assert served["truncated"][-1] and served["score"] == [top[0] for top in served["top_scores"]]


@pytest.mark.eager
def test_the_summary_tells_of_changed_labels_and_cut_texts(command, tmp_path, flags):
    write(flags["train_file"], ["good", "new"] * 12)
    flags |= {"model": tmp_path / "old", "dry_run": True}
    printed = command("finetune", **flags, max_seq_length=12, keep_labels=False).err
    assert "1 kept (good); 1 added (new); 2 dropped (bad, so-so).\n" in printed
    assert "100% of the training rows are truncated" in printed and "--long_text=windows" in printed
    printed = command("finetune", **flags, keep_labels=True).err
    assert "3 kept (bad, good, so-so); 1 added (new); 0 dropped.\n" in printed
    assert "--long_text" not in printed


@pytest.mark.eager
def test_flags_that_cannot_be_obeyed_are_refused(command, nano, tmp_path, flags):
    old, more = tmp_path / "old", tmp_path / "more.txt"
    strange = write(tmp_path / "strange.csv", ["good", "odd"] * 4)
    for changes, message in [
        ({"model": old, "unlabelled_file": more}, "--unlabelled_file goes with --teacher"),
        ({"teacher": old}, "give --model"),
        ({"model": old, "lora_rank": 2, "freeze_encoder": True}, "--freeze_encoder or --lora"),
        ({"teacher": old, "num_layers": 2}, "--num_layers is 2, but"),
        ({"teacher": old, "num_layers": 1, "train_file": strange}, "the label 'odd' is not"),
        ({"model": old, "keep_labels": True, "labels": "good,bad"}, "leaves out so-so"),
        ({"model": nano.model, "task": "text-classification", "keep_labels": True}, "has no text-"),
        ({"model": nano.model, "task": "fill-mask", "calibrate": True}, "not for fill-mask"),
    ]:
        assert message in command("finetune", **flags | changes, status=1).err
