"""Each output keeps its input's columns, and a bad row costs only itself."""

import csv
import json

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import keras_bert_zoo as zoo
from keras_bert_zoo.backend import arrays
from tests.samples import SAMPLES, assert_same

pytestmark = pytest.mark.eager


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def json_lines(text):
    return list(map(json.loads, text.splitlines()))


def test_parquet_keeps_each_type_and_joins_back(command, saved, table):
    command("predict", model=saved(), input_file="in", output_file="out.parquet")
    written = parquet.read_table("out.parquet")
    assert written.select(table.column_names).to_pydict() == table.to_pydict()
    assert written.schema.types[: table.num_columns] == table.schema.types
    assert json.loads(written.schema.metadata[b"labels"]) == ["bad", "good", "so-so"]
    expected = zoo.load(saved()).predict(table["text"].to_pylist())
    assert_same(np.stack(pd.read_parquet("out.parquet").probabilities), expected)
    joined = "select count(*) from 'in/*.parquet' join 'out.parquet' using (key, text, hash)"
    assert duckdb.sql(joined).fetchone() == (300,)


@pytest.mark.parametrize("task", SAMPLES)
def test_parquet_has_the_rows_of_json_lines_for_every_task(command, saved, task, tmp_path):
    rows = [{"n": n} | row for n, row in enumerate(arrays.transpose(SAMPLES[task].x))]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows) + "{oh\n")
    flags = {"model": saved(task), "input_file": "in.jsonl", "max_error_share": 0.5}
    *lines, bad = json_lines(command("predict", **flags).out)
    command("predict", **flags, output_file="out.parquet")
    *stored, stored_bad = parquet.read_table("out.parquet").to_pylist()
    assert_same(stored, [line | {"error": None} for line in lines])
    assert [{name: line[name] for name in rows[0]} for line in lines] == rows
    assert {name: value for name, value in stored_bad.items() if value is not None} == bad
    assert len(pd.read_parquet("out.parquet")) == len(duckdb.sql("from 'out.parquet'").fetchall())


def test_json_lines_keep_the_key_and_the_outputs_names(command, saved, table):
    parquet.write_table(table.append_column("label", table["shop"]), "in.parquet")
    row = json_lines(command("predict", model=saved(), input_file="in.parquet").out)[1]
    assert (row["key"], row["hash"], row["price"]) == (2**60 + 1, "ff000001", "0.01")
    assert row["input_label"] == "s1" and row["label"] in ("bad", "good", "so-so")
    assert row["extra"] == {"sizes": [1, None], "rate": "Infinity"}


@pytest.mark.parametrize("name", ["out.parquet", "out.csv", "out.jsonl"])
def test_keep_columns_chooses_fewer_also_between_urls(command, saved, table, tmp_path, name):
    flags = {"model": saved(), "input_file": f"file://{tmp_path}/in/*.parquet"}
    command("predict", **flags, output_file=f"file://{tmp_path}/{name}", keep_columns="Shop,key")
    read = {"t": pd.read_parquet, "v": pd.read_csv, "l": lambda n: pd.read_json(n, lines=True)}
    frame = read[name[-1]](name)
    assert list(frame)[:3] == ["shop", "key", "label"] and "text" not in frame
    assert frame.key.tolist() == table["key"].to_pylist()
    assert 'no column "ky"' in command("predict", **flags, keep_columns="ky", status=1).err


def test_a_json_columns_type_holds_all_its_values(command, saved, tmp_path, monkeypatch):
    monkeypatch.setattr("keras_bert_zoo.prediction.batch.inputs._ROWS_AT_ONCE", 2)
    columns = {
        "late": [None, None, None, 7],
        "number": [1, 2, 2.5, 3],
        "mixed": [1, 2, "x", [3]],
        "nested": [{"a": 1}, None, {"b": ["\ud83d"]}, {}],
        "text": ["a", "b", "c\ud83d", "d"],
    }
    rows = arrays.transpose(columns)
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    command("predict", model=saved(), input_file="in.jsonl", output_file="out.parquet")
    written = parquet.read_table("out.parquet").to_pydict()
    assert written["late"] == columns["late"] and written["number"] == columns["number"]
    assert written["mixed"] == ["1", "2", "x", "[3]"] and written["text"][2] == "c?"
    assert json.loads(written["nested"][2]) == {"b": ["?"]}


BAD = {
    "in.jsonl": (
        b'{"id": 0, "text": "good"}\n',
        [b"{oh\n", b"7\n", b'{"text": ["a"]}\n', b'{"id": 1}\n', b'{"text": "\xff"}\n'],
    ),
    "in.csv": (b"0,good\n", [b"1,good,food\n", b"2,\xff\n"]),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_row_gets_an_error_until_there_are_too_many(command, saved, tmp_path, name):
    (good, bad), header = BAD[name], b"id,text\n" * name.endswith("csv")
    flags = {"model": saved(), "input_file": name, "encoding": "utf-8", "output_file": "out.csv"}
    (tmp_path / name).write_bytes(header + b"".join(good * 50 + line for line in bad))
    assert f"{name}:{51 + bool(header)}: " in command("predict", **flags, status=1).err
    assert not (tmp_path / "out.csv").exists()

    (tmp_path / name).write_bytes(header + b"".join(good * 99 + line for line in bad))
    assert f"Errors: {len(bad)}." in command("predict", **flags).err
    with open("out.csv") as stream:
        rows = list(csv.DictReader(stream))
    for number, row in enumerate(rows, 1):
        where = f"{name}:{number + bool(header)}: "
        assert (row["error"].startswith(where), bool(row["label"])) == (
            number % 100 == 0,
            number % 100 > 0,
        )
    assert len(rows) == 100 * len(bad)


def test_a_row_that_an_export_refuses_fails_alone(command, saved):
    zoo.export(zoo.load(saved("token-classification")), "export", max_characters=50, max_rows=8)
    texts = ["good food"] * 200 + ["bad " * 20, None]
    parquet.write_table(pa.table({"text": texts}), "in.parquet")
    *good, long, null = json_lines(command("predict", model="export", input_file="in.parquet").out)
    assert len(good) == 200 and all("entities" in row for row in good)
    assert "row 201" in long["error"] and "--max_characters" in long["error"]
    assert null == {"text": None, "error": 'in.parquet: row 202: "text" is missing or null.'}


def test_an_array_keeps_the_place_of_a_bad_row(command, saved):
    parquet.write_table(pa.table({"text": [None, "good"]}), "in.parquet")
    flags = {"model": saved("embedding"), "input_file": "in.parquet", "max_error_share": 0.5}
    command("predict", **flags, output_file="out.npy")
    assert np.isnan(np.load("out.npy")).all(axis=1).tolist() == [True, False]
