"""However a file is divided, its pieces give the rows that reading it whole does."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from keras_bert_zoo.files import text_file
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.prediction.batch.inputs import Inputs, divided
from keras_bert_zoo.readers import sentences
from keras_bert_zoo.specs.data import ColumnMapping

TEXTS = st.lists(st.text('ab é東🙂,"\n\t', max_size=6), max_size=25)


def as_text(name, texts, line_end):
    stream = io.StringIO(newline=line_end)
    if name.startswith("in.json"):
        lines = [json.dumps({"text": text}, ensure_ascii=False) for text in texts]
        stream.write(f"[{','.join(lines)}]" if name == "in.json" else "\n\n".join(lines))
    elif name == "one.csv":  # in which a blank line is a row, unless it is at the end
        stream.write(
            "\n".join(["text", *(text.strip("ab")[:1].strip('"') for text in texts), "", ""])
        )
    elif name == "in.txt":
        stream.write("\n".join(texts))
    else:
        writer = csv.writer(stream, delimiter="\t" if "tsv" in name else ",", lineterminator="\n")
        writer.writerows([("id", "text"), *enumerate(texts)])
    return stream.getvalue()


@pytest.mark.parametrize(
    "name",
    ["in.csv", "one.csv", "in.tsv", "in.csv.gz", "in.jsonl", "in.json", "in.txt", "in.parquet"],
)
@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    TEXTS,
    st.integers(1, 9),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_pieces_add_up_to_the_whole(tmp_path, monkeypatch, name, texts, count, encoding, line_end):
    monkeypatch.setattr(text_file, "RECORDS_BETWEEN_MARKS", 3)
    path, texts = tmp_path / name, ["1 first", *texts]
    if name == "in.parquet":
        parquet.write_table(pa.table({"text": texts}), path, row_group_size=4)
    else:
        content = as_text(name, texts, line_end).encode(encoding)
        path.write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    files = [InputFile(path, encoding, f"{copy}/{name}") for copy in "ab"]
    whole = [e for file in files for e in sentences.read_texts(file, ColumnMapping(), False)]

    inputs = Inputs(sentences.read_texts, ColumnMapping(keeps_bad_rows=True))
    runs = divided([inputs.survey(file, True) for file in files], count)
    backwards = [[e for piece in run for e in inputs.examples_in(piece)] for run in runs[::-1]]
    pieced = [example for run in backwards[::-1] for example in run]
    assert len(runs) == count and [e[:4] for e in pieced] == [e[:4] for e in whole]
