"""Nothing is removed that a run did not write, and nothing is replaced unasked."""

import json
import shutil

import pytest

from keras_bert_zoo.files import flagfiles

pytestmark = pytest.mark.integration

MINE = '{"mine": true}'


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(MINE)
    return [folder / name for name in names]


def are_untouched(paths):
    return all(path.read_text() == MINE for path in paths)


@pytest.fixture
def flags(nano, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\n" + "good,x y\nbad,y\nfine,x\n" * 3)
    flags = {"task": "multi-label-classification", "model": nano.model, "label_separator": " "}
    return flags | {"train_file": tmp_path / "a.csv", "output_dir": tmp_path / "run"}


@pytest.mark.parametrize(
    "name", ["metrics.json", "loss.png", "run.flags", "run.json", "merges.txt"]
)
def test_a_file_of_the_users_with_one_of_our_names_stops_a_run_before_it_trains(
    command, flags, name
):
    mine = put(flags["output_dir"], name)
    printed = command("finetune", **flags, status=1)
    assert f"already holds {name}" in printed.err and "Epoch" not in printed.err
    assert are_untouched(mine) and list(flags["output_dir"].iterdir()) == mine


@pytest.mark.eager
def test_with_the_overwrite_flag_a_run_replaces_our_names_and_removes_nothing_else(command, flags):
    run = flags["output_dir"]
    kept = put(run, "thesis.txt", "notes/a.txt", "checkpoints/step-final/weights", ".partial-mine")
    kept += put(run, "tensorboard/train/events.out.tfevents.1.host.2.0.v2", "predictions.json")
    put(run, "metrics.json", "added_tokens.json")
    foreign = {"format_version": 1, "fingerprint": "0" * 64, "files": ["thesis.txt", "notes"]}
    (run / "run.json").write_text(json.dumps(foreign))
    printed = command("finetune", "--overwrite_output_dir", **flags, num_train_epochs=1)
    assert are_untouched(kept) and "2 labels: x (" in printed.err
    assert "f1" in json.loads((run / "metrics.json").read_text())
    assert json.loads((run / "added_tokens.json").read_text()) == {}
    assert "finished already" in command("finetune", flagfile=run / "run.flags").err

    again = flags | {"model": run}
    assert "is an input" in command("finetune", "--overwrite_output_dir", **again, status=1).err
    put(run, "checkpoints/step-00000001/mine.h5")
    printed = command("finetune", "--overwrite_output_dir", **flags, status=1)
    assert "named like a run's checkpoint" in printed.err


@pytest.mark.parametrize("value", [" ", "a\nb", " a", '" "', '"a"', "a=b", "\udcff", "", "#"])
def test_a_flagfile_gives_back_any_value(tmp_path, value):
    (tmp_path / "a.flags").write_text(flagfiles.render({"name": value}))
    assert list(flagfiles.expanded([f"--flagfile={tmp_path}/a.flags"]))[1][1] == f"--name={value}"


@pytest.mark.parametrize("name", ["predict", "features"])
@pytest.mark.parametrize("target", ["model/config.json", "model/vocab.txt", "a.txt", "link", "f"])
def test_an_output_file_is_never_an_input(command, nano, tmp_path, name, target):
    shutil.copytree(nano.model, tmp_path / "model")
    (tmp_path / "a.txt").write_text("good\n")
    (tmp_path / "link").hardlink_to(tmp_path / "a.txt")
    (tmp_path / "f").write_text(f"--model={tmp_path}/model\n--input_file={tmp_path}/*.txt\n")
    before = (tmp_path / target).read_bytes()
    printed = command(name, flagfile=tmp_path / "f", output_file=tmp_path / target, status=1)
    assert "is an input" in printed.err and (tmp_path / target).read_bytes() == before


@pytest.mark.eager
def test_evaluate_replaces_its_own_scores_and_nobody_elses(command, tmp_path):
    (tmp_path / "a.conll").write_text("Oslo B-LOC\n")
    flags = {"task": "token-classification", "output_dir": tmp_path}
    flags |= {"eval_file": tmp_path / "a.conll", "predictions_file": tmp_path / "a.conll"}
    mine = put(tmp_path, "metrics.json")
    assert "--overwrite_output_dir" in command("evaluate", **flags, status=1).err
    assert are_untouched(mine)
    command("evaluate", "--overwrite_output_dir", **flags)
    command("evaluate", **flags)
    assert json.loads(mine[0].read_text())["f1"] == 1


@pytest.mark.parametrize("name", ["vocab", "prepare", "convert"])
def test_the_other_commands_keep_the_same_rule(command, nano, tmp_path, name):
    flags = {
        "vocab": {"input_file": nano.corpus, "vocab_size": 100},
        "prepare": {"input_file": nano.corpus, "tokenizer": nano.model, "max_seq_length": 24},
        "convert": {"model": nano.model},
    }[name] | {"output_dir": tmp_path}
    ours, kept = put(tmp_path, "tokenizer_config.json"), put(tmp_path, "thesis.tfrecord")
    assert "already holds tokenizer_config.json" in command(name, **flags, status=1).err
    assert are_untouched(ours)
    listing = {"format_version": 1, "vocabulary": "", "files": {"thesis.tfrecord": ""}}
    (tmp_path / "records.json").write_text(json.dumps(listing))
    command(name, "--overwrite_output_dir", **flags)
    assert are_untouched(kept) and not are_untouched(ours)
    flags |= {"model": tmp_path} if name == "convert" else {"input_file": tmp_path / "vocab.txt"}
    if name != "prepare":
        assert "is an input" in command(name, "--overwrite_output_dir", **flags, status=1).err


@pytest.mark.eager
def test_predict_keeps_every_cell_whatever_its_column_is_named(command, nano, tmp_path):
    (tmp_path / "a.csv").write_text(",text,note,Note,note,\n7,good,a,b,c,d\n8,,,,,e\n")
    (tmp_path / "b.jsonl").write_text('{"text": "bad"}\n{"text": "far", "tokens": 1}\n')
    files = {
        "input_file": f"{tmp_path}/a.csv,{tmp_path}/b.jsonl",
        "output_file": tmp_path / "o.csv",
    }
    command("predict", model=nano.model, **files)
    rows = [line.split(",")[:8] for line in (tmp_path / "o.csv").read_text().splitlines()]
    assert list(map(",".join, rows)) == [
        ",text,note,Note,note,,tokens,predicted_tokens",
        "7,good,a,b,c,d,,[]",
        "8,,,,,e,,[]",
        ",bad,,,,,,[]",
        ",far,,,,,1,[]",
    ]
