"""Pipes, a full disk and a kill: one message, and nothing left behind."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest
import tensorflow as tf

import keras_bert_zoo as zoo
from tests import processes, toy

pytestmark = pytest.mark.integration


@contextlib.contextmanager
def files_of_at_most(size):
    """Past that size, a write fails as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_in_export_and_prepare(command, nano, tmp_path):
    with files_of_at_most(2000):
        exported = command("export", model=nano.model, export_dir=tmp_path / "a", status=1)
        flags = {"input_file": nano.corpus, "tokenizer": nano.model, "output_dir": tmp_path / "b"}
        prepared = command("prepare", **flags, status=1)
    assert exported.err.splitlines()[-1] == f"Error: {tmp_path}/a: File too large."
    assert prepared.err == f"Error: {tmp_path}/b: File too large.\n"
    assert not list(tmp_path.glob("*/.partial*"))


def test_a_pipe_is_read_and_the_log_behind_standard_output_keeps_its_lines(nano, tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    arguments = ["predict", f"--model={nano.model}", "--output_file=/dev/stdout"]
    with (tmp_path / "log").open("a") as log:
        subprocess.run(
            [sys.executable, "-m", "keras_bert_zoo", *arguments],
            input=b"id,text\n1,good [MASK]\n2,bad\n",
            stdout=log,
            check=True,
        )
    earlier, *lines = (tmp_path / "log").read_text().splitlines()
    assert earlier == "earlier" and [json.loads(line)["mask_count"] for line in lines] == [1, 0]


def test_a_pipe_that_the_shell_names_is_read_once(command, nano):
    reading, writing = os.pipe()
    os.write(writing, b"good\n\nbad\n")
    os.close(writing)
    printed = command("predict", model=nano.model, input_file=f"/dev/fd/{reading}")
    assert len(printed.out.splitlines()) == 3 and f"/dev/fd/{reading}: UTF-8" in printed.err


def test_a_closed_standard_output():
    line = f"{sys.executable} -m keras_bert_zoo models >&-"
    finished = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (1, "Error: standard output is closed.\n")


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("it did not happen")


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("victim", "number", "message"),
    [
        ("prepare", signal.SIGTERM, "Stopped by SIGTERM.\n"),
        ("prepare", signal.SIGKILL, None),
        ("worker", signal.SIGKILL, "Error: a worker process was killed"),
    ],
)
def test_a_killed_prepare_leaves_no_worker_and_no_partial_folder(
    nano, tmp_path, victim, number, message
):
    (tmp_path / "corpus.txt").write_text((toy.text(400) + "\n") * 300)
    flags = {"input_file": tmp_path / "corpus.txt", "tokenizer": nano.model, "num_workers": 2}
    given = (
        f"--{name}={value}" for name, value in (flags | {"output_dir": tmp_path / "o"}).items()
    )
    with processes.started(["-m", "keras_bert_zoo", "prepare", *given], stderr=subprocess.PIPE) as (
        process,
    ):
        children = psutil.Process(process.pid).children

        def workers():
            return [
                c for c in children() if "LokyProcess" in str(c.cmdline()) and c.num_threads() > 1
            ]

        wait_until(lambda: len(workers()) == 2)
        time.sleep(1)  # so that they are at work
        everyone = children()
        (workers()[0] if victim == "worker" else process).send_signal(number)
        printed = process.stderr.read()
        wait_until(lambda: all(map(is_gone, everyone)))
    assert message is None or (printed.startswith(message) and printed.count("\n") == 1), printed
    assert not list(tmp_path.glob("o/.partial*"))


def test_a_text_is_tokenized_only_as_far_as_it_is_read(nano, caplog):
    tokenizer = zoo.Tokenizer.from_pretrained(nano.model, max_seq_length=8)
    texts = ["good food " * 9999, " " * 9999 + "we go far " * 999, "x" * 999 + " is bad", "fine"]
    starts = tokenizer.starts(texts)
    assert len(starts[0].numpy()) == 128 and not caplog.text
    for pair in ({}, {"text_pair": texts[::-1]}):
        inputs = {"text": texts} | pair
        whole = tokenizer.windows({name: tf.constant(column) for name, column in inputs.items()})
        cut = tokenizer.windows({name: tokenizer.starts(column) for name, column in inputs.items()})
        for kept, expected in zip(*map(tf.nest.flatten, (cut[:3], whole[:3])), strict=True):
            assert kept.numpy().tolist() == expected.numpy().tolist()
        assert cut.truncated.numpy().tolist() == whole.truncated.numpy().tolist()
    assert len(tokenizer.starts([" " * 3_000_000 + "good"])[0].numpy()) == 2**20
    assert "is truncated there" in caplog.text


def test_the_share_of_cut_rows_is_a_plain_number(command, nano, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\n" + f"{'go ' * 9},1\n{'we ' * 9},2\n" * 5)
    flags = {"task": "regression", "model": nano.model, "train_file": tmp_path / "a.csv"}
    printed = command("finetune", "--dry_run", **flags, max_seq_length=6, output_dir=tmp_path / "o")
    assert "100% of the training rows are truncated" in printed.err
