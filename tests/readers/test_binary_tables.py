import subprocess
import sys
import tracemalloc
import zipfile

import openpyxl
import pandas
import pyarrow as pa
import pyarrow.parquet
import pytest

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.formats import vocabularies
from keras_bert_zoo.readers import examples, questions, sentences, tagged
from keras_bert_zoo.specs.data import ColumnMapping
from keras_bert_zoo.specs.labels import plain_label

ROWS = [('Zoë said:\n"no, never"', 1), ("NA", 0), ("null", 1), ("007", 0)]


def read(path, reader=sentences.read_labelled):
    return list(reader(InputFile(path), ColumnMapping(), True))


def save_workbook(path, *sheets):
    book = openpyxl.Workbook()  # whose first sheet stays empty
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_with_a_title_blank_rows_and_other_sheets_reads_as_a_clean_file(
    tmp_path, caplog
):
    rows = [
        ["Reviews of 2025"],
        [],
        [" Text", "LABEL", None],
        *ROWS[:2],
        [],
        *ROWS[2:],
        ["x", None],
    ]
    *found, last = read(save_workbook(tmp_path / "a.xlsx", [["A cover"]], rows, [["notes"]]))
    assert [(e.x["text"], plain_label(e.y)) for e in found] == ROWS
    assert (last.flaw, last.where) == ("no label", f"{tmp_path}/a.xlsx:9")
    assert 'of its 3 sheets, only "Sheet2" is read' in caplog.text


def test_parquet_keeps_texts_lists_and_missing_values(tmp_path):
    path = tmp_path / "a.parquet"
    pandas.DataFrame([*ROWS, ("x", None)], columns=["text", "label"]).to_parquet(path)
    *found, last = read(path)
    assert [(e.x["text"], plain_label(e.y)) for e in found] == ROWS and last.flaw == "no label"
    pandas.DataFrame({"tokens": [["In", "Oslo"]], "tags": [["O", "B-LOC"]]}).to_parquet(path)
    assert read(path, tagged.read_tagged)[0].y == ["O", "B-LOC"]
    answers = {"text": ["b"], "answer_start": [2]}
    pandas.DataFrame({"question": ["?"], "context": ["a b"], "answers": [answers]}).to_parquet(path)
    assert read(path, questions.read_questions)[0].y == answers


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_a_file_that_is_cut_off_is_named(tmp_path, name):
    path, frame = tmp_path / name, pandas.DataFrame(ROWS, columns=["text", "label"])
    (frame.to_excel if name == "a.xlsx" else frame.to_parquet)(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=f"{name}: .*damaged"):
        read(path)


def test_a_spreadsheets_total_is_not_trained_on(tmp_path, caplog):
    path = save_workbook(
        tmp_path / "a.xlsx", [["text", "score"], ["Sum", 1.5], ["b", 2], ["Total", 3.5]]
    )
    kept = examples.usable(read(path, sentences.read_scored), "a", training=True)
    assert [example.y for example in kept] == [1.5, 2] and "a.xlsx:4" in caplog.text


def test_blank_lines_after_a_vocabulary_are_no_tokens(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n\n[CLS]\n[SEP]\n[MASK]\n \n\n")
    assert vocabularies.read(tmp_path).tokens == ("[PAD]", "[UNK]", "", "[CLS]", "[SEP]", "[MASK]")


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.astype({"text": "category", "label": "Int8"}),
        lambda frame: frame.astype({"label": float}).set_axis(list("wxyz")),
        lambda frame: frame.assign(text=frame["text"].str.encode("utf-8")),
        lambda frame: frame.rename(columns=str.upper).set_index("LABEL"),
    ],
    ids=["categories", "floats and an index", "bytes", "an index of labels"],
)
@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_parquet_reads_the_same_however_it_was_saved(tmp_path, change, compression):
    frame = change(pandas.DataFrame(ROWS, columns=["text", "label"]))
    frame.to_parquet(tmp_path / "part-0", compression=compression, row_group_size=3)
    assert [(e.x["text"], plain_label(e.y)) for e in read(tmp_path / "part-0")] == ROWS


def test_a_cell_with_an_error_is_no_label_and_no_text(tmp_path):
    rows = [["text", "label"], ["a", "x"], ["b", "#N/A"], ["#NAME?", "y"], ["c", "#REF!"]]
    found = read(save_workbook(tmp_path / "a.xlsx", rows))
    assert [e.flaw for e in found] == [None, "no label", "a spreadsheet's error", "no label"]


TEXT_CELL = (b'<row><c t="inlineStr"><is><t>', b"a" * 1000, b"</t></is></c></row>")


@pytest.mark.parametrize(
    ("part", "before", "filling", "message"),
    [
        (
            "worksheets/sheet2",
            b"</sheetData>",
            (b"<row>", b"<c/>" * 250, b"</row>"),
            "500,000 tags",
        ),
        ("worksheets/sheet2", b"</sheetData>", TEXT_CELL, "a row or a cell in xl/worksheets"),
        ("styles", b"</cellXfs>", (b"", b"<xf/>" * 200, b""), "in xl/styles.xml"),
        (
            "worksheets/sheet2",
            b"</sheetData>",
            (b'<row r="99999999"/>', b"", b""),
            "1,048,576 rows",
        ),
    ],
    ids=["empty cells", "a huge cell", "styles", "a far row"],
)
def test_a_small_workbook_that_unpacks_to_too_much_is_refused_before_it_is_held(
    tmp_path, part, before, filling, message
):
    clean = zipfile.ZipFile(save_workbook(tmp_path / "a.xlsx", [["text", "label"], ["a", "x"]]))
    with zipfile.ZipFile(tmp_path / "b.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        for name in clean.namelist():
            start, mark, end = clean.read(name).partition(before)
            opening, middle, closing = filling if name == f"xl/{part}.xml" else (b"",) * 3
            with book.open(name, "w") as stream:
                stream.writelines([start, opening, *[middle * 1000] * 300, closing, mark, end])
    tracemalloc.start()
    with pytest.raises(InputError, match=f"b.xlsx: .*{message}"):
        read(tmp_path / "b.xlsx")
    assert tracemalloc.get_traced_memory()[1] < 250e6
    tracemalloc.stop()


def test_nanoseconds_are_read_and_kept_without_pandas(tmp_path):
    stamp = pa.timestamp("ns")
    columns = {
        "text": ["a"],
        "whole": pa.array([10**9], stamp),
        "fine": pa.array([1], stamp),
        "nested": pa.array([[{"at": 1}]], pa.list_(pa.struct([("at", stamp)]))),
        "took": pa.array([7], pa.duration("ns")),
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    script = """
import pathlib, sys
sys.modules["pandas"] = None
from keras_bert_zoo.files import text_file
from keras_bert_zoo.readers.tables import columnar
((_, row),) = columnar.rows(text_file.InputFile(pathlib.Path(sys.argv[1])))
print(*row.values(), sep="|")
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.parquet"])
    fine = "1970-01-01 00:00:00.000000001"
    assert printed.decode() == f"a|1970-01-01 00:00:01|{fine}|[{{'at': '{fine}'}}]|7\n"


@pytest.mark.parametrize(
    "name", ["part-0000{}-5f3a-c000.json", "00000{}_0", "20260102_030405_00007_abcde_{}"]
)
def test_a_folder_of_sparks_hives_or_athenas_parts_is_one_table(tmp_path, name):
    for number, content in enumerate(['{"text": "a"}\n', "", '{"text": "b"}\n']):
        (tmp_path / name.format(number)).write_text(content)
    (tmp_path / "_SUCCESS").touch()
    for source in (tmp_path, tmp_path / "*"):
        found = examples.stream(sentences.read_texts, str(source), ColumnMapping(), False)
        assert [example.x["text"] for example in found] == ["a", "b"]
    (tmp_path / ".hoodie").mkdir()
    with pytest.raises(InputError, match="is a Hudi table"):
        examples.stream(sentences.read_texts, str(tmp_path), ColumnMapping(), False)
