"""With dropout and dynamic masking on, an interrupted run ends as one that was left alone."""

import errno
import os
import random
import signal
import subprocess
import time

import pytest
import tensorflow as tf

from keras_bert_zoo.cli import main
from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.formats import tensor_files
from tests import processes
from tests.samples import quick_only

pytestmark = [pytest.mark.integration, pytest.mark.unpatched]


def arguments(nano, folder, **changes):
    flags = {
        "model": nano.model,
        "input_file": nano.records,
        "train_batch_size": 8,
        "num_train_steps": 30,
        "learning_rate": 1e-2,
        "save_checkpoints_steps": 4,
        "eval_steps": 15,
        "output_dir": folder,
    }
    return ["pretrain", *(f"--{name}={value}" for name, value in (flags | changes).items())]


def result(folder):
    return [Folder.at(folder).fetch(n).read_bytes() for n in ("model.safetensors", "metrics.json")]


@pytest.fixture(scope="module")
def undisturbed(nano, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    assert main.run(arguments(nano, folder)) == 0
    return result(folder)


def send(number):
    return lambda: os.kill(os.getpid(), number)


def test_signals_damage_and_a_full_disk_change_nothing(
    command, nano, tmp_path, at_step, undisturbed, monkeypatch
):
    run, saved = arguments(nano, tmp_path), tmp_path / "checkpoints"
    at_step[5] = send(signal.SIGTERM)
    assert "saved after step 6" in command(*run, status=143).err
    assert "other flags or data" in command(*run, seed=1, status=1).err

    at_step[21] = send(signal.SIGINT)
    assert "Resuming after step 6" in command(*run, status=130).err
    assert sorted(os.listdir(saved)) == ["step-00000016", "step-00000020", "step-00000022"]

    newest = saved / "step-00000022/optimizer.safetensors"
    newest.write_bytes(newest.read_bytes()[:-1] + b"?")
    write = tensor_files.write

    def no_room(arrays, path, notes=None):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    at_step[26] = lambda: monkeypatch.setattr(tensor_files, "write", no_room)
    printed = command(*run, status=1).err
    assert "step-00000022/optimizer.safetensors is damaged" in printed
    assert "Resuming after step 20" in printed and "No space left on device" in printed

    monkeypatch.setattr(tensor_files, "write", write)
    assert "Resuming after step 24" in command(*run).err
    assert result(tmp_path) == undisturbed and not os.listdir(saved)


def test_a_run_behind_a_url_resumes_and_keeps_a_second_run_out(command, nano, at_step, undisturbed):
    for path in filter(os.path.isfile, nano.model.parent.rglob("*")):
        url = f"ram://bucket/{path.relative_to(nano.model.parent)}"
        tf.io.gfile.makedirs(os.path.dirname(url))
        tf.io.gfile.copy(str(path), url)
    inputs = {"model": "ram://bucket/model", "input_file": "ram://bucket/records"}
    run, statuses = arguments(nano, "ram://bucket/run", **inputs), []
    at_step[3] = lambda: statuses.append(main.run(run))
    at_step[9] = send(signal.SIGTERM)
    assert "another run is using this folder" in command(*run, status=143).err and statuses == [1]
    assert "Resuming after step 10" in command(*run).err
    assert result("ram://bucket/run") == undisturbed


def test_a_second_run_is_refused_while_the_first_is_alive(command, nano, tmp_path):
    with Folder.at(tmp_path).locked():
        assert "another run is using" in command(*arguments(nano, tmp_path), status=1).err


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(
    command, nano, tmp_path
):
    run = arguments(nano, tmp_path, learning_rate=1e30, save_checkpoints_steps=1)
    message = command(*run, status=1).err.splitlines()[-1]
    assert "at step 3. Lower the learning rate" in message
    assert max(os.listdir(tmp_path / "checkpoints")) == "step-00000002"


def test_finetune_resumes_with_its_best_epoch_and_its_patience(command, nano, tmp_path, at_step):
    (tmp_path / "train.csv").write_text("text,label\n" + "good,1\nbad,0\n" * 6)
    (tmp_path / "opposite.csv").write_text("text,label\ngood,0\nbad,1\n")
    flags = {
        "task": "text-classification",
        "model": nano.model,
        "train_file": tmp_path / "train.csv",
        "eval_file": tmp_path / "opposite.csv",
        "train_batch_size": 4,
        "num_train_epochs": 20,
        "learning_rate": 3e-2,
        "best_metric": "loss",
        "early_stopping_patience": 4,
        "keep_checkpoint_max": 1,
    }
    whole = command("finetune", **flags, output_dir=tmp_path / "whole").err
    at_step[12] = send(signal.SIGTERM)
    command("finetune", **flags, output_dir=tmp_path / "run", status=143)
    resumed = command("finetune", **flags, output_dir=tmp_path / "run").err
    assert "Resuming after step 13" in resumed and "Stopping early" in resumed
    assert result(tmp_path / "run") == result(tmp_path / "whole")
    last_epoch = [text.split("examples/s")[-1].splitlines()[0] for text in (whole, resumed)]
    assert last_epoch[0] == last_epoch[1]


def wait_until(condition, started):
    while not condition():
        assert all(process.poll() is None for process in started)
        time.sleep(0.0005)


@pytest.mark.parametrize("workers", quick_only([1, 2], thorough=[1]))
def test_a_run_that_is_killed_again_and_again_ends_bit_for_bit(nano, tmp_path, workers):
    def start(name):
        run = arguments(
            nano, tmp_path / name, num_train_steps=600, save_checkpoints_steps=25, eval_steps=200
        )
        return processes.started(
            *[["-m", "keras_bert_zoo", *run]] * workers, stderr=subprocess.DEVNULL
        )

    def steps(is_whole):
        folders = (tmp_path / "run/checkpoints").glob("step-*")
        return [int(f.name[5:]) for f in folders if (f / "checkpoint.json").exists() == is_whole]

    with start("whole") as started:
        assert [process.wait(600) for process in started] == [0] * workers
    rng = random.Random(0)
    moments = sorted(rng.sample(range(25, 400), 5 if workers == 1 else 2))
    for number, moment in enumerate(moments):
        moment = max([moment, *steps(True)])
        with start("run") as started:
            wait_until(lambda moment=moment: max(steps(True), default=0) > moment, started)
            if number == 2:  # in the middle of a save
                wait_until(lambda: max(steps(False), default=0) > max(steps(True)), started)
            else:
                time.sleep(rng.uniform(0, 0.2))
            started[number % workers].kill()
            assert all(process.wait(300) != 0 for process in started)
        assert number != 2 or max(steps(False)) > max(steps(True))
    with start("run") as started:
        assert [process.wait(600) for process in started] == [0] * workers
    assert result(tmp_path / "run") == result(tmp_path / "whole")
