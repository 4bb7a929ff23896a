import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files import atomic, plain
from keras_bert_zoo.files.tables import Table

ROWS = [['Café, "au lait"; twice', "a"], ["two\nlines", "b"], ["NA", "a"]]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


def written(rows=ROWS, header=("text", "label"), **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return stream.getvalue()


def read(path, content, *columns, **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = Table(path, **options)
    keys = [table.key(name, f"--{name}_column") for name in columns or ("text", "label")]
    return [[row.cells[key] for key in keys] for row in table]


FORMS = {
    "plain.csv": written(),
    "semicolons.csv": written(delimiter=";"),
    "tabs.csv": written(delimiter="\t"),
    "quoted.tsv": written(delimiter="\t", quoting=csv.QUOTE_ALL),
    "hint.csv": "sep=;\n" + written(delimiter=";"),
    "crlf.csv": written().replace("\n", "\r\n"),
    "cr.csv": written().replace("\n", "\r"),
    "bom.csv": written().encode("utf-8-sig"),
    "utf16.txt": written(delimiter="\t").encode("utf-16"),
    "bare-utf16.csv": written().encode("utf-16-be"),
    "windows.csv": written().encode("cp1252"),
    "zipped.csv.gz": gzip.compress(written().encode()),
    "blank-rows.csv": "\n" + written([ROWS[0], [], ["", ""], *ROWS[1:], []]),
    "title.csv": "Support tickets\n\n" + written(),
    "padded-title.csv": "Tickets;\n;\n" + written(delimiter=";"),
    "trailing.csv": written([[*row, "", ""] for row in ROWS], (" Text", "LABEL ", "", "")),
    "lines.jsonl": "\n".join(map(json.dumps, RECORDS)) + "\n\n",
    "array.json": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    assert read(tmp_path / name, FORMS[name]) == ROWS


@given(
    rows=st.lists(
        st.tuples(st.text('ab ,;\t"\né', max_size=8), st.sampled_from("xy")).map(list), min_size=1
    ),
    delimiter=st.sampled_from(",;"),
)
def test_whatever_a_csv_writer_writes_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    assert read(path, written(rows, delimiter=delimiter)) == rows


@pytest.mark.parametrize(
    "texts", [['"Never closed', "b"], ['"Opened here', 'closed there"'], ['"A" b']]
)
def test_stray_quotes_between_tabs_are_text(tmp_path, texts):
    content = "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)
    assert read(tmp_path / "glue.tsv", content) == [[text, "1"] for text in texts]


def test_a_single_column_keeps_its_semicolons_and_its_empty_text(tmp_path):
    assert read(tmp_path / "one.csv", 'text\na; b\n""\nc; d\n', "text") == [
        ["a; b"],
        [""],
        ["c; d"],
    ]


def test_each_line_of_a_text_file_is_a_row(tmp_path):
    assert read(tmp_path / "lines.txt", "a, b\n\nc", "text") == [["a, b"], [""], ["c"]]


def test_columns_can_be_named_for_a_file_without_a_header(tmp_path):
    assert read(tmp_path / "bare.csv", "1,good\n", column_names=["label", "text"]) == [
        ["good", "1"]
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", " \n", "a.csv: the file is empty"),
        ("a.csv", "text,label\n", "a header but no rows"),
        (
            "a.csv",
            "id,text,stars\n1,a,5\n",
            'a.csv:1: no column "label". The columns are id, text, stars',
        ),
        ("a.csv", "text,label,Label\na,1,2\n", '2 columns are named "label"'),
        ("a.csv", 'text,label\n"a\nb",1\nc, d,1\n', "a.csv:4: 3 cells under 2 columns"),
        ("a.csv", 'text,label\na,1\n"b,1\nc,1\n', "a.csv:3: broken quoting"),
        (
            "a.csv",
            "text,label\né,1\n".encode() + b"\xff,1\n",
            "a.csv:3: bytes that are not valid UTF-8",
        ),
        ("a.csv", b"PK\x03\x04", "xlsx"),
        ("a.csv.gz", gzip.compress(b"text,label\n" * 99)[:-9], "damaged or cut off"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "a.jsonl:2: not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n3\n', "a.jsonl:2: expected an object"),
        ("a.json", "[" * 9999, "too deeply nested"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_bad_table_is_refused_with_its_file_line_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, content)


def test_a_glob_finds_files_in_order_and_a_name_with_brackets_is_taken_as_it_is(tmp_path):
    paths = [tmp_path / name for name in ("a [1], x.csv", "b.csv")]
    for path in paths:
        path.touch()
    assert plain.find_files(f"{tmp_path}/*.csv") == paths
    assert plain.find_files(str(paths[0])) == paths[:1]


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    atomic.write_text(tmp_path / "out", "old")
    with pytest.raises(ZeroDivisionError), atomic.text_writer(tmp_path / "out") as stream:
        stream.write(f"new {1 / 0}")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
