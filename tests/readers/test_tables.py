import contextlib
import csv
import gzip
import io
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.files import atomic, paths, text_file
from keras_bert_zoo.files.text_file import InputFile
from keras_bert_zoo.readers.tables.table import Table
from tests import real_data

ROWS = [['Café, "au lait"; twice', "a"], ["two\nlines", "b"], ["NA", "a"]]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


def written(rows=ROWS, header=("text", "label"), **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return stream.getvalue()


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(path, content, *columns, encoding=None, **options):
    write(path, content)
    columns = columns or ("text", "label")
    table = Table(InputFile(path, encoding), [[name] for name in columns], **options)
    keys = [table.key(name, f"--{name}_column") for name in columns]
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


@settings(max_examples=300)
@given(
    rows=st.lists(
        st.tuples(st.text('ab ,;|\t"\né', max_size=8), st.sampled_from("xy")), min_size=1
    ),
    order=st.permutations(["text", "label", "a; b, c"]),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Tickets\n", "Orders, May; all of them\n\n", '"Late" ones\n']),
    name=st.sampled_from(["a.csv", "a.tsv", "a.txt", "a.csv.gz"]),
)
def test_a_random_table_in_a_random_dialect_is_read_back(
    tmp_path_factory, rows, order, delimiter, quoting, line_end, encoding, title, name
):
    cells = [[{"text": text, "label": label}.get(n, "1") for n in order] for text, label in rows]
    content = title + written(cells, order, delimiter=delimiter, quoting=quoting)
    data = content.replace("\n", line_end).encode(encoding)
    data = gzip.compress(data) if name.endswith(".gz") else data
    assert read(tmp_path_factory.getbasetemp() / name, data) == list(map(list, rows))


@pytest.mark.parametrize(
    ("encoding", "text", "word"),
    [
        ("cp1252", "Le café était très bon, merci à vous", "café"),
        ("cp1251", "посылка пришла вовремя и целая", "посылка"),
        ("gbk", "包裹到得很快 我们都很满意", "包裹到得很快"),
        ("shift_jis", "荷物は予定どおりに届きました ありがとう", "荷物は予定どおりに届きました"),
    ],
)
def test_an_older_encoding_is_read_and_shown(tmp_path, encoding, text, word):
    rows = [["plain words", "a"]] * 20 + [[text, "b"]] * 8
    assert read(tmp_path / "a.csv", written(rows).encode(encoding)) == rows
    assert f'as in "{word}"' in InputFile(tmp_path / "a.csv").describe_encoding()


def test_an_older_encoding_that_shows_only_late_is_named_by_its_line(tmp_path):
    rows = [["plain words", "a"]] * 20_000 + [["посылка пришла", "b"]]
    content = written(rows).encode("cp1251")
    with pytest.raises(InputError, match=r"a\.csv:20002: bytes that are not valid .* --encoding"):
        read(tmp_path / "a.csv", content)
    assert read(tmp_path / "a.csv", content, encoding="cp1251") == rows


def test_a_cut_byte_is_named_by_its_line_where_the_encoding_is_given(tmp_path):
    content = written([["déjà vu", "a"]] * 3).encode() + b"caf\xc3,b\n"
    with pytest.raises(InputError, match=r"a\.csv:5: bytes that are not valid UTF-8"):
        read(tmp_path / "a.csv", content, encoding="utf-8")


@pytest.mark.parametrize(
    "text", ["Größe und Qualität", "Już późno, dziękuję", "déjà très abîmé", "ok 😍"]
)
def test_utf8_with_a_cut_byte_is_named_by_its_line_and_not_garbled(tmp_path, text):
    content = written([[f"{text} {n}", "a"] for n in range(4)]).encode() + b"caf\xc3,b\n"
    with pytest.raises(InputError, match=r"a\.csv:6: bytes that are not valid UTF-8"):
        read(tmp_path / "a.csv", content)


def test_a_terminals_colour_codes_are_text(tmp_path):
    rows = [["\x1b[31mfailed\x1b[0m: délai", "a"], ["\x1b[32mok\x1b[0m", "b"]]
    assert read(tmp_path / "a.csv", written(rows)) == rows


def test_utf8_is_found_after_a_long_start_in_ascii(tmp_path):
    rows = [["plain words", "a"]] * 20_000 + [["né", "b"]]
    assert read(tmp_path / "a.csv", written(rows)) == rows


def test_a_given_encoding_overrules_the_detection(tmp_path):
    assert read(tmp_path / "a.csv", written().encode("mac_roman"), encoding="mac_roman") == ROWS
    assert read(tmp_path / "a.csv", written().encode("utf-8-sig"), encoding="utf-8") == ROWS


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", "text\nHi, all; bye\n\nYes|no\n\n", ["Hi, all; bye", "", "Yes|no"]),
        ("a.csv", "My notes\n\ntext\na;b\nc;d\n", ["a;b", "c;d"]),
        ("a.txt", "Text, or ring us\nOne, two\n", ["Text, or ring us", "One, two"]),
        ("a.txt", "a\tb\nc\n\ntext\n", ["a\tb", "c", "", "text"]),
        ("a.txt", "id,text\n1,a\n", ["a"]),
        ("pipe", '"Hi," she said\n1,000\n', ['"Hi," she said', "1,000"]),
        ("a.csv", "Text,text\nTITLE,body\n", ["body"]),
        (
            "a.jsonl",
            '{"text": "body", "Text": "TITLE"}\n{"TEXT": NaN, "text": NaN}',
            ["body", None],
        ),
    ],
)
def test_each_row_of_texts_is_found(tmp_path, name, content, texts):
    assert read(tmp_path / name, content, "text") == [[text] for text in texts]


def test_a_row_that_says_text_is_no_header(tmp_path):
    with pytest.raises(InputError, match=r'a.csv:1: no column "text". The columns are id, kind'):
        read(tmp_path / "a.csv", "id,kind\n1,text\n2,image\n", "text")


def test_a_quote_that_swallows_rows_is_refused_and_a_cell_of_several_lines_is_not(tmp_path):
    path = tmp_path / "a.csv"
    assert (
        len(read(path, 'text,label\n"Dear all,\nit broke, twice",x\n"\nWhy?",y\n"\n\nNo",y\n')) == 3
    )
    assert len(read(path, written([["ok", "x"]] * 8 + [["hi,there\nok,so\nbye", "x"]]))) == 9
    assert len(read(path, written([["Hi, all"], ["a\nb\nc\nd\ne\nf"]], ["text"]), "text")) == 2
    with pytest.raises(InputError, match=r"a\.csv:3: a quote opens here and makes one row of 3"):
        read(path, 'text,label\na,x\n"b, c,y\nd,x\na 9",y\n')
    with pytest.raises(InputError, match=r"a\.csv:3: a quote opens here"):
        read(path, 'text\nHi, all\n"so\nit is 9"\n', "text")


@settings(max_examples=200)
@given(
    texts=st.lists(st.sampled_from(["so far", "fine", '"well then', 'is 12"', "7"]), min_size=2),
    order=st.permutations(["id", "text", "label"]),
    delimiter=st.sampled_from(",;|"),
)
def test_a_file_with_stray_quotes_gives_all_its_rows_or_an_error(
    tmp_path_factory, texts, order, delimiter
):
    rows = [
        {"id": str(n), "text": t, "label": "xy"[n % 2]} for n, t in enumerate(["a", "b", *texts])
    ]
    content = "".join(
        delimiter.join(row[n] for n in order) + "\n"
        for row in [dict(zip(order, order, strict=True)), *rows]
    )
    path = tmp_path_factory.getbasetemp() / "stray.csv"
    with contextlib.suppress(InputError):
        assert len(read(path, content)) == len(rows)
    assert read(path, content, quoting="none") == [[row["text"], row["label"]] for row in rows]


@pytest.mark.integration
def test_real_cells_of_several_lines_are_never_taken_for_rows(tmp_path):
    lines = real_data.path("corpus/wikiextractor.jsonl").read_text().splitlines()
    texts = [json.loads(line)["text"] for line in lines] + real_data.banking_texts("train")
    for header in (["text"], ["text", "label"], ["id", "text"]):
        rows = [
            [{"text": t, "id": n, "label": "xy"[n % 2]}[h] for h in header]
            for n, t in enumerate(texts)
        ]
        assert len(read(tmp_path / "a.csv", written(rows, header), "text")) == len(texts)


@pytest.mark.parametrize(("name", "start"), [("a.csv.gz", b""), ("a.json.gz", b'[{"text": "')])
def test_an_endless_line_is_refused_before_it_is_held(tmp_path, monkeypatch, name, start):
    monkeypatch.setattr(text_file, "MAX_JSON_BYTES", 2**20)
    content = gzip.compress(start) + gzip.compress(b"a" * 2**25) * 8
    tracemalloc.start()
    with pytest.raises(InputError, match="past"):
        list(Table(InputFile(write(tmp_path / name, content)), [["text"]]))
    assert tracemalloc.get_traced_memory()[1] < 200e6 < 2**28
    tracemalloc.stop()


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
    assert read(tmp_path / "bare.csv", "1,good\n", names=["label", "text"]) == [["good", "1"]]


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
        ("a.csv", "text,LABEL,Label\na,1,2\n", '2 columns are named "label"'),
        ("a.csv", 'text,label\n"a\nb",1\nc, d,1\n', "a.csv:4: 3 cells under 2 columns"),
        ("a.csv", 'text,label\na,1\n"b,1\nc,1\n', "a.csv:3: broken quoting"),
        (
            "a.csv",
            ("text,label\n" + "é,1\n" * 50_000).encode() + b"\xff,1\n",
            "a.csv:50002: bytes that are not valid UTF-8",
        ),
        ("a.csv", "text,label,\na,1,\nb, c,1\n", "a.csv:3: more cells than the 2 named"),
        ("a.csv", "text,label,\nb, c,1,\na,1,\n", "a.csv:2: more cells than the 2 named"),
        ("a.csv", b"PK\x03\x04", "xlsx"),
        ("a.csv.gz", gzip.compress(b"text,label\n" * 99)[:-9], "damaged or truncated"),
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
    files = [tmp_path / name for name in ("a [1], x.csv", "b.csv")]
    for path in files:
        path.touch()
    assert paths.find(f"{tmp_path}/*.csv") == files
    assert paths.find(str(files[0])) == files[:1]


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    atomic.write_text(tmp_path / "out", "old")
    with pytest.raises(ZeroDivisionError), atomic.text_writer(tmp_path / "out") as stream:
        stream.write(f"new {1 / 0}")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
