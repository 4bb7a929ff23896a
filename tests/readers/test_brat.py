import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_bert_zoo.errors import InputError
from keras_bert_zoo.readers import examples
from keras_bert_zoo.readers.tagged import read_tagged
from keras_bert_zoo.specs.data import ColumnMapping

FILES = {
    "one.txt": "Acme Ltd moved\nto Lima.\n",
    "one.ann": "T1\tORG 0 8\tAcme Ltd\nR1\tIn Arg1:T1 Arg2:T2\n"
    "T2\tLOC 18 22\tLima\n#1\tNote T1\tok\n",
    "more/two.txt": "Nothing here.",
    "more/two.ann": "",
    "annotation.conf": "[entities]\nORG\nLOC\n",
}
FOUND = [[], [("Acme Ltd", "ORG"), ("Lima", "LOC")]]


def read(folder, files, pattern="", labelled=True):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content.encode())
    return list(examples.stream(read_tagged, str(folder / pattern), ColumnMapping(), labelled))


def entities(found):
    return [[(e.x["text"][s["start"] : s["end"]], s["type"]) for s in e.y] for e in found]


def test_a_folder_gives_each_document_with_its_entities(tmp_path):
    found = read(tmp_path, FILES)
    assert entities(found) == FOUND and [e.id for e in found] == ["more/two", "one"]
    assert [e.x["text"] for e in read(tmp_path, {}, labelled=False)] == [e.x["text"] for e in found]


@pytest.mark.parametrize("pattern", ["*.ann", "*.txt", "one.*"])
def test_a_glob_gives_each_document_once(tmp_path, pattern):
    assert entities(read(tmp_path, FILES, pattern)) == FOUND[1:]


@given(
    lines=st.lists(st.text("abé🚢", min_size=1, max_size=4), min_size=1, max_size=5),
    counted=st.sampled_from(["\n", "\r\n"]),
    saved=st.sampled_from(["\n", "\r\n"]),
)
def test_offsets_hold_whichever_line_ends_they_counted(tmp_path_factory, lines, counted, saved):
    starts = [len("".join(line + counted for line in lines[:n])) for n in range(len(lines))]
    marks = (f"T{at}\tX {at} {at + len(own)}\t{own}" for at, own in zip(starts, lines, strict=True))
    files = {"a.txt": saved.join(lines), "a.ann": saved.join(marks)}
    assert entities(read(tmp_path_factory.mktemp("brat"), files)) == [[(own, "X") for own in lines]]


@pytest.mark.parametrize("name", ["a.txt", "a.ann"])
def test_offsets_hold_where_one_file_has_had_its_accents_taken_apart(tmp_path, name):
    files = {"a.txt": "Né à Pécs", "a.ann": "T1\tLOC 5 9\tPécs"}
    files[name] = unicodedata.normalize("NFD", files[name])
    assert entities(read(tmp_path, files)) == [[("Pécs", "LOC")]]


def test_an_entity_over_a_line_end_is_one_and_one_with_a_gap_is_two(tmp_path):
    marks = "T1\tORG 0 4;5 8\tAcme Ltd\nT2\tLOC 9 14;24 28\tNorth Peru\n"
    (found,) = read(tmp_path, {"a.txt": "Acme\nLtd North or South Peru", "a.ann": marks})
    assert entities([found]) == [[("Acme\nLtd", "ORG"), ("North", "LOC"), ("Peru", "LOC")]]
    assert "gap" in found.notes[0]


def test_a_text_without_entities_to_trust_is_left_out(tmp_path):
    files = {"a.txt": "To Lima", "a.ann": "\nT1\tLOC 2 6\tLima\n", "b.txt": "Unread"}
    misplaced, unread = read(tmp_path, files)
    assert "not at its offsets" in misplaced.flaw and misplaced.where.endswith("a.ann:2")
    assert unread.flaw == "no .ann file"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.ann": "T1\tLOC 0 4\tLima"}, r"a\.ann: its text, a\.txt, is not beside it"),
        ({"a.txt": "Lima", "a.ann": "\nT1\tLOC 0\tLima"}, r"a\.ann:2: is not a line of brat's"),
    ],
)
def test_a_bad_folder_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, files)
