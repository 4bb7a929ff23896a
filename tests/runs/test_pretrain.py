import json
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_bert_zoo as zoo
from keras_bert_zoo.cli.parsing import RECIPES
from keras_bert_zoo.training.step import TrainingStep
from tests import toy
from tests.pretraining import original_records
from tests.samples import assert_same

pytestmark = pytest.mark.integration


@pytest.fixture
def flags(nano, tmp_path):
    return {"model": nano.model, "input_file": nano.records, "output_dir": tmp_path / "run"}


def test_text_is_enough_to_pretrain_from_scratch_and_finetune_accepts_the_result(
    command, nano, tmp_path
):
    run = tmp_path / "run"
    start = {"architecture": "1-16-2", "tokenizer": nano.model, "input_file": nano.corpus}
    printed = command(
        "pretrain", **start, num_train_steps=60, eval_steps=20, learning_rate=2e-2, output_dir=run
    )
    metrics = json.loads((run / "metrics.json").read_text())
    assert printed.err.count("val_masked_lm_perplexity") == 3
    assert metrics["masked_lm_perplexity"] < 20  # of 90 tokens, the corpus uses 13
    assert "from scratch" in (run / "README.md").read_text()
    assert "finished already" in command("pretrain", flagfile=run / "run.flags").err
    assert len(zoo.load(run).predict(["we [MASK] there"])[0][0]) == 5
    (tmp_path / "a.csv").write_text("text,label\ngood,1\nbad,0\n")
    data = {"train_file": tmp_path / "a.csv", "eval_file": tmp_path / "a.csv"}
    command(
        "finetune",
        "--dry_run",
        model=run,
        task="text-classification",
        **data,
        output_dir=tmp_path / "next",
    )


def test_two_lengths_make_one_run_with_one_schedule(command, flags, nano, tmp_path, monkeypatch):
    command(
        "prepare",
        input_file=nano.corpus,
        tokenizer=nano.model,
        max_seq_length=48,
        output_dir=tmp_path / "long",
    )
    taken, call = [], TrainingStep.__call__

    def noting(step, *arguments):
        result = call(step, *arguments)
        taken.append((result.sums["rows"], int(step.optimizer.iterations)))
        return result

    monkeypatch.setattr(TrainingStep, "__call__", noting)
    phases = {
        "phase2_input_file": tmp_path / "long",
        "phase2_share": 0.25,
        "phase2_train_batch_size": 1,
    }
    printed = command(
        "pretrain",
        **flags,
        **phases,
        train_batch_size=2,
        num_train_steps=12,
        num_warmup_steps=2,
        steps_per_execution=5,
    )
    assert [step for _, step in taken] == [5, 9, 12] and taken[-1][0] == 3
    assert "up to 48 tokens" in printed.err
    assert "next_sentence_accuracy" in printed.out
    events = EventAccumulator(str(flags["output_dir"] / "tensorboard/train")).Reload()
    rates = {
        e.step: np.frombuffer(e.tensor_proto.tensor_content, "f")[0]
        for e in events.Tensors("learning_rate")
    }
    assert rates == pytest.approx({5: 0.8e-4, 12: 0.1e-4})


def test_the_originals_records_and_several_corpora_are_read(command, flags, nano, tmp_path):
    for name, length in (("a", 24), ("b", 40)):
        command(
            "prepare",
            input_file=nano.corpus,
            tokenizer=nano.model,
            masking="static",
            dupe_factor=1,
            max_seq_length=length,
            output_dir=tmp_path / name,
        )
    original_records.write(tmp_path / "examples", original_records.read(tmp_path / "a"))
    ours, theirs = (
        json.loads(command("evaluate", model=nano.model, eval_file=tmp_path / name).out)
        for name in ("a", "examples")
    )
    assert_same(theirs, ours)
    both = f"{tmp_path / 'examples'},{tmp_path}/b/*.tfrecord"
    printed = command("pretrain", **flags | {"input_file": both}, eval_file=both, objective="ltr")
    counts = [len(original_records.read(tmp_path / name)["input_ids"]) for name in "ab"]
    assert json.loads(printed.out)["examples"] == sum(counts)


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("cut", "train-00000.tfrecord: the file is truncated"),
        ("cut, no index", "train-00000.tfrecord: the file is truncated"),
        ("unfinished", "`prepare` did not finish"),
        ("vocabulary", "records: the records were made with another vocabulary"),
        ("vocabulary, no index", "records: the records were made with another vocabulary"),
        ("no pairs", "have no pairs"),
    ],
)
def test_bad_records_are_refused_before_training(
    command, flags, micro, nano, tmp_path, fault, message
):
    folder = flags["input_file"] = shutil.copytree(nano.records, tmp_path / "records")
    if "no index" in fault:
        (folder / "train-00000.sizes").unlink()
    if "cut" in fault:
        cut_off(folder / "train-00000.tfrecord")
    if fault == "unfinished":
        (folder / "records.json").unlink()
    if "vocabulary" in fault:
        flags["model"] = micro()
    if fault == "no pairs":
        flags |= {"input_file": nano.corpus, "objective": "mlm_nsp", "packing": "doc_sentences"}
    assert message in command("pretrain", **flags, status=1).err.splitlines()[-1]
    assert not flags["output_dir"].exists()


@pytest.mark.parametrize(
    "recipe", sorted(path.stem for path in RECIPES.glob("*-pretraining.flags"))
)
def test_every_recipe_passes_a_dry_run_and_gives_way_to_other_flags(
    command, nano, tmp_path, recipe
):
    start = {"architecture": "1-16-2", "tokenizer": nano.model, "input_file": nano.corpus}
    printed = command(
        "pretrain",
        "--dry_run",
        recipe=recipe,
        **start,
        num_train_steps=7,
        output_dir=tmp_path / "run",
    )
    assert "7 steps of mlm" in printed.err and not (tmp_path / "run").exists()


def test_a_masked_word_is_learnt_from_its_context(command, nano, tmp_path):
    """Each document repeats one word. All are as common, so a bias alone has a perplexity of 12."""
    documents = (" ".join([word] * 14) for word in toy.WORDS * 20)
    (tmp_path / "corpus.txt").write_text("\n\n".join(documents))
    flags = {"architecture": "1-16-2", "tokenizer": nano.model, "max_seq_length": 16}
    flags |= {"input_file": tmp_path / "corpus.txt", "eval_file": tmp_path / "corpus.txt"}
    flags |= {"num_train_steps": 300, "learning_rate": 1e-2, "output_dir": tmp_path / "run"}
    assert json.loads(command("pretrain", **flags).out)["masked_lm_perplexity"] < 2


def test_a_run_from_a_checkpoint_reports_the_perplexity_before_and_after(command, nano, tmp_path):
    (held_out := tmp_path / "held-out.txt").write_text(toy.text(4, seed=1))
    flags = {"input_file": nano.corpus, "eval_file": held_out, "max_seq_length": 24}
    flags |= {"num_train_steps": 10, "learning_rate": 1e-2}
    first = json.loads(
        command("pretrain", model=nano.model, **flags, output_dir=tmp_path / "a").out
    )
    printed = command("pretrain", model=tmp_path / "a", **flags, output_dir=tmp_path / "b")
    before, after = (m["masked_lm_perplexity"] for m in (first["before"], first))
    assert (
        before > after == pytest.approx(json.loads(printed.out)["before"]["masked_lm_perplexity"])
    )
    assert f"perplexity: {after:.2f} before this run" in printed.err
    assert "before" in (tmp_path / "b/README.md").read_text().lower()
