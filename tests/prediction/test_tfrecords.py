"""`predict` and `finetune` on TFRecords."""

import json

import pytest
from pyarrow import parquet

from tests import real_data, tfrecords, toy
from tests.samples import TEXTS, assert_same, write_rows

ROWS = [
    {"hash": b"\xff" + bytes([n]), "key": 2**60 + n, "sizes": [n, 1], "text": toy.WORDS[n % 9]}
    | {"tiles": [b"\xfe", b"\x80" + bytes([n])]}
    for n in range(50)
]


def test_features_are_kept_beside_the_outputs_in_parts_and_on_beam(command, saved, tmp_path):
    flags = {"model": saved(), "input_file": tfrecords.write_shards(tmp_path / "in", ROWS, 4)}
    lines = list(map(json.loads, command("predict", **flags).out.splitlines()))
    assert [line["hash"] for line in lines] == [row["hash"].hex() for row in ROWS]
    assert lines[1]["tiles"] == ["fe", "8001"]
    for name, more in (("here", {}), ("beam", {"beam_runner": "FnApiRunner"})):
        command("predict", **flags, **more, output_dir=tmp_path / name, num_shards=4)
        written = parquet.read_table(tmp_path / name).to_pylist()
        assert [{key: row[key] for key in ROWS[0]} for row in written] == ROWS
        assert_same([row["score"] for row in written], [line["score"] for line in lines])

    first, *others = sorted((tmp_path / "here").glob("part-*"))
    content, times = first.read_bytes(), [path.stat().st_mtime_ns for path in others]
    first.unlink()
    (tmp_path / "here/_SUCCESS").unlink()
    command("predict", **flags, output_dir=tmp_path / "here", num_shards=4)
    assert first.read_bytes() == content and times == [p.stat().st_mtime_ns for p in others]


@pytest.mark.parametrize("name", ["out.tfrecord", "out.tfrecords.gz"])
def test_tensorflow_reads_the_records_that_predict_writes(command, saved, tmp_path, name):
    rows = [ROWS[n] | {"text": text} for n, text in enumerate(TEXTS)]
    flags = {
        "model": saved("token-classification"),
        "input_file": tfrecords.write(tmp_path / "in.tfrecord", rows),
    }
    lines = list(map(json.loads, command("predict", **flags).out.splitlines()))
    command("predict", **flags, output_file=tmp_path / name)
    assert any(line["entities"] for line in lines)
    for row, line, record in zip(rows, lines, tfrecords.read(tmp_path / name), strict=True):
        assert (record["hash"], record["key"]) == ([row["hash"]], [row["key"]])
        assert record.get("entities/start", []) == [e["start"] for e in line["entities"]]
        assert record["truncated"] == [0]


@pytest.mark.thorough
def test_banking77_in_gzipped_shards_gives_the_model_of_its_csv(command, nano, tmp_path):
    rows = real_data.labelled_rows("banking77/train.csv")[::20]
    records = [{"text": text, "label": label} for text, label in rows]
    sources = (
        write_rows(tmp_path / "a.csv", rows),
        tfrecords.write_shards(tmp_path / "b", records, 5),
    )
    flags = {"model": nano.model, "task": "text-classification", "num_train_epochs": 1}
    for source in sources:
        command("finetune", **flags, train_file=source, output_dir=f"{source}-run")
    first, second = (tmp_path / f"{source.name}-run/model.safetensors" for source in sources)
    assert first.read_bytes() == second.read_bytes()
