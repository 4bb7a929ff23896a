"""Parts in a folder: resuming, never mixing, and Apache Beam."""

import contextlib
import errno
import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import apache_beam as beam
import keras
import pandas as pd
import pytest
from apache_beam.ml.inference.base import KeyedModelHandler, RunInference
from apache_beam.testing.util import assert_that, equal_to
from pyarrow import parquet

import keras_bert_zoo as zoo
from keras_bert_zoo.beam import ModelHandler
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.prediction.batch.parts import PartsFolder
from keras_bert_zoo.prediction.predictor import Predictor
from keras_bert_zoo.prediction.writers.parquet import PredictionWriter
from tests import processes
from tests.prediction.conftest import warehouse
from tests.samples import TEXTS, assert_same, model_for
from tests.server.servers import until

TWO_PROCESSES = "--direct_num_workers=2 --direct_running_mode=multi_processing"


@pytest.fixture
def predict(command, saved, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **changes):
        flags = {
            "model": saved(),
            "input_file": "in/*.parquet",
            "output_dir": "out",
            "num_shards": 4,
        }
        return command("predict", *arguments, **{n: v for n, v in (flags | changes).items() if v})

    return run


def rows_in(path):
    return parquet.read_table(path).to_pylist()


def assert_same_rows(path, expected):
    rows = rows_in(path)
    assert [row.pop("extra") for row in rows] == [row["extra"] for row in expected]
    assert_same(rows, [{n: v for n, v in row.items() if n != "extra"} for row in expected])


def in_one_file(predict, **flags):
    predict(output_dir=None, num_shards=None, output_file="whole.parquet", **flags)
    return rows_in("whole.parquet")


def parts_in(folder="out"):
    return {path.name: path.stat().st_mtime_ns for path in sorted(Path(folder).glob("part-*"))}


def test_a_full_disk_leaves_whole_parts_and_no_finished_one_is_redone(predict, monkeypatch):
    expected, note = in_one_file(predict), PredictionWriter.note

    def note_unless_full(writer, metadata):
        if len(parts_in()) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        note(writer, metadata)

    with monkeypatch.context() as patch:
        patch.setattr(PredictionWriter, "note", note_unless_full)
        assert "out: No space left" in predict(status=1).err
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == list(first := parts_in())
    assert json.loads(predict().out) == {"rows": 300, "errors": 0, "truncated": 0, "parts": 4}
    assert len(first) == 2 and first.items() <= parts_in().items()
    assert_same_rows("out", expected)
    assert [parquet.read_metadata(f"out/{name}").num_rows for name in parts_in()] == [75] * 4
    assert Path("out/_SUCCESS").exists()

    damaged, *others = parts_in().items()
    Path("out", damaged[0]).write_bytes(b"PAR1")
    predict()
    assert list(parts_in().items())[1:] == others and len(pd.read_parquet("out")) == 300


def test_two_jobs_are_never_mixed(predict, nano, table):
    predict()
    before = parts_in()
    keras.utils.set_random_seed(7)
    model_for("text-classification", nano.model).save_pretrained("other")
    assert "another model" in predict(model="other", status=1).err
    assert "another model" in predict(top_k=2, status=1).err
    assert "other flags" in predict(keep_columns="key", status=1).err
    assert "other flags" in predict(num_shards=5, status=1).err
    Path("in").rename("moved")
    assert "4 of 4 parts are finished" in predict(input_file="moved").err
    parquet.write_table(warehouse(130, seed=1), "moved/a.parquet")
    assert "another input" in predict(input_file="moved", status=1).err
    assert "is an input" in predict("--overwrite_output_dir", input_file="out", status=1).err
    assert parts_in() == before

    predict("--overwrite_output_dir", input_file="moved", num_shards=None)
    assert list(parts_in()) == ["part-00000-of-00001.parquet"] and len(rows_in("out")) == 300
    assert "holds a.parquet" in predict(input_file="out", output_dir="moved", status=1).err


def test_too_many_errors_leave_the_folder_unmarked(predict):
    Path("in.jsonl").write_text(('{"text": "good"}\n' * 74 + "{\n") * 4)
    assert "in.jsonl:75: " in predict(input_file="in.jsonl", status=1).err
    assert not Path("out/_SUCCESS").exists() and (before := parts_in())
    assert json.loads(predict(input_file="in.jsonl", max_error_share=0.02).out)["errors"] == 4
    assert before.items() <= parts_in().items()


def test_a_repeated_bundle_writes_no_row_twice(predict, monkeypatch):
    """FnApiRunner retries nothing, so each part is handed out twice here."""
    expected, missing, load, loads = (
        in_one_file(predict),
        PartsFolder.missing_parts,
        Predictor.load,
        [],
    )
    monkeypatch.setattr(PartsFolder, "missing_parts", lambda *given: missing(*given) * 2)
    monkeypatch.setattr(Predictor, "load", lambda *given: loads.append(1) or load(*given))
    assert json.loads(predict(beam_runner="FnApiRunner").out)["rows"] == 300 and len(loads) == 1
    assert_same_rows("out", expected)


def test_the_handler_works_in_a_pipeline_of_your_own(saved):
    expected = [(n, row["label"]) for n, row in enumerate(zoo.Predictor(saved())(TEXTS))]
    with beam.Pipeline("FnApiRunner") as pipeline:
        keyed = pipeline | beam.Create(enumerate(TEXTS))
        results = keyed | RunInference(KeyedModelHandler(ModelHandler(saved())))
        labels = results | beam.MapTuple(lambda key, result: (key, result.inference["label"]))
        assert_that(labels, equal_to(expected))


@pytest.mark.thorough
@pytest.mark.parametrize("task", ["text-classification", "token-classification", "embedding"])
def test_one_process_a_killed_one_and_beam_give_the_same_rows(
    predict, saved, task, tmp_path, monkeypatch
):
    parquet.write_table(warehouse(3000), "in/d.parquet", row_group_size=700)
    model, expected = saved(task), in_one_file(predict, model=saved(task))
    flags = [f"--model={model}", f"--input_file={tmp_path}/in", f"--output_dir={tmp_path}/out"]
    with processes.started(["-m", "keras_bert_zoo", "predict", *flags, "--num_shards=60"]) as (
        job,
    ):
        until(parts_in)
        job.send_signal(signal.SIGKILL)
    assert 0 < len(before := parts_in()) < 60 and not Path("out/_SUCCESS").exists()
    predict(model=model, num_shards=60)
    assert before.items() <= parts_in().items() and not list(Path("out").glob(".partial*"))
    assert_same_rows("out", expected)

    url = f"file://{tmp_path}"
    if task == "embedding":
        zoo.export(zoo.load(model), "export")
        model = f"{url}/export"
    opening = InputFile.open

    def open_unless_an_input(file):
        assert file.suffix != ".parquet", "the launcher reads the input"
        return opening(file)

    monkeypatch.setattr(InputFile, "open", open_unless_an_input)
    on_beam = {"beam_runner": "FnApiRunner", "beam_pipeline_options": TWO_PROCESSES}
    predict(model=model, output_dir=f"{url}/beam", **on_beam)
    assert_same_rows("beam", expected)


@pytest.mark.thorough
def test_a_write_that_the_system_refuses_names_its_cause(predict, saved, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    flags = [f"--model={saved()}", f"--input_file={tmp_path}/in", f"--output_dir={tmp_path}/out"]
    arguments = ["-B", "-m", "keras_bert_zoo", "predict", *flags]
    with processes.started(arguments, preexec_fn=limit_files, stderr=subprocess.PIPE) as (job,):
        printed = job.communicate()[1]
    assert job.returncode == 1 and printed.endswith("out: File too large.\n")
    assert not list(Path("out").glob("[!.]*"))


@pytest.mark.thorough
def test_a_killed_job_for_one_file_leaves_nothing(predict, saved, tmp_path):
    parquet.write_table(warehouse(20_000), "in/d.parquet")
    flags = [
        f"--model={saved()}",
        f"--input_file={tmp_path}/in",
        f"--output_file={tmp_path}/out/a.jsonl",
    ]
    with processes.started(["-m", "keras_bert_zoo", "predict", *flags]) as (job,):
        descriptors = Path(f"/proc/{job.pid}/fd")

        def has_written():
            with contextlib.suppress(OSError):
                inside = (
                    fd
                    for fd in descriptors.iterdir()
                    if fd.readlink().is_relative_to(tmp_path / "out")
                )
                return any(fd.stat().st_size for fd in inside)

        until(has_written)
        job.send_signal(signal.SIGKILL)
    assert not os.listdir("out")

    (leftover := Path("out/.partial-0123456789ab")).mkdir()  # of one that was killed as it copied
    (leftover / "a.jsonl").touch()
    Path("in/d.parquet").unlink()
    predict(output_dir=None, num_shards=None, output_file="out/a.jsonl")
    assert os.listdir("out") == ["a.jsonl"]
