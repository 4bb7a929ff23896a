"""Tables as Spark, Hive and DuckDB write them, in and out."""

import datetime
import json
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import dataset, parquet

from tests.prediction.conftest import warehouse

pytestmark = pytest.mark.eager


@pytest.fixture
def predict(command, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda **flags: command("predict", model=saved(), **flags)


def rows_in(printed):
    return list(map(json.loads, printed.out.splitlines()))


def test_sparks_times_keep_their_dates_in_microseconds(predict):
    times = [datetime.datetime(9999, 12, 31, 23, 59, 59), datetime.datetime(1, 1, 1), None]
    table = pa.table({"text": ["good"] * 3, "until": times, "all": [times] * 3})
    parquet.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True)
    predict(input_file="in.parquet", output_file="out.parquet")
    assert parquet.read_schema("out.parquet").field("until").type == pa.timestamp("us")
    assert duckdb.sql("select until, \"all\" from 'out.parquet'").fetchall() == [
        (t, times) for t in times
    ]


def test_a_value_that_python_lacks_is_read_and_kept(predict):
    last, stamp = 253_402_300_799 * 10**6, pa.timestamp("us", "Asia/Tokyo")
    table = pa.table(
        {
            "text": pa.array([b"good", b"bad \xff"]).view(pa.string()),
            "until": pa.array([last, 0], stamp),
            "nested": pa.array([[{"at": last}], []], pa.list_(pa.struct([("at", stamp)]))),
            "day": pa.array([2**31 - 1, 0], pa.int32()).view(pa.date32()),
        }
    )
    parquet.write_table(table, "in.parquet")
    first, second = rows_in(predict(input_file="in.parquet"))
    assert first["until"].startswith("10000-01-01 08:59:59") and second["day"] == "1970-01-01"
    predict(input_file="in.parquet", output_file="out.parquet")
    assert parquet.read_table("out.parquet").select(table.column_names).equals(table)


def test_two_columns_of_one_name_are_both_kept_unless_one_is_to_be_read(predict):
    parquet.write_table(pa.table([[1], ["good"], [2]], ["id", "text", "id"]), "in.parquet")
    predict(input_file="in.parquet", output_file="out.parquet")
    for (row,) in (
        rows_in(predict(input_file="in.parquet")),
        parquet.read_table("out.parquet").to_pylist(),
    ):
        assert (row["id"], row["id_2"]) == (1, 2)
    parquet.write_table(pa.table([["good"], ["bad"]], ["text", "text"]), "in.parquet")
    assert '2 columns are named "text"' in predict(input_file="in.parquet", status=1).err


KEYED = [
    {"text": "good", "shop": "007", "year": 2025, "city": "São Paulo/SP"},
    {"text": "bad", "shop": "007", "year": 2026, "city": None},
    {"text": "fine", "shop": "12", "year": 2026, "city": "a=b"},
]


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("parquet", "in"),
        ("parquet", "in/*"),
        ("parquet", "in/**/*.parquet"),
        ("parquet", "file://{}/in/"),
        ("csv", "in"),
    ],
)
def test_a_partitioned_table_keeps_its_keys(predict, tmp_path, kind, source):
    how = {"partitioning": ["shop", "year", "city"], "partitioning_flavor": "hive"}
    dataset.write_dataset(pa.Table.from_pylist(KEYED), "in", format=kind, **how)
    Path("in/_SUCCESS").touch()
    Path("in/shop=99").mkdir()
    Path("in/shop=12/year=2026/city=x").mkdir()
    Path(f"in/shop=12/year=2026/city=x/part-0.{kind}").write_text("text\n")  # an empty partition
    if kind == "parquet":
        parquet.write_table(
            pa.table({"text": pa.array([], pa.string())}),
            "in/shop=12/year=2026/city=x/part-0.parquet",
        )
    predict(input_file=source.format(tmp_path), output_dir="out", num_shards=2)
    assert parquet.read_table("out").select(list(KEYED[0])).to_pylist() == KEYED
    rows = rows_in(predict(input_file=source.format(tmp_path), keep_columns="year"))
    assert [row["year"] for row in rows] == [2025, 2026, 2026]


def test_a_folder_that_is_not_one_plain_table_is_refused(predict):
    for name in ("splits/train", "splits/test", "delta", "delta/_delta_log"):
        Path(name).mkdir(parents=True)
        parquet.write_table(warehouse(2), f"{name}/part-0.parquet")
    assert "Name a file in it" in predict(input_file="splits", status=1).err
    assert "is a Delta Lake table" in predict(input_file="delta", status=1).err
    assert "Give a path, file:// or gs://" in predict(input_file="s3://b/a.csv", status=1).err


def test_pandas_polars_and_duckdb_read_a_finished_folder_whole(predict):
    Path("in.jsonl").write_text("{oh\n" * 2 + '{"n": 1, "text": "good"}\n' * 4)
    predict(input_file="in.jsonl", output_dir="out", num_shards=3, max_error_share=0.5)
    assert Path("out/_SUCCESS").read_bytes() == b""
    for frame in (pd.read_parquet("out"), pl.read_parquet("out"), duckdb.read_parquet("out").pl()):
        assert [isinstance(error, str) for error in frame["error"]] == [True] * 2 + [False] * 4


def test_no_row_vanishes_between_stray_quotes_or_into_an_unnamed_column(predict):
    texts = ["good", '"so we go', "bad food", "fine", 'it is 12"', "far"]
    Path("in.csv").write_text("n,text\n" + "".join(f"{n},{t}\n" for n, t in enumerate(texts)))
    refusal = predict(input_file="in.csv", output_file="out.csv", status=1).err
    assert "in.csv:3: a quote opens here" in refusal and not Path("out.csv").exists()
    assert [row["text"] for row in rows_in(predict(input_file="in.csv", quoting="none"))] == texts
    assert len(rows_in(predict(input_file="in.csv", quoting="standard"))) == 3

    Path("in.csv").write_text("text,n,\ngood,0,\nbad, we go,1\n")
    good, bad = rows_in(predict(input_file="in.csv", max_error_share=0.5))
    assert "label" in good and bad["error"].startswith("in.csv:3: more cells than the 2 named")
