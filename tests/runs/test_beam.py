import sys

import pytest

from keras_bert_zoo.files.storage import Folder
from keras_bert_zoo.pretraining import beam_shards, chunks
from tests import toy
from tests.runs.test_prepare import contents

pytestmark = pytest.mark.integration

HERE = {"beam_runner": "FnApiRunner"}


@pytest.fixture
def prepare(command, nano, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "SHARD_CHARACTERS", 1000)
    (tmp_path / "corpus/part").mkdir(parents=True)
    for name, count in (("b.txt", 30), ("part/a.txt", 20), (".hidden", 5)):
        (tmp_path / "corpus" / name).write_text(toy.text(count))

    def run(output_dir, **changes):
        flags = {"input_file": tmp_path / "corpus", "tokenizer": nano.model, "masking": "static"}
        return command("prepare", output_dir=output_dir, held_out_share=0.2, **flags | changes)

    return run


@pytest.fixture
def expected(prepare, tmp_path):
    prepare(tmp_path / "local", num_workers=1)
    assert len(list(tmp_path.glob("local/*.tfrecord"))) > 3
    return records(tmp_path / "local")


def records(folder):
    return {name: content for name, content in contents(folder).items() if name.name != ".lock"}


def test_two_processes_write_the_local_bytes_between_urls(prepare, expected, tmp_path):
    (tmp_path / "out/.partial-0123456789ab").mkdir(parents=True)
    (tmp_path / "out/.partial-0123456789ab/left.part").write_text("of a run that was killed")
    options = "--direct_num_workers=2 --direct_running_mode=multi_processing"
    corpus = f"file://{tmp_path}/corpus/"
    prepare(f"file://{tmp_path}/out", input_file=corpus, **HERE, beam_pipeline_options=options)
    assert records(tmp_path / "out") == expected


def test_the_workers_read_a_corpus_of_many_files(prepare, expected, tmp_path, monkeypatch):
    stage = beam_shards.stage_documents

    def noting(source, corpus, staging_dir):
        (tmp_path / f"read-{len(corpus.files)}-{source}").touch()
        stage(source, corpus, staging_dir)

    monkeypatch.setattr(beam_shards, "_BLOCK_CHARACTERS", 700)
    monkeypatch.setattr(beam_shards, "stage_documents", noting)
    prepare(tmp_path / "out", **HERE)
    assert sorted(path.name for path in tmp_path.glob("read-*")) == ["read-1-0", "read-1-1"]
    assert records(tmp_path / "out") == expected


def test_repeated_and_cut_off_bundles_leave_no_trace(prepare, expected, tmp_path, monkeypatch):
    write_json, cut = Folder.write_json, []

    def dying_once_for_each(folder, name, value):
        if "stem" not in value or value["stem"] in cut:
            return write_json(folder, name, value)
        cut.append(value["stem"])
        for written in folder.names():
            folder.fetch(written).write_bytes(b"half")
        folder.fetch(name).write_text('{"stem": ')

    run = beam_shards._run
    monkeypatch.setattr(Folder, "write_json", dying_once_for_each)
    monkeypatch.setattr(
        beam_shards,
        "_run",
        lambda runner, staging_dir, stems: run(runner, staging_dir, stems * 3),
    )
    prepare(tmp_path / "out", **HERE, beam_pipeline_options="direct_num_workers=1,job_name=a")
    assert len(cut) > 3 and records(tmp_path / "out") == expected


def test_a_failed_pipeline_leaves_the_earlier_records(prepare, expected, tmp_path, monkeypatch):
    again = {"overwrite_output_dir": True, "status": 1, **HERE}
    (tmp_path / "empty.txt").write_text("\u200b\n\n" * 9)
    printed = prepare(tmp_path / "local", input_file=tmp_path / "empty.txt", **again)
    assert "too few tokens" in printed.err and "Traceback" not in printed.err
    run = beam_shards._run
    monkeypatch.setattr(
        beam_shards,
        "_run",
        lambda runner, staging_dir, stems: run(runner, staging_dir, stems[1:]),
    )
    assert "ended without train-00000." in prepare(tmp_path / "local", seed=1, **again).err
    assert records(tmp_path / "local") == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"beam_runner": "Nobody"}, "FlinkRunner"),
        ({"beam_pipeline_options": "--a=b"}, "goes with --beam_runner"),
        (HERE | {"num_workers": 2}, "--num_workers counts local"),
        (HERE | {"beam_pipeline_options": "--direct_workers=2"}, "no option direct_workers"),
        (HERE | {"beam_pipeline_options": "--direct_num_workers=two"}, "refuses a value"),
        (HERE | {"beam_pipeline_options": "--runner=FlinkRunner"}, "--beam_runner alone"),
        (HERE | {"beam_pipeline_options": "--environment_type=PROCESS"}, "process_command is req"),
        (HERE | {"beam_pipeline_options": "--job_name='a"}, "No closing quotation"),
    ],
)
def test_flags_that_would_be_ignored_are_refused(prepare, tmp_path, flags, message):
    assert message in prepare(tmp_path / "out", status=1, **flags).err
    assert not (tmp_path / "out").exists()


def test_without_beam_the_install_line_is_given(prepare, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam.options.pipeline_options", None)
    assert "pip install 'keras-bert-zoo[beam]'" in prepare(tmp_path / "out", status=1, **HERE).err
